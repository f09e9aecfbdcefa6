"""A compiled graph as plain data: what the cache keeps, and all that a warm start needs beside code and weights."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from itertools import starmap

from opsmith.ir import dim_table, dims
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Origin
from opsmith.lang.storage import WORKERS
from opsmith.passes.memory import Slot, locate

# Entries of the table of base addresses. The inputs follow, then the outputs.
NO_BASE, WEIGHTS, ARENA, FIRST_INPUT = range(4)


@dataclass(frozen=True)
class Argument:
    base: int
    offset: Dim  # in bytes; with NO_BASE, a size
    block: int | None = None  # in the arena, the block that the offset counts from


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
class Plan:
    launches: tuple[Launch, ...]
    slots: tuple[Slot, ...]
    weight_bytes: int

    def arena_bytes(self, sizes: Mapping[str, int], threads: int) -> int:
        return locate(self.slots, evaluator(sizes, threads))[1]

    def to_bytes(self) -> bytes:
        return dim_table.dumps(astuple(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Plan":
        launches, slots, weight_bytes = dim_table.loads(data.decode())
        return cls(
            tuple(
                Launch(
                    kernel,
                    tasks,
                    tuple(starmap(Argument, arguments)),
                    cycles,
                    complaints,
                    tuple(starmap(Origin, origins)),
                )
                for kernel, tasks, arguments, cycles, complaints, origins in launches
            ),
            tuple(starmap(Slot, slots)),
            weight_bytes,
        )


def evaluator(sizes: Mapping[str, int], threads: int) -> Callable[[Dim], int]:
    """Evaluates a plan's sizes, each distinct one once."""
    return dims.evaluator({**sizes, str(WORKERS): threads})
