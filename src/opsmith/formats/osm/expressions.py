"""Dimensions as the sizes of a file. Each expression is one row: spelt out, it could double with every layer."""

from collections.abc import Sequence
from typing import Any

from opsmith.formats.osm.schema import at
from opsmith.formats.tables import Record
from opsmith.ir import dims
from opsmith.ir.dims import Atom, Dim, Expr
from opsmith.ir.errors import Error, located

INT64_RANGE = range(-(2**63), 2**63)

_FUNCTIONS = {"floor_divide": "//", "min": "min", "max": "max", "broadcast": "broadcast"}
_KINDS = {function: kind for kind, function in _FUNCTIONS.items()}
# Each row can multiply the one before it by itself, and Python's integers would follow.
_MOST_FACTORS = 64
_MOST_DEGREE = 1024


class ExpressionTable:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._sizes: dict[object, int] = {}

    def size(self, dim: Dim) -> int:
        if not isinstance(dim, Expr):
            return dim if _fitting(dim) >= 0 else self._row(dim, kind="polynomial", terms=[{"coefficient": dim}])
        for part in dims.inner_first(dim, self._sizes) if dim not in self._sizes else ():
            terms = [(_fitting(c), list(map(self._atom, monomial))) for monomial, c in part.terms]
            match terms:
                case [(1, [lone])]:
                    self._sizes[part] = lone
                case _:
                    self._row(part, kind="polynomial", terms=[{"coefficient": c, "factors": f} for c, f in terms])
        return self._sizes[dim]

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, str):
            return self._row(
                atom, **{"kind": "ticket"} if atom == dims.TICKET.name else {"kind": "symbol", "name": atom}
            )
        return self._row(atom, kind=_KINDS[atom[0]], left=self.size(atom[1]), right=self.size(atom[2]))

    def _row(self, key: object, **fields: Any) -> int:
        if key not in self._sizes:
            self.rows.append(fields)
            self._sizes[key] = -len(self.rows)
        return self._sizes[key]


def _fitting(number: int) -> int:
    if int(number) not in INT64_RANGE:
        raise Error(f"a size of {number} is too large")
    return int(number)


class Expressions:
    def __init__(self, records: Sequence[Record]) -> None:
        self._records, self._dims, self._degrees = records, list[Dim](), list[int]()
        for number, record in enumerate(records):
            with located(f"expression {number}"):
                self._dims.append(dims.settled(self._expression(record)))
                self._degrees.append(self._degree(record))
                if self._degrees[-1] > _MOST_DEGREE:
                    raise Error("it is too large for a size")

    def dim(self, size: int) -> Dim:
        return size if size >= 0 else at(self._dims, -1 - size, "expression")

    def _degree(self, record: Record) -> int:
        """How many symbols it multiplies, at most."""
        products = [term.factors.tolist() for term in record.terms] if record.kind == "polynomial" else []
        products += [[record.left], [record.right]] if record.kind in _FUNCTIONS else []
        return max([1, *(sum(self._degrees[-1 - size] for size in sizes if size < 0) for sizes in products)])

    def _expression(self, record: Record) -> Dim:
        if record.kind == "ticket":
            return dims.TICKET
        if record.kind == "symbol":
            if record.name.startswith("\0"):  # those are the engine's own
                raise Error(f"a size cannot be called {record.name!r}")
            return dims.symbol(record.name)
        if record.kind == "polynomial":
            return dims.total([term.coefficient * self._product(term.factors.tolist()) for term in record.terms])
        if record.kind not in _FUNCTIONS:
            raise Error(f"its kind, {record.kind}, is unknown")
        function, left, right = _FUNCTIONS[record.kind], self.dim(record.left), self.dim(record.right)
        if function == "//" and isinstance(right, int) and right < 1:
            raise Error(f"it divides by {right}")
        return dims.applied(function, left, right)

    def _product(self, sizes: Sequence[int]) -> Dim:
        factors = list(map(self.dim, sizes))
        if len(sizes) > _MOST_FACTORS or any(n >= 0 or self._records[-1 - n].kind == "polynomial" for n in sizes):
            raise Error(f"a term has at most {_MOST_FACTORS} factors, and none is a number or a polynomial")
        return dims.product(factors)
