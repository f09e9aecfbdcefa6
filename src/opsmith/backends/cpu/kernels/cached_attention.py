"""Attention over a cache, which is read where it lies and widened in registers.

Both products are tiles whose vectors come from the cache, and whose rows are the queries of all the heads that share
it. The softmax runs on, a chunk of keys at a time, as in `attention.py`.

A prompt's tasks each take some rows through all the keys that they see. One token has few rows and is bound by memory,
so its tasks each take one chunk, and a second grid merges them. The chunks do not depend on the thread count.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opsmith import lang
from opsmith.backends.cpu.kernels.attention import LOWEST, larger, weight_of
from opsmith.backends.cpu.kernels.tile import tallest
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.types import FLOAT32, INT32
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.control import keep_order
from opsmith.lang.indices import Position
from opsmith.lang.storage import ALIGNMENT
from opsmith.ops.kv_cache import BLOCK, KEYS, VALUES, AttendToCache, scales_of

_CHUNK = 8 * BLOCK
_TILES = 8  # in a prompt's task; they share a chunk while it is in the processor's cache
_UNROLLED = 4
_MOST_VECTORS = 8
_PEAK, _TOTAL = range(2)

Sums = list[list[lang.var]]


@tuned("cpu", AttendToCache)
def attendtocache(op: AttendToCache, y: Buffer, cache: Buffer, q: Buffer) -> None:
    tokens = q.shape[0]
    # A free number of tokens gets both ways, and the one that does not suit it has no tasks.
    many = dims.minimum(tokens // 2, 1)
    _prompt(op, y, cache, q, many)
    _token(op, y, cache, q, dims.minimum(tokens, 1) - many)


def _prompt(op: AttendToCache, y: Buffer, cache: Buffer, q: Buffer, used: Dim) -> None:
    (tokens, heads, size), shared = q.shape, cache.shape[1]
    group, height = heads // shared, tallest(2 * lang.target().lanes)
    rows, most = tokens * group, _TILES * height
    for head, piece in lang.grid(shared, used * dims.ceil_divide(rows, most)):
        count = (rows - piece * most).min(most)
        queries, sums, marks = (lang.scratch((most, depth), private=True) for depth in (size, size, 2))

        def place(row: Position, head: Index = head, top: Index = piece * most) -> tuple[Index, Index]:
            """Its token and its head. Rows past the last repeat it."""
            token, member = lang.unravel((top + row).min(rows - 1), (tokens, group))
            return token, head * group + member

        def position(row: Position) -> Index:
            return place(row)[0] + (op.length - tokens)

        task = _Task(op, cache.permuted((1, 2, 0, 3)).at(head), queries, sums, marks, position)
        for row in lang.loop((count + height - 1) // height * height):
            task.begin(row, q.at(*place(row)))
        for start in lang.loop(task.earliest(position(0)) // BLOCK * BLOCK, position(count - 1) + 1, _CHUNK):
            for top in lang.loop(0, count, height):
                task.attend(Span(top, height), start)
        for row in lang.loop(count):
            factor = 1 / marks[row, _TOTAL]
            for span in lang.spans(size):
                y[*place(row), span] = sums[row, span] * factor


def _token(op: AttendToCache, y: Buffer, cache: Buffer, q: Buffer, used: Dim) -> None:
    (_, heads, size), shared = q.shape, cache.shape[1]
    group = dims.evaluate(heads // shared, {})
    tiles = -(-group // tallest(2 * lang.target().lanes))
    height = -(-group // tiles)
    first = 0 if op.window is None else dims.maximum(op.length - op.window, 0) // BLOCK * BLOCK
    chunks = used * dims.ceil_divide(op.length - first, _CHUNK)
    sums, marks = (lang.scratch((shared, chunks, tiles * height, depth)) for depth in (size, 2))

    def part(head: Index, chunk: Index, half: int) -> Buffer:
        """For prefetching, so it may lie outside the cache."""
        blocks = cache.sliced(0, (chunk * _CHUNK + first) // BLOCK, _CHUNK // BLOCK)
        return blocks.sliced(1, head, 1).sliced(2, half, 1).grouped(3, 1)

    for head, chunk in lang.grid(shared, chunks):
        # Memory stays busy throughout: the keys' product fetches the values, and theirs the next task's keys.
        next_head, next_chunk = lang.unravel(head * chunks + chunk + 1, (shared, chunks))
        ahead = part(head, chunk, VALUES), part(next_head, next_chunk, KEYS)
        own = lang.scratch((tiles * height, size), private=True), sums.at(head, chunk), marks.at(head, chunk)
        task = _Task(op, cache.permuted((1, 2, 0, 3)).at(head), *own, lambda _: lang.index(op.length - 1), ahead)
        for row in lang.loop(tiles * height):
            task.begin(row, q.at(0, head * group + row.min(group - 1)))
        for top in lang.loop(0, tiles * height, height):
            task.attend(Span(top, height), chunk * _CHUNK + first)

    for head, _ in lang.grid(shared, used):
        for row in lang.loop(group):
            _merge(y.at(0, head * group + row), *(x.permuted((0, 2, 1, 3)).at(head, row) for x in (sums, marks)))


def _merge(y: Buffer, sums: Buffer, marks: Buffer) -> None:
    chunks, size = sums.shape
    peak, total = lang.var(lang.constant(LOWEST)), lang.var(lang.constant(0.0))
    for chunk in lang.loop(chunks):
        peak.value = larger(peak.value, marks[chunk, _PEAK])
    for chunk in lang.loop(chunks):
        marks[chunk, _PEAK] = share = weight_of(marks[chunk, _PEAK], peak.value)
        total.value = lang.fma(share, marks[chunk, _TOTAL], total.value)
    factor = 1 / total.value
    for span in lang.spans(size, 4 * lang.target().lanes):
        merged = lang.var(lang.constant(0.0, lanes=span.lanes))
        for chunk in lang.loop(chunks):
            merged.value = lang.fma(marks[chunk, _PEAK], sums[chunk, span], merged.value)
        y[span] = merged.value * factor


@dataclass(frozen=True)
class _Task:
    """Some rows of one shared head."""

    op: AttendToCache
    cache: Buffer  # (2, blocks, BLOCK * depth)
    queries: Buffer  # (rows, size), scaled
    sums: Buffer  # (rows, size), of the weighted values so far
    marks: Buffer  # (rows, 2): the highest score and the total weight so far
    position: Callable[[Position], Index]  # of a row's own key
    ahead: Sequence[Buffer] = ()  # for each half, the blocks to prefetch while it is read

    @property
    def size(self) -> int:
        return dims.evaluate(self.queries.shape[1], {})

    def earliest(self, position: Index) -> Index:
        return lang.index(0) if self.op.window is None else (position + 1 - self.op.window).max(0)

    def begin(self, row: Index, query: Buffer) -> None:
        self.marks[row, _PEAK], self.marks[row, _TOTAL] = LOWEST, 0.0
        for span in lang.spans(self.size):
            self.queries[row, span] = query[span] * (self.size**-0.5 if self.op.scale is None else self.op.scale)
            self.sums[row, span] = 0.0

    def attend(self, rows: Span, start: Index) -> None:
        """Take a tile's rows through the chunk at `start`, as far as the last of them sees."""
        top, height = lang.index(rows.start), rows.lanes
        count = (self.position(top + height - 1) + 1 - start).min(_CHUNK)
        scores, decays = lang.local((height, _CHUNK)), lang.local((height,))
        with lang.when(count > 0):
            self._score(scores, top, start // BLOCK, count)
            for row in lang.loop(height):
                decays[row] = self._weigh(scores.at(row), top + row, start, count)
            self._gather(scores, decays, top, start // BLOCK, count)

    def _score(self, scores: Buffer, top: Index, first: Index, count: Index) -> None:
        height, lanes = dims.evaluate(scores.shape[0], {}), lang.target().lanes
        width, lefts = min(_widest(height), BLOCK), [self.queries.at(top + row) for row in range(height)]
        for key in lang.loop(0, count, width):
            block, slot = key // BLOCK, key % BLOCK
            keys, vectors = self.cache.at(KEYS, first + block), _vectors(Span(slot, width))
            sums = [[lang.var(lang.constant(0.0, lanes=lanes)) for _ in vectors] for _ in lefts]
            for steps in lang.spans(self.size, _UNROLLED):
                self._fetch(KEYS, block, slot * self.size + lang.index(steps.start) * width, steps.lanes * width)
                _advance(sums, lefts, steps, keys, vectors, BLOCK)
            for row, totals in enumerate(sums):
                for vector, total in zip(_vectors(Span(key, width)), totals, strict=True):
                    scores[row, vector] = total.value

    def _weigh(self, scores: Buffer, row: Index, start: Index, count: Index) -> Traced:
        """Scores become weights. Gives the factor for what the row has summed before."""
        op, width, own = self.op, 2 * lang.target().lanes, self.position(row)
        low, high = ((edge - start).max(0).min(_CHUNK).astype(INT32) for edge in (self.earliest(own), own + 1))

        def scaled(x: Traced, half: int, key: Index) -> Traced:
            if op.dtype != "int8":
                return x
            return x * scales_of(self.cache.at(half, (start + key) // BLOCK), Span(key % BLOCK, width))

        # Not back into `scores`: LLVM would make that a masked store, which is slow on some processors.
        earlier, seen = self.marks[row, _PEAK], lang.local((_CHUNK,))
        peak, total = lang.var(earlier.spread(width)), lang.var(lang.constant(0.0, lanes=width))
        for key in lang.loop(0, count, width):
            span = Span(key, width)
            score, keys = scaled(scores[span], KEYS, key), span.astype(INT32)
            score = op.softcap * lang.tanh(score * (1 / op.softcap)) if op.softcap else score
            # A choice and not a sum, since what lies past the length may be NaN.
            seen[span] = score = lang.where((keys < high) & (op.window is None or keys >= low), score, -math.inf)
            peak.value = larger(peak.value, score)
        highest = peak.value.fold(larger)
        for key in lang.loop(0, count, width):
            weights = weight_of(seen[Span(key, width)], highest)
            scores[Span(key, width)] = scaled(weights, VALUES, key)
            total.value += weights
        decay = weight_of(earlier, highest)
        self.marks[row, _PEAK] = highest
        self.marks[row, _TOTAL] = lang.fma(self.marks[row, _TOTAL], decay, total.value.fold(operator.add))
        return decay

    def _gather(self, weights: Buffer, decays: Buffer, top: Index, first: Index, count: Index) -> None:
        height = dims.evaluate(weights.shape[0], {})
        for columns in lang.spans(self.size, _widest(height)):
            vectors = _vectors(columns)
            sums = [[lang.var(self.sums[top + row, it] * decays[row]) for it in vectors] for row in range(height)]
            for key in lang.loop(0, count, BLOCK):
                block, present = key // BLOCK, (count - key).min(BLOCK)
                values, whole = self.cache.at(VALUES, first + block), present // _UNROLLED * _UNROLLED
                lefts = [weights.at(row).sliced(0, key, BLOCK) for row in range(height)]
                for slot in lang.loop(0, whole, _UNROLLED):
                    done = lang.index(columns.start) * BLOCK + slot * columns.lanes
                    self._fetch(VALUES, block, done, _UNROLLED * columns.lanes)
                    _advance(sums, lefts, Span(slot, _UNROLLED), values, vectors, self.size)
                for slot in lang.loop(whole, present):
                    _advance(sums, lefts, Span(slot, 1), values, vectors, self.size)
            for row, totals in enumerate(sums):
                for vector, total in zip(vectors, totals, strict=True):
                    self.sums[top + row, vector] = total.value

    def _fetch(self, half: int, block: Index, done: Index, count: int) -> None:
        """As many elements as are about to be read."""
        if self.ahead:
            for offset in range(0, count, ALIGNMENT // self.cache.dtype.itemsize):
                self.ahead[half].prefetch(block, done + offset)


def _widest(height: int) -> int:
    """Beside its sums, a tile holds a step's factors or its vectors, whichever are fewer, and one of the others."""
    target, vectors = lang.target(), _MOST_VECTORS
    while height * vectors + min(height, vectors) + 1 > target.registers:
        vectors //= 2
    return vectors * target.lanes


def _vectors(columns: Span) -> list[Span]:
    lanes = lang.target().lanes
    return [Span(first, min(lanes, columns.lanes - first)) + columns.start for first in range(0, columns.lanes, lanes)]


def _advance(
    sums: Sums, lefts: Sequence[Buffer], steps: Span, right: Buffer, vectors: Sequence[Span], stride: int
) -> None:
    """For each step, add a factor from each of `lefts` times vectors from a row of `right`, which is flat."""
    for step in (lang.index(steps.start) + number for number in range(steps.lanes)):
        keep_order()
        if len(lefts) < len(vectors):
            factors = [left[step] for left in lefts]
            for column, vector in enumerate(vectors):
                wide = right[vector + step * stride].astype(FLOAT32)
                for factor, totals in zip(factors, sums, strict=True):
                    totals[column].value = lang.fma(factor, wide, totals[column].value)
        else:
            wides = [right[vector + step * stride].astype(FLOAT32) for vector in vectors]
            for left, totals in zip(lefts, sums, strict=True):
                factor = left[step]
                for wide, total in zip(wides, totals, strict=True):
                    total.value = lang.fma(factor, wide, total.value)
