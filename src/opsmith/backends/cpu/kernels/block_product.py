"""Multiplies some rows by some panels of encoded weights, in the way that suits their number.

One or two rows wait on memory, so several panels stream by at once and are decoded in registers. For more, a stretch
of a panel is decoded once into the first-level cache, and tiles of rows go by it. Both ways do the same sums in the
same order, so a row's result does not depend on its company.

This is not the tile of `tile.py`, whose sums last for the whole depth. Here they last for one group, and are then
scaled into totals that wait in memory, since registers for both would halve the tile.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from opsmith import lang
from opsmith.backends.cpu.kernels.block_arithmetic import Floats
from opsmith.backends.cpu.kernels.block_packing import Group
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.types import FLOAT32, INT32
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.control import keep_order
from opsmith.lang.indices import Position
from opsmith.lang.storage import WORKERS

_LINE = 64  # bytes
_STREAMS = 4  # a core fetches a third more from several places than from one; eight collide in the first-level cache
_AHEAD = 1024  # bytes between a streaming load and its prefetch
_FEWEST_TILED = 3  # rows
_MOST_TILE_ROWS = 8  # each takes an address register
_TILES = 22  # that share the decoding of a panel


@dataclass(frozen=True)
class Rows:
    """Those of one task."""

    count: Index
    most: Dim
    first: Index
    all_records: Callable[[Index], Buffer]  # what `BlockProduct.prepared` made of a row
    all_results: Callable[[Index], Buffer]

    def records(self, row: Index) -> Buffer:
        return self.all_records(self.first + row)

    def result(self, row: Index) -> Buffer:
        return self.all_results(self.first + row)


class BlockProduct:
    def __init__(self, arithmetic: Floats) -> None:
        target = lang.target()
        self.arithmetic, self.packing = arithmetic, arithmetic.packing
        self.vectors = [Span(first, target.lanes) for first in range(0, self.packing.width, target.lanes)]
        self.tile_rows = min(arithmetic.tallest(len(self.vectors)), _MOST_TILE_ROWS)
        self.runs = self.packing.block // self.packing.run  # in a block
        self.groups = self.packing.run // self.packing.group  # in a run

    @property
    def height(self) -> int:
        """The most rows in a task."""
        return _TILES * self.tile_rows

    def prepared(self, x: Buffer, blocks: Dim) -> Buffer:
        """A grid that makes (rows, depth) into (rows, groups, words). Zeros fill up the last block."""
        (rows, depth), length = x.shape, self.packing.run
        records = lang.scratch((rows, blocks * self.runs * self.groups, self.arithmetic.words), INT32)
        for (row,) in lang.grid(rows):
            for span in lang.spans(depth, length):
                first = lang.index(span.start) // length * self.groups
                self.arithmetic.prepare(x[row, span].take(range(length)), records.at(row).sliced(0, first, self.groups))
        return records

    def shares(self, panels: Dim, tokens: Dim) -> Dim:
        """Into how many tasks to deal a matrix's panels. No sum depends on it."""
        streamed = dims.minimum(WORKERS * dims.ceil_divide(panels, _STREAMS * WORKERS), panels)
        return dims.maximum(streamed, panels * dims.minimum(tokens // _FEWEST_TILED, 1))

    def multiply(self, rows: Rows, panels: Buffer, share: Index, shares: Dim) -> None:
        """`panels` is (panels, blocks, bytes). Every `shares`-th from `share` on is this task's."""
        count = (-share + (panels.shape[0] + shares - 1)) // shares

        def number(stream: Index) -> Index:
            return stream * shares + share

        with lang.when(rows.count < _FEWEST_TILED):
            for row in lang.loop(rows.count):
                totals = self._streamed(rows.records(row), panels, count, number)
                for stream in lang.loop(count):
                    self._store(rows.result(row), number(stream), totals[stream, Span(0, self.packing.width)])
        if not isinstance(rows.most, int) or rows.most >= _FEWEST_TILED:
            with lang.when(rows.count >= _FEWEST_TILED):
                for stream in lang.loop(count):
                    self._tiled(rows, panels.at(number(stream)), number(stream))

    def _streamed(self, records: Buffer, panels: Buffer, count: Index, number: Callable[[Index], Index]) -> Buffer:
        totals, share = lang.local((_STREAMS, self.packing.width)), self.packing.record.itemsize // self.runs
        for stream in lang.loop(count):
            totals[stream, Span(0, self.packing.width)] = 0
        for block, run, stream in lang.nested(panels.shape[1], self.runs, count):
            panel, total = panels.at(number(stream)), totals.at(stream)
            for line in range(0, share, _LINE):
                panel.prefetch(block, run * share + (_AHEAD + line))
            for group, parts in enumerate(self._decoded(panel.at(block), run)):
                record = records.at((block * self.runs + run) * self.groups + group)
                (sums,), scales = self._sums([record], parts), self._scales(record)
                for vector, part, weights in zip(self.vectors, sums, parts, strict=True):
                    total[vector] = self._finished(part, weights.factors(), scales, total[vector])
        return totals

    def _tiled(self, rows: Rows, panel: Buffer, number: Index) -> None:
        width, steps, blocks = self.packing.width, self.arithmetic.steps, dims.typical(panel.shape[0])
        items, per_block = steps + self.arithmetic.factors, self.runs * self.groups
        most = max(lang.target().l1_bytes * 5 // 8 // (per_block * items * width * 4), 1)
        passes = -(-blocks // most) or 1
        stretch = -(-blocks // passes)
        decoded, totals = lang.local((stretch * per_block, items, width), INT32), lang.local((self.height, width))
        for turn in lang.loop(passes):
            first = turn * stretch
            present = lang.index(stretch) if blocks % passes == 0 else (-first + blocks).min(stretch)
            self._decode(decoded, panel, first, present)
            for top in lang.loop(0, rows.count, self.tile_rows):
                # A last tile that is not full repeats a row.
                members = [(top + row).min(rows.count - 1) for row in range(self.tile_rows)]
                lefts = [rows.records(row) for row in members]
                tile = totals.sliced(0, top, self.tile_rows)
                with lang.when(turn == 0):
                    for line in range(self.tile_rows):
                        tile[line, Span(0, width)] = 0
                last = (rows.count - top).min(self.tile_rows)
                with lang.when(turn == passes - 1):
                    for row in lang.loop(last):
                        _prefetch(rows.result(top + row), number * width)
                for group in lang.loop(present * per_block):
                    # The tiles share the job of fetching the next stretch.
                    done = top // self.tile_rows * (stretch * per_block) + group
                    panel.prefetch(first + present, done * (_LINE // 2))
                    self._advance(tile, [left.at(first * per_block + group) for left in lefts], decoded.at(group))
                with lang.when(turn == passes - 1):
                    for row in lang.loop(last):
                        self._store(rows.result(top + row), number, tile[row, Span(0, width)])

    def _decode(self, decoded: Buffer, panel: Buffer, first: Index, count: Index) -> None:
        for block, run in lang.nested(count, self.runs):
            for number, groups in enumerate(self._decoded(panel.at(first + block), run)):
                place = decoded.at((block * self.runs + run) * self.groups + number)
                for vector, group in zip(self.vectors, groups, strict=True):
                    for step, weights in enumerate(self._kept(group)):
                        place[step, vector] = weights.view(INT32)
                    for item, factor in enumerate(group.factors(), self.arithmetic.steps):
                        place[item, vector] = factor.view(INT32)

    def _kept(self, group: Group) -> Iterator[Traced]:
        """The steps as `_tile_sums` will find them."""
        return map(group.step, range(self.arithmetic.steps))

    def _tile_sums(self, records: Sequence[Buffer], groups: Sequence[Group]) -> list[list[Traced]]:
        return self._sums(records, groups)

    def _advance(self, totals: Buffer, records: Sequence[Buffer], decoded: Buffer) -> None:
        """One group, for a tile."""

        def group(vector: Span) -> Group:
            items = range(self.arithmetic.steps, self.arithmetic.steps + self.arithmetic.factors)
            return Group(lambda step: decoded[step, vector], lambda: [decoded[n, vector].view(FLOAT32) for n in items])

        groups = list(map(group, self.vectors))
        for row, sums in enumerate(self._tile_sums(records, groups)):
            scales = self._scales(records[row])
            for vector, part, weights in zip(self.vectors, sums, groups, strict=True):
                totals[row, vector] = self._finished(part, weights.factors(), scales, totals[row, vector])
            keep_order()

    def _decoded(self, block: Buffer, run: Position) -> list[Sequence[Group]]:
        """For each group of a run, its vectors."""
        vectors = (map(self.arithmetic.operand, self.packing.groups(block, run, vector)) for vector in self.vectors)
        return list(zip(*vectors, strict=True))

    def _sums(self, records: Sequence[Buffer], groups: Sequence[Group]) -> list[list[Traced]]:
        lanes, run = lang.target().lanes, self.arithmetic.run
        sums: list[list[Traced]] = []
        runs: dict[int, Traced] = {}
        for step in range(self.arithmetic.steps):
            weights = [group.step(step) for group in groups]
            earlier, sums = sums, []
            for row, record in enumerate(records):
                starts = earlier[row] if step else [self.arithmetic.start(record, lanes)] * len(groups)
                if step % run == 0:
                    runs[row] = self.arithmetic.loaded(record[Span(step, run)])
                left = runs[row].lane(step % run).spread(lanes)
                sums.append([self.arithmetic.add(left, *pair) for pair in zip(weights, starts, strict=True)])
            keep_order()
        return sums

    def _scales(self, record: Buffer) -> list[Traced]:
        return [record[self.arithmetic.steps + item].view(FLOAT32) for item in range(self.arithmetic.factors)]

    def _finished(self, sums: Traced, factors: Sequence[Traced], scales: Sequence[Traced], total: Traced) -> Traced:
        return self.arithmetic.finish(sums, [it for pair in zip(factors, scales, strict=True) for it in pair], total)

    def _store(self, result: Buffer, panel: Index, totals: Traced) -> None:
        for columns in lang.spans(result.shape[0], totals.lanes, (panel, totals.lanes)):
            result[columns] = totals.take(range(columns.lanes))


def _prefetch(result: Buffer, column: Index) -> None:
    """A panel's results are a line in each row, which no processor foresees."""
    for buffer in (result, *(result.epilogue.operands if result.epilogue else ())):
        buffer.prefetch(column)
