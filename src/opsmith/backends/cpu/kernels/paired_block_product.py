"""`BlockProduct` where `matrix_dot` is an instruction. Its tiles take two rows and two steps at a time.

The integer sums are those of any other way, so a row's result still does not depend on its company.
"""

import itertools
from collections.abc import Iterator, Sequence

from opsmith import lang
from opsmith.backends.cpu.kernels.arithmetic import INT8
from opsmith.backends.cpu.kernels.block_arithmetic import Floats
from opsmith.backends.cpu.kernels.block_packing import Group
from opsmith.backends.cpu.kernels.block_product import BlockProduct
from opsmith.backends.cpu.kernels.lane_arithmetic import transposed
from opsmith.ir.types import INT32
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.control import keep_order
from opsmith.lang.dots import matrix_dot, recut

_LANES = 4


class PairedBlockProduct(BlockProduct):
    def __init__(self, arithmetic: Floats) -> None:
        super().__init__(arithmetic)
        self.tile_rows -= self.tile_rows % 2

    def _kept(self, group: Group) -> Iterator[Traced]:
        """Two steps of the first two columns, then of the other two."""
        for step in range(0, self.arithmetic.steps, 2):
            both = lang.join([group.step(step), group.step(step + 1)])
            yield from (both.take([first, first + _LANES, first + 1, first + 1 + _LANES]) for first in (0, 2))

    def _tile_sums(self, records: Sequence[Buffer], groups: Sequence[Group]) -> list[list[Traced]]:
        pairs = list(zip(records[::2], records[1::2], strict=True))
        squares = [[transposed(*map(self._start, pair)) for _ in groups] for pair in pairs]
        for first in range(0, self.arithmetic.steps, _LANES):
            lefts = [transposed(*(recut(record[Span(first, _LANES)], INT8) for record in pair)) for pair in pairs]
            for half, (number, group), side in itertools.product((0, 1), enumerate(groups), (0, 1)):
                weights = recut(group.step(first + 2 * half + side), INT8)
                for left, sums in zip(lefts, squares, strict=True):
                    sums[number][side] = matrix_dot(left[half], weights, sums[number][side])
            keep_order()
        return [[transposed(*square)[row] for square in sums] for sums in squares for row in (0, 1)]

    def _start(self, record: Buffer) -> Traced:
        start = self.arithmetic.start(record, _LANES)
        return lang.constant(0, INT32, _LANES) if start is None else start
