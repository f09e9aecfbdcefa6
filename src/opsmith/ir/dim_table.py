"""Dimensions as plain data. Each distinct expression is written once: spelt out, they can double with every layer."""

from typing import Any

from opsmith.ir.dims import Atom, Dim, Expr


class DimTable:
    """A row for each expression, after those that it contains. A reference is an integer itself, or `[row]`."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._numbers: dict[Expr, int] = {}

    def reference(self, dim: Dim) -> int | list[int]:
        if not isinstance(dim, Expr):
            return dim
        if dim not in self._numbers:
            self.rows.append([[list(map(self._atom, monomial)), factor] for monomial, factor in dim.terms])
            self._numbers[dim] = len(self.rows) - 1
        return [self._numbers[dim]]

    def _atom(self, atom: Atom) -> Any:
        return atom if isinstance(atom, str) else [atom[0], self.reference(atom[1]), self.reference(atom[2])]


def read_rows(rows: list[Any]) -> list[Expr]:
    found: list[Expr] = []

    def atom(item: Any) -> Atom:
        if isinstance(item, str):
            return item
        left, right = (found[operand[0]] if isinstance(operand, list) else operand for operand in item[1:])
        return item[0], left, right

    for row in rows:
        found.append(Expr(tuple((tuple(map(atom, monomial)), factor) for monomial, factor in row)))
    return found
