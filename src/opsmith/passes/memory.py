"""Plans one arena from sizes and lifetimes.

A plan says which blocks lie under which, not where. So one plan serves every value of the free dimensions, and
finding the offsets for new sizes is a single walk.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.lang.storage import ALIGNMENT

Alive = Mapping[int, Sequence[int]]  # the blocks that each step needs


@dataclass(frozen=True)
class Block:
    nbytes: Dim
    first: int  # the steps during which it is needed, both included
    last: int


@dataclass(frozen=True)
class Slot:
    block: int
    nbytes: Dim
    above: tuple[int, ...]  # blocks that are alive at the same time and lie directly under it


def plan_arena(blocks: Mapping[int, Block], guess: Callable[[Dim], int] = dims.typical) -> list[Slot]:
    """The lower of two packings. The slots come back from the bottom up."""
    # A guess can be negative, as that of 100 - n is.
    sizes = {number: aligned(max(guess(block.nbytes), 1)) for number, block in blocks.items()}
    alive: defaultdict[int, list[int]] = defaultdict(list)
    for number, block in blocks.items():
        for step in range(block.first, block.last + 1):
            alive[step].append(number)
    least = max((sum(sizes[number] for number in stack) for stack in alive.values()), default=0)
    offsets = min(
        _largest_first(blocks, sizes, alive),
        _from_both_ends(blocks, sizes, alive, least),
        key=lambda offsets: max((offset + sizes[number] for number, offset in offsets.items()), default=0),
    )

    above: defaultdict[int, set[int]] = defaultdict(set)
    for stack in alive.values():
        stack.sort(key=offsets.__getitem__)
        for lower, upper in itertools.pairwise(stack):
            above[upper].add(lower)
    return [Slot(n, blocks[n].nbytes, tuple(sorted(above[n]))) for n in sorted(offsets, key=offsets.__getitem__)]


def _largest_first(blocks: Mapping[int, Block], sizes: Mapping[int, int], alive: Alive) -> dict[int, int]:
    """Each into the lowest gap that fits."""
    offsets: dict[int, int] = {}
    for number in sorted(blocks, key=lambda number: -sizes[number]):
        lifetime = range(blocks[number].first, blocks[number].last + 1)
        placed = {other for step in lifetime for other in alive[step] if other in offsets}
        offsets[number] = _lowest_gap(sizes[number], ((offsets[other], sizes[other]) for other in placed))
    return offsets


def _from_both_ends(blocks: Mapping[int, Block], sizes: Mapping[int, int], alive: Alive, height: int) -> dict[int, int]:
    """In the order of the steps, each as near to the bottom or to `height` as it can be. A chain wastes nothing."""
    offsets: dict[int, int] = {}
    for number in sorted(blocks, key=lambda number: (blocks[number].first, -blocks[number].last)):
        taken = [(offsets[other], sizes[other]) for other in alive[blocks[number].first] if other in offsets]
        up = _lowest_gap(sizes[number], taken)
        down = _lowest_gap(sizes[number], ((height - offset - size, size) for offset, size in taken))
        offsets[number] = height - down - sizes[number] if down < up and down + sizes[number] <= height else up
    return offsets


def _lowest_gap(size: int, taken: Iterable[tuple[int, int]]) -> int:
    offset = 0
    for start, length in sorted(taken):
        if start - offset >= size:
            break
        offset = max(offset, start + length)
    return offset


def locate(slots: Sequence[Slot], evaluate: Callable[[Dim], int]) -> tuple[dict[int, int], int]:
    """Each block's offset, and the arena's size."""
    offsets: dict[int, int] = {}
    ends: dict[int, int] = {}
    for slot in slots:
        offsets[slot.block] = max((ends[lower] for lower in slot.above), default=0)
        ends[slot.block] = offsets[slot.block] + aligned(evaluate(slot.nbytes))
    return offsets, max(ends.values(), default=0)


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def plan_heaps(blocks: Mapping[int, Block]) -> dict[int, int]:
    """For blocks whose sizes are known only during a run: which allocation each takes. Those alive at once differ."""
    heaps: dict[int, int] = {}
    busy: list[set[int]] = []  # the steps during which each heap is taken
    for number in sorted(blocks, key=lambda number: -dims.typical(blocks[number].nbytes)):
        lifetime = range(blocks[number].first, blocks[number].last + 1)
        heaps[number] = next((heap for heap, steps in enumerate(busy) if steps.isdisjoint(lifetime)), len(busy))
        if heaps[number] == len(busy):
            busy.append(set())
        busy[heaps[number]].update(lifetime)
    return heaps
