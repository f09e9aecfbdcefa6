"""Puts other sizes in the place of a graph's symbols."""

from collections.abc import Iterable

from opsmith.ir import dims
from opsmith.ir.dims import Atom, Dim, Expr
from opsmith.ir.errors import Error


class UnknownSizeError(Error):
    """A dimension mentions a symbol that has no one value."""


class Substitution:
    def __init__(self, kept: Iterable[str]) -> None:
        self.bound: dict[str, Dim] = {name: dims.symbol(name) for name in kept}
        self.lacking = ""  # the symbol of the latest `UnknownSizeError`
        self._known: dict[Expr, Dim] = {}
        # A tensor after a stride does not tell the size before it. These are other sizes that would fit too.
        self._rivals: list[tuple[str, Dim, dict[Expr, Dim]]] = []

    def solve(self, old: Dim, new: Dim) -> None:
        """Give the one new symbol in `old` the value that makes it `new`, if there is a simple way to."""
        if len(dims.symbols(old)) == 1 and (name := min(dims.symbols(old))) not in self.bound:
            solutions = _solutions(old, new)
            self.bound |= {name: solutions[0]} if solutions else {}
            self._rivals += [(name, other, {}) for other in solutions[1:]]

    def __call__(self, dim: Dim) -> Dim:
        if not isinstance(dim, Expr):
            return dim
        unknown = set(dims.symbols(dim) - self.bound.keys())
        if not unknown:
            result = _substituted(dim, self.bound, self._known)
            rivals = (it for it in self._rivals if it[0] in dims.symbols(dim))
            unknown = {
                name for name, size, known in rivals if _substituted(dim, self.bound | {name: size}, known) != result
            }
        if unknown:
            self.lacking = min(unknown)
            raise UnknownSizeError(f"it needs the size {self.lacking!r}, which the cut leaves unknown")
        return result


def _solutions(old: Dim, new: Dim) -> list[Dim]:
    """The least value of the symbol, and where it is divided, the next and the greatest."""
    targets = [new]
    while isinstance(old, Expr) and not old.name:
        terms = dict(old.terms)
        offset = terms.pop((), 0)
        match list(terms.items()):
            case [((atom,), factor)] if factor > 0:
                targets = [(target - offset) // factor for target in targets]
            case _:
                return []
        match atom:
            case str():
                break
            case ("//", old, int(divisor)):
                targets = [targets[0] * divisor, targets[0] * divisor + 1, (targets[-1] + 1) * divisor - 1]
            case ("max", old, 0):
                pass
            case _:
                return []
    return targets


def _substituted(dim: Expr, bound: dict[str, Dim], known: dict[Expr, Dim]) -> Dim:
    def factor(atom: Atom) -> Dim:
        if isinstance(atom, str):
            return bound[atom]
        function, (a, b) = atom[0], (known[it] if isinstance(it, Expr) else it for it in atom[1:])
        if (a, b) == atom[1:]:
            return dims.applied(function, a, b)
        if function == "//":
            return 0 if b == 0 else a // b
        return {"min": dims.minimum, "max": dims.maximum, "broadcast": dims.unless_one}[function](a, b)

    for part in dims.inner_first(dim, known) if dim not in known else ():
        known[part] = dims.total([c * dims.product(map(factor, monomial)) for monomial, c in part.terms])
    return known[dim]
