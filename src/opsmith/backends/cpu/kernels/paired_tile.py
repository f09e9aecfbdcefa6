"""The product tile for `MatrixDots`. While the depth goes by, each register holds two rows by two columns."""

import itertools
from collections import deque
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
        """Each register is loaded again as soon as it is done with, so that an in-order core seldom waits."""
        arithmetic, whole = self.arithmetic, Span(0, self.arithmetic.group)
        order = list(itertools.product((0, 1), range(len(self.vectors)), (0, 1)))
        coming = (arithmetic.quarter(right, step, self.vectors[number], half, pair) for half, number, pair in order)
        weights = deque(itertools.islice(coming, 2))
        factors = [rows[0][step, whole] for rows in lefts]
        for half, number, pair in order:
            if not pair:
                weights.extend(itertools.islice(coming, 2))
            weight = weights.popleft()
            for row, sums in enumerate(squares):
                sums[number][pair].value = arithmetic.add(factors[row], weight, sums[number][pair].value)
                if (half, number, pair) == (0, len(self.vectors) - 1, 1):
                    factors[row] = lefts[row][1][step, whole]
            keep_order()
