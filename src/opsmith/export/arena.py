"""Plans an exported model's arena, which holds more than the `cpu` backend's.

New state waits there until the run has succeeded. On a microcontroller, inputs and outputs have places there too,
which other tensors use before and after them. Blocks whose sizes depend on data lie above all the rest.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from opsmith.backends import plan
from opsmith.backends.plan import Argument, Plan
from opsmith.export.interface import Interface
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.graph import listed
from opsmith.lang.storage import WORKERS
from opsmith.passes.memory import Block, Slot, aligned, locate, plan_arena

_MOST_FORESEEN = 64 << 20  # bytes; a loop or a count whose bound asks for more probably stays far below it
_MOST_SYMBOLS = 6  # in a size whose extremes are tried


class Peak(NamedTuple):
    step: str
    tensors: tuple[tuple[str, int], ...]  # what is alive then, with its bytes, the largest first


class Arena:
    def __init__(self, source: Plan, interface: Interface, counts: Mapping[str, int]) -> None:
        """`counts` has the most that some run-time sizes can be."""
        self.source, self.interface = source, interface
        positions, lifetimes = source.notes.usage()
        self.blocks = {it.block: Block(it.nbytes, *lifetimes[it.block]) for it in source.slots}
        self.scratch = {block for _, blocks in positions for block in blocks}
        self.homes: dict[int, int] = {}  # the block of each base that has one
        self.names: dict[int, str] = {}
        end = len(source.steps)

        def house(base: int, nbytes: Dim, name: str, is_input: bool) -> None:
            first, last = self._span(base)
            self.homes[base] = block = len(lifetimes) + base
            self.blocks[block] = Block(nbytes, 0, last) if is_input else Block(nbytes, first, end)
            self.names[block] = name

        for held in interface.state:
            if not held.kept.block:
                house(held.after, held.nbytes, "new state", is_input=False)
        housed = [port for port in interface.ports if port.is_fixed and interface.target.microcontroller]
        for port in housed:
            is_input = port in interface.inputs
            house(port.base, port.type.nbytes, f"{'input' if is_input else 'output'} {port.name!r}", is_input)
        # Blocks move as the state grows, but the header gives each input and output one offset for good.
        pinned = [self.homes[port.base] for port in housed if interface.growth]
        self.slots = self._planned(pinned) if self.homes else list(source.slots)
        self.capacities, self.may_grow = self._foreseen(counts)

    def located(self, sizes: dict[str, int]) -> tuple[dict[int, int], int]:
        """The offset of each base that lies in the arena, and the bytes that a run needs at its start."""
        evaluate = dims.evaluator({**sizes, str(WORKERS): self.interface.threads})
        offsets, nbytes = locate(self.slots, lambda size: max(evaluate(size), 0))
        return {base: offsets[block] for base, block in self.homes.items()}, nbytes + sum(self.capacities)

    def peak(self, sizes: dict[str, int]) -> Peak:
        evaluate = dims.evaluator({**sizes, str(WORKERS): self.interface.threads})
        alive: dict[int, list[tuple[str, int]]] = {}
        names = {**self._makers(), **self.names}
        for number, block in self.blocks.items():
            for position in range(block.first, block.last + 1):
                alive.setdefault(position, []).append((names.get(number, "a tensor"), max(evaluate(block.nbytes), 0)))
        launches = {at: step for at, step in enumerate(self.source.steps) if isinstance(step, plan.Launch)}
        if not launches:
            return Peak("", ())
        worst = max(launches, key=lambda at: sum(nbytes for _, nbytes in alive.get(at, ())))
        return Peak(listed(launches[worst].origins), tuple(sorted(alive.get(worst, ()), key=lambda it: -it[1])))

    def _planned(self, pinned: list[int]) -> list[Slot]:
        """The `pinned` blocks lie under all the others, and share their room with none."""
        slots: list[Slot] = []
        floor: tuple[int, ...] = ()
        for number in pinned:
            self.blocks[number] = block = Block(self.blocks[number].nbytes, 0, len(self.source.steps))
            slots.append(Slot(number, block.nbytes, floor))
            floor = (number,)
        rest = {number: block for number, block in self.blocks.items() if number not in pinned}
        return slots + [replace(it, above=it.above or floor) for it in plan_arena(rest, dims.evaluator(self._guess))]

    def _guess(self, name: str) -> int:
        return self.interface.threads if name == WORKERS.name else dims.typical(dims.symbol(name))

    def _makers(self) -> dict[int, str]:
        """Each block is named after the first step that mentions it."""
        names: dict[int, str] = {}
        for launch in self.source.launches:
            tensors = [name for origin in launch.origins for name in origin.tensors]
            result = repr(tensors[-1]) if tensors else f"the result of {listed(launch.origins[-1:]) or 'a copy'}"
            for argument in launch.arguments:
                if argument.block is not None:
                    names.setdefault(argument.block, "scratch" if argument.block in self.scratch else result)
        return names

    def _span(self, base: int) -> tuple[int, int]:
        """From the first step that mentions a base to the last. One in a loop counts for all of the loop."""
        steps = self.source.steps
        uses = [at for at, step in enumerate(steps) if any(it.base == base for it in _arguments(step))] or [0]
        for top, bottom in self._loops():
            if any(top <= at <= bottom for at in uses):
                uses += top, bottom
        return min(uses), max(uses)

    def _loops(self) -> Iterator[tuple[int, int]]:
        labels = {}
        for at, step in enumerate(self.source.steps):
            if isinstance(step, plan.Label):
                labels[step.number] = at
            elif isinstance(step, plan.Jump) and step.label in labels:
                yield labels[step.label], at

    def _foreseen(self, counts: Mapping[str, int]) -> tuple[list[int], bool]:
        """What each heap starts with, and whether one may have to grow: some counts and loops have no known bound."""
        steps, heaps = self.source.steps, dict(self.source.heaps)
        limits = {str(it.left): it.right for it in steps if isinstance(it, plan.Jump) and isinstance(it.right, int)}
        # The worst may be at either end, as for the elements that a mask leaves out.
        ends = {name: (0, most) for name, most in {**limits, **counts}.items()}
        ends[str(WORKERS)] = 1, self.interface.threads
        capacities, may_grow = [0] * len(set(heaps.values())), False
        for step in steps:
            if isinstance(step, plan.Reserve):
                nbytes = _worst(step.nbytes, ends)
                if nbytes is None or nbytes > _MOST_FORESEEN:
                    may_grow = True
                else:
                    capacities[heaps[step.block]] = max(capacities[heaps[step.block]], aligned(nbytes))
        return capacities, may_grow


def _worst(size: Dim, ends: Mapping[str, tuple[int, int]]) -> int | None:
    names = dims.symbols(size)
    if len(names) > _MOST_SYMBOLS or not names <= ends.keys():
        return None
    corners = itertools.product(*(ends[name] for name in names))
    return max(dims.evaluate(size, dict(zip(names, corner, strict=True))) for corner in corners)


def _arguments(step: plan.Step) -> tuple[Argument, ...]:
    match step:
        case plan.Launch():
            return step.arguments
        case plan.Copy():
            return step.destination, step.source
        case plan.Load():
            return (step.source,)
    return ()
