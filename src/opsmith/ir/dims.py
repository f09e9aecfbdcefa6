"""A dimension is an integer, or an expression over the symbols that stand for a model's free sizes."""

from __future__ import annotations

import functools
import hashlib
import math
import operator
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

from opsmith.ir.errors import Error

# A symbol's name, or (function, left, right) for what a polynomial cannot say.
Atom: TypeAlias = "str | tuple[str, Dim, Dim]"
Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    """An integer polynomial of atoms, kept in one normal form so that equal sizes compare equal.

    A layer's size can mention the one before it several times, so nothing here may walk an expression as a tree:
    it is compared by a digest, and what is derived from it is kept.
    """

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._digest = hashlib.blake2b(repr(terms).encode(), digest_size=16).hexdigest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)

    def __deepcopy__(self, _: object) -> Expr:
        return self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr) and self._digest == other._digest:
            return True
        if (assumed := _assumed.get()) is not None and isinstance(other, Expr | Integral):
            asker = sys._getframe(1).f_globals.get("__name__", "")
            if not asker.startswith("opsmith.") and asker.partition(".")[0] not in sys.stdlib_module_names:
                assumed.add(self - (other if isinstance(other, Expr) else int(other)))
        return False

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr | Integral):
            return NotImplemented
        return _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr | Integral):
            return NotImplemented
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + (-int(other) if isinstance(other, Integral) else -other)

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other) if isinstance(other, Expr | Integral) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self) if isinstance(other, Integral) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Expr({self._digest})"

    @cached_property
    def _text(self) -> str:
        parts = []
        for monomial, coefficient in self.terms:
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join([*factors, *map(_show, monomial)]))
        text = " ".join(parts).removeprefix("+ ")
        return text if self.name or len(text) <= _LONGEST_TEXT else f"f({', '.join(sorted(self._symbols))})"

    @cached_property
    def _symbols(self) -> frozenset[str]:
        atoms = [atom for monomial, _ in self.terms for atom in monomial]
        return frozenset().union(*({a} if isinstance(a, str) else symbols(a[1]) | symbols(a[2]) for a in atoms))

    @cached_property
    def _is_nonnegative(self) -> bool:
        return all(c > 0 and all(map(_atom_is_nonnegative, monomial)) for monomial, c in self.terms)

    @cached_property
    def _typical(self) -> int:
        return _value(self, lambda _: 256, typical)

    @cached_property
    def _at_one(self) -> int:
        return _value(self, lambda _: 1, at_one)

    @property
    def name(self) -> str | None:
        """The symbol that this is, if it is nothing more."""
        atom = _lone_atom(self)
        return atom if isinstance(atom, str) else None


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
Sizes: TypeAlias = Mapping[str, int] | Callable[[str], int]

_MOST_TERMS = 4096  # each axis can double them
_LONGEST_TEXT = 1000  # a longer expression is shown only as a function of its symbols


_assumed: ContextVar[set[Dim] | None] = ContextVar("assumed", default=None)


@contextmanager
def assumptions() -> Iterator[set[Dim]]:
    """A free size is unequal to all but itself. This collects the differences that a user's code has thereby been
    told are not zero, so that what it built is used only for sizes where that is true."""
    found: set[Dim] = set()
    token = _assumed.set(found)
    try:
        yield found
    finally:
        _assumed.reset(token)


def symbol(name: str) -> Expr:
    """A free size: any integer from zero up."""
    return _atom(name)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def total(dims: Iterable[Dim]) -> Dim:
    """Unlike `sum`, it sorts the terms once."""
    return _polynomial(term for dim in dims for term in _terms(dim))


def applied(function: str, a: Dim, b: Dim) -> Dim:
    """One of `FUNCTIONS`, spelt just so. An integer divisor must be positive."""
    return _atom((function, a, b)) if isinstance(a, Expr) or isinstance(b, Expr) else FUNCTIONS[function](a, b)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def minimum(a: Dim, b: Dim) -> Dim:
    return a if is_nonnegative(b - a) else b if is_nonnegative(a - b) else _atom(("min", a, b))


def maximum(a: Dim, b: Dim) -> Dim:
    return b if is_nonnegative(b - a) else a if is_nonnegative(a - b) else _atom(("max", a, b))


def keeps_sign(dim: Dim) -> bool:
    """Whether `dim` is always negative, or never, for as long as no symbol is 0."""
    growing = dim - dict(_terms(dim)).get((), 0)
    return is_nonnegative(growing if at_one(dim) >= 0 else -growing)


def unless_one(a: Dim, b: Dim) -> Dim:
    """`a`, or `b` where that is 1: what the two broadcast to, if they do."""
    if isinstance(a, int) or b in (a, 1):
        return b if a == 1 else a
    return _atom(("broadcast", a, b))


def broadcast_from(dim: Dim) -> frozenset[Dim]:
    """The sizes that `unless_one` made `dim` of; or else itself."""
    found, stack = set(), [dim]
    while stack:
        if isinstance(atom := _lone_atom(dim := stack.pop()), tuple) and atom[0] == "broadcast":
            stack += atom[1:]
        else:
            found.add(dim)
    return frozenset(found)


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim` is provably at least zero, whatever its symbols are."""
    return dim._is_nonnegative if isinstance(dim, Expr) else dim >= 0


def evaluate(dim: Dim, sizes: Sizes) -> int:
    """The value of `dim`, given the value of each symbol."""
    return evaluator(sizes)(dim) if isinstance(dim, Expr) else dim


class Memo(dict[str, int]):
    """The values of symbols, which also keep the value of each expression until they are updated."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__(sizes)
        self.known: dict[Expr, int] = {}

    def update(self, sizes: Mapping[str, int]) -> None:  # type: ignore[override]
        if sizes:
            super().update(sizes)
            self.known.clear()


def evaluator(sizes: Sizes) -> Callable[[Dim], int]:
    """`evaluate` for many dimensions, working out each distinct expression once."""
    known = sizes.known if isinstance(sizes, Memo) else {}
    return functools.partial(_evaluate, sizes if callable(sizes) else sizes.__getitem__, known)


def inner_first(dim: Expr, done: Container[Any]) -> Iterator[Expr]:
    """`dim` after the expressions within it, apart from those `done`, which the caller adds each one to.

    A size may mention the one before it for thousands of layers, so this does not recurse.
    """
    stack = [dim]
    while stack:
        atoms = (atom for monomial, _ in stack[-1].terms for atom in monomial if not isinstance(atom, str))
        if inner := [it for atom in atoms for it in atom[1:] if isinstance(it, Expr) and it not in done]:
            stack += inner
        elif (part := stack.pop()) not in done:
            yield part


def settled(dim: Dim) -> Dim:
    """`dim`, with all that is derived from it worked out now, so that an expression around it need not recurse."""
    if isinstance(dim, Expr):
        _ = dim._text, dim._symbols, dim._is_nonnegative, dim._typical, dim._at_one
    return dim


def symbols(dim: Dim) -> frozenset[str]:
    return dim._symbols if isinstance(dim, Expr) else frozenset()


def typical(dim: Dim) -> int:
    """A stand-in for a size that is not known yet. It may steer a choice, never a result."""
    return dim._typical if isinstance(dim, Expr) else dim


def at_one(dim: Dim) -> int:
    """The value when every symbol is 1."""
    return dim._at_one if isinstance(dim, Expr) else dim


def show(shape: Iterable[Dim]) -> str:
    return f"[{', '.join(map(str, shape))}]"


FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "//": lambda a, b: operator.floordiv(a, b) if b else 0,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def _evaluate(size_of: Callable[[str], int], known: dict[Expr, int], dim: Dim) -> int:
    if not isinstance(dim, Expr):
        return dim
    if dim not in known:
        for part in inner_first(dim, known):
            known[part] = _value(part, size_of, lambda inner: known[inner] if isinstance(inner, Expr) else inner)
    return known[dim]


def _value(dim: Expr, size_of: Callable[[str], int], inner: Callable[[Dim], int]) -> int:
    total = 0
    for monomial, value in dim.terms:
        for atom in monomial:
            value *= size_of(atom) if isinstance(atom, str) else FUNCTIONS[atom[0]](inner(atom[1]), inner(atom[2]))
        total += value
    return total


def _atom(atom: Atom) -> Expr:
    if not isinstance(atom, str):
        atom = (atom[0], settled(atom[1]), settled(atom[2]))
    return Expr((((atom,), 1),))


def _lone_atom(dim: Dim) -> Atom | None:
    match _terms(dim):
        case [([atom], 1)]:
            return atom
    return None


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), int(dim)),) if dim else ()


# Layers repeat, and so does the arithmetic on their sizes.
@functools.lru_cache(4096)
def _sum(a: Expr, b: Dim) -> Dim:
    return _polynomial([*a.terms, *_terms(b)])


@functools.lru_cache(4096)
def _product(a: Expr, b: Dim) -> Dim:
    if len(a.terms) * len(_terms(b)) > _MOST_TERMS:
        raise Error(f"a product of free sizes has more than {_MOST_TERMS} terms; give the inputs fixed shapes")
    return _polynomial((tuple(sorted(m + n, key=repr)), c * d) for m, c in a.terms for n, d in _terms(b))


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    if not any(monomial and coefficient for monomial, coefficient in sums.items()):
        return sums.get((), 0)
    return Expr(tuple(sorted(((m, c) for m, c in sums.items() if c), key=lambda term: (not term[0], repr(term[0])))))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = _exact_quotient(a, b)
        return _atom(("//", a, b)) if exact is None else exact
    b = int(b)
    if b < 0:
        return -a // -b
    constant = dict(_terms(a)).get((), 0)
    whole = _polynomial((m, c // b) for m, c in _terms(a) if m and c % b == 0) + constant // b
    rest = _polynomial((m, c) for m, c in _terms(a) if m and c % b)
    if not isinstance(rest, Expr):
        return whole
    inner = _lone_atom(rest)
    if isinstance(inner, tuple) and inner[0] == "//" and isinstance(inner[2], int):
        # (x // p + r) // b is (x + r*p) // (p*b), so a chain of strided layers stays one division.
        return whole + (inner[1] + constant % b * inner[2]) // (inner[2] * b)
    common = math.gcd(b, *(c for _, c in rest.terms))
    reduced = _polynomial((m, c // common) for m, c in rest.terms)
    return whole + _atom(("//", reduced + constant % b // common, b // common))


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Polynomial long division, where it leaves nothing over."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return min(_terms(dim), key=lambda term: (-len(term[0]), [repr(atom) for atom in term[0]]))

    divisor, scale = leading(b)
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = leading(a)
        if coefficient % scale or any(monomial.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        left = list(monomial)
        for atom in divisor:
            left.remove(atom)
        term = _polynomial([(tuple(left), coefficient // scale)])
        quotient, a = quotient + term, a - term * b
    return quotient


def _atom_is_nonnegative(atom: Atom) -> bool:
    if isinstance(atom, str):
        return True
    return (any if atom[0] == "max" else all)((is_nonnegative(atom[1]), is_nonnegative(atom[2])))


def _show(atom: Atom) -> str:
    if isinstance(atom, str):
        return atom
    function, a, b = atom
    if function != "//":
        return f"{function}({a}, {b})"
    left, right = (str(d) if isinstance(d, int) or _lone_atom(d) else f"({d})" for d in (a, b))
    return f"({left} // {right})"


TICKET = symbol("\0ticket")  # differs each time that a node reads it, so it can seed random numbers
