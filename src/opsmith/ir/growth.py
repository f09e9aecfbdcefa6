"""State that grows: its tensors have the session's length as their first dimension, and a run makes them longer.

To passes and backends that is one more free dimension. A session keeps room for the capacity, and gives a run the same
memory as the input and as the output, so only the new entries are written.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, NamedTuple

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error, located

if TYPE_CHECKING:
    from opsmith.ir.graph import State

_MOST_ENTRIES = 2**31 - 1


class Growth(NamedTuple):
    """What all of a graph's growing state shares."""

    length: str  # the size that counts the entries before a run
    after: Dim  # and their number after it
    capacity: int


def checked_capacity(capacity: object) -> int:
    if type(capacity) is not int or not 1 <= capacity <= _MOST_ENTRIES:
        raise Error(f"a capacity must be a whole number from 1 to {_MOST_ENTRIES}, not {capacity!r}")
    return capacity


def growth_of(state: Mapping[str, State], measured: Container[str]) -> Growth | None:
    """Native code writes into a session's memory on the strength of these checks."""
    growing = {name: it for name, it in state.items() if it.capacity}
    if not growing:
        return None
    lead = next((it for it in growing.values() if it.block == 1), None)
    length = lead.before.shape[0] if lead and lead.before.shape and lead.after.shape else None
    if lead is None or not isinstance(length, Expr) or not length.name or length.name.startswith("\0"):
        raise Error("among the state that grows, one tensor must have the length itself as its first dimension")
    growth = Growth(length.name, lead.after.shape[0], checked_capacity(lead.capacity))
    if any(name in measured for name in dims.symbols(growth.after)) or not dims.is_nonnegative(growth.after - length):
        raise Error(f"the state's length after a run, {growth.after}, must be {length} plus sizes of the inputs")
    for name, it in growing.items():
        with located(f"the state {name!r}"):
            _check(it, growth)
    return growth


def _check(state: State, growth: Growth) -> None:
    before, after, initial, capacity, block = state
    row, node = initial.shape[1:], after.node
    if capacity != growth.capacity or block < 1:
        raise Error(f"it must have the capacity of the others, {growth.capacity}, in blocks of one entry or more")
    if initial.shape[:1] != (0,) or initial.dtype != before.dtype or initial.dtype.kind == "O":
        raise Error(f"it grows, so it must start as an empty tensor of {before.dtype.name}")
    for value, entries, verb in (before, dims.symbol(growth.length), "is"), (after, growth.after, "becomes"):
        if value.type != (wanted := before.type.with_shape((dims.ceil_divide(entries, block), *row))):
            raise Error(f"it {verb} {value.type}, but {entries} entries need {wanted}")
    if node is None or not (node.op.extends or node.op.parts) or node.inputs[0] is not before:
        raise Error("it grows, so a run may only append to it")
