"""A compiled graph as plain data: what the cache keeps, and all that a warm start needs beside code and weights."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import starmap
from typing import Any, NamedTuple, get_args

from opsmith.ir import dim_table, dims
from opsmith.ir.conditions import Condition
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Origin
from opsmith.lang.storage import WORKERS
from opsmith.passes.memory import Slot, locate

# Entries of the table of base addresses. The inputs follow, then the outputs, then the heaps.
NO_BASE, WEIGHTS, ARENA, FIRST_INPUT = range(4)


@dataclass(frozen=True)
class Argument:
    base: int
    offset: Dim  # in bytes; with NO_BASE, a size
    block: int | None = None  # with ARENA, the block that the offset counts from


@dataclass(frozen=True)
class Launch:
    """One call of a kernel."""

    kernel: str
    tasks: tuple[Dim, ...]  # for each stage
    arguments: tuple[Argument, ...]
    cycles: Dim  # a rough cost, which decides whether to use more than one thread
    complaints: tuple[str, ...]
    origins: tuple[Origin, ...]


@dataclass(frozen=True)
class Load:
    """An int64 in memory becomes a size."""

    name: str
    source: Argument
    label: str


@dataclass(frozen=True)
class Assign:
    """Sizes take new values, all at once."""

    sizes: tuple[tuple[str, Dim], ...]


@dataclass(frozen=True)
class Require:
    label: str
    condition: Condition


@dataclass(frozen=True)
class Reserve:
    """Makes a block's heap at least so large. What it holds stays."""

    block: int
    nbytes: Dim
    label: str


@dataclass(frozen=True)
class Copy:
    destination: Argument
    source: Argument
    nbytes: Dim


@dataclass(frozen=True)
class Label:
    number: int


@dataclass(frozen=True)
class Jump:
    """Goes to a label unless `left` is less than `right`."""

    label: int
    left: Dim = 0
    right: Dim = 0


Step = Launch | Load | Assign | Require | Reserve | Copy | Label | Jump


class Usage(NamedTuple):
    """When each block of memory is in use."""

    steps: Sequence[tuple[int, Sequence[int]]]  # for each step of the outline, its position in the plan and its scratch
    lifetimes: Sequence[tuple[int, int]]  # for each block, the positions of its first step and its last

    def alive(self, position: int) -> list[int]:
        return [block for block, (first, last) in enumerate(self.lifetimes) if first <= position <= last]


class Notes(NamedTuple):
    """What only a trace needs. It stays text until one is made."""

    outline: str
    usage_json: str

    def usage(self) -> Usage:
        return Usage(*json.loads(self.usage_json))


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    slots: tuple[Slot, ...]  # the blocks in the arena, whose sizes follow from the inputs' shapes
    heaps: tuple[tuple[int, int], ...]  # the other blocks, each with its heap: an allocation that grows as needed
    results: tuple[int | None, ...]  # for each output, its block if its shape is known only after the run
    weight_bytes: int
    notes: Notes

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    def arena_bytes(self, sizes: Mapping[str, int], threads: int) -> int:
        return locate(self.slots, dims.evaluator({**sizes, str(WORKERS): threads}))[1]

    def to_bytes(self) -> bytes:
        steps = [(type(step).__name__, astuple(step)) for step in self.steps]
        slots = list(map(astuple, self.slots))
        return dim_table.dumps([steps, slots, self.heaps, self.results, self.weight_bytes, self.notes]).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Plan":
        steps, slots, heaps, results, weight_bytes, notes = dim_table.loads(data.decode())
        kinds = {kind.__name__: kind for kind in get_args(Step)}
        steps = tuple(_record(kinds[kind], fields) for kind, fields in steps)
        return cls(steps, tuple(starmap(Slot, slots)), heaps, results, weight_bytes, Notes(*notes))


def _record(kind: Any, fields: Any) -> Any:
    """The inverse of `astuple`."""
    if annotations := getattr(kind, "__annotations__", None):
        return kind(*map(_record, annotations.values(), fields))
    if kind in (tuple[Argument, ...], tuple[Origin, ...]):
        return tuple(starmap(get_args(kind)[0], fields))
    return fields
