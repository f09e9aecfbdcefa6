"""How a matrix product is shared among work-items, and which ways suit a device."""

import math
from dataclasses import dataclass
from typing import Literal

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.lang.devices import Device

_BUSY = 128  # work-items that a compute unit needs, to hide the latency of memory
_CHAINS = 8  # independent sums that keep a processor's multipliers busy
_TALLEST = 8  # each row of a tile takes an address register


@dataclass(frozen=True)
class Schedule:
    """Each work-item keeps `height` by `width` sums in registers.

    direct  It reads its operands from global memory, and relies on the caches.
    staged  A group of `side` by `side` work-items copies `step` of the depth at a time into local memory.
    split   The `side` members of a group each take a part of the depth, and then add up their tiles.
    """

    kind: Literal["direct", "staged", "split"]
    height: int
    width: int
    side: int = 1
    step: int = 4

    def __str__(self) -> str:
        group = {"direct": "", "staged": f" by {self.side}x{self.side}x{self.step}", "split": f" by {self.side}"}
        return f"{self.kind} {self.height}x{self.width}{group[self.kind]}"


def choose_schedule(count: Dim, rows: Dim, columns: Dim, depth: Dim, itemsize: int) -> Schedule:
    """For `count` products. `itemsize` is that of the operands as they are multiplied."""
    target = lang.target()
    count, rows, columns = (max(dims.typical(size), 1) for size in (count, rows, columns))
    if target.device and target.is_gpu:
        schedules = _for_a_gpu(target.device, count, rows, columns, depth, itemsize)
    else:
        schedules = _for_a_processor(target.lanes, target.registers, rows, columns)
    named = {str(schedule): schedule for schedule in schedules}
    return named[lang.choose("tile", list(named))]


def _for_a_processor(lanes: int, registers: int, rows: int, columns: int) -> list[Schedule]:
    def cost(schedule: Schedule) -> float:
        height, vectors = schedule.height, schedule.width // lanes
        return _tiles(schedule, rows, columns) * (max(height * vectors, _CHAINS) + 0.3 * (height + vectors))

    # Beside the sums lie one row of the right operand and one value of the left.
    shapes = [(h, v) for v in (1, 2, 3, 4, 8) for h in range(1, _TALLEST + 1) if h * v + v * (h > 1) < registers - 1]
    return sorted((Schedule("direct", height, vectors * lanes) for height, vectors in shapes), key=cost)[:4]


def _for_a_gpu(device: Device, count: int, rows: int, columns: int, depth: Dim, itemsize: int) -> list[Schedule]:
    """The largest tile that leaves enough work-items comes first, since it loads the least."""
    shapes = [(h, w) for h, w in ((4, 4), (2, 4), (1, 4), (8, 4), (4, 8)) if h <= rows and w < columns + 4]
    direct = [Schedule("direct", height, width) for height, width in shapes]

    step = next((step for step in (16, 8, 4) if depth % step == 0), 0)
    blocks = [Schedule("staged", *shape, step) for shape in ((4, 4, 16), (4, 4, 8), (8, 8, 16), (8, 4, 8))]
    staged = [
        block
        for block in blocks
        if block.side**2 <= device.group_size
        and 0 < step * block.side * (block.height + block.width) * itemsize <= device.local_bytes
        and block.side * block.height <= rows
        and block.side * block.width <= columns
    ]

    sides = (side for side in (64, 32, 16) if side <= device.group_size and 2 * side <= dims.typical(depth))
    split = [Schedule("split", 1, 16 if columns > 8 else 4, side) for side in sides]

    busy = [s for s in (*staged, *direct) if count * _tiles(s, rows, columns) >= _BUSY * device.units]
    return [(busy or split or [Schedule("direct", 1, 4)])[0], *staged, *direct, *split]


def _tiles(schedule: Schedule, rows: int, columns: int) -> int:
    return math.ceil(rows / schedule.height) * math.ceil(columns / schedule.width)
