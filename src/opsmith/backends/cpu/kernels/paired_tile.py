"""The product tile for `MatrixDots`. While the depth goes by, each register holds two rows by two columns."""

import itertools
from collections.abc import Callable

from opsmith import lang
from opsmith.backends.cpu.kernels.lane_arithmetic import MatrixDots, transposed
from opsmith.backends.cpu.kernels.tile import Tile
from opsmith.lang import Buffer, Index, Span
from opsmith.lang.control import keep_order


class PairedTile(Tile):
    arithmetic: MatrixDots

    def accumulate(self, left: Callable[[Index], Buffer], right: Buffer, meanwhile: Callable[[Span], None]) -> None:
        # A row without a partner is paired with whatever lies beside it. Only a lone one can be the lower of the two.
        start, is_lone = lang.index(self.rows.start), self.rows.lanes == 1
        top, pairs = start // 2 * 2 if is_lone else start, [self.sums[n : n + 2] for n in range(0, len(self.sums), 2)]
        lefts = [[left(top + 2 * pair + half) for half in (0, 1)] for pair in range(len(pairs))]
        squares = [
            [list(map(lang.var, transposed(a.value, b.value))) for a, b in zip(rows[0], rows[-1], strict=True)]
            for rows in pairs
        ]
        for steps in lang.spans(right.shape[0], 1):
            meanwhile(steps)
            self._step(lefts, right, lang.index(steps.start), squares)
        for rows, sums in zip(pairs, squares, strict=True):
            for number, (first, second) in enumerate(sums):
                values = transposed(first.value, second.value)
                if is_lone:
                    values = [lang.where(start > top, values[1], values[0])]
                for row, value in zip(rows, values, strict=False):
                    row[number].value = value

    def _step(self, lefts: list[list[Buffer]], right: Buffer, step: Index, squares: list[list[list[lang.var]]]) -> None:
        arithmetic = self.arithmetic
        for half in 0, 1:
            factors = [rows[half][step, Span(0, arithmetic.group)] for rows in lefts]
            for number, vector in enumerate(self.vectors):
                weights = [arithmetic.quarter(right, step, vector, half, pair) for pair in (0, 1)]
                for pair, (factor, sums) in itertools.product((0, 1), zip(factors, squares, strict=True)):
                    sums[number][pair].value = arithmetic.add(factor, weights[pair], sums[number][pair].value)
                keep_order()
