"""Attention, a block of keys at a time, so that no task holds more than a block of scores.

Each query keeps its largest score so far, the sum of its weights, and the weighted sum of the values; a larger score
scales the sums down. The rows of a shared head are the queries of all the heads that read it.

With many rows, each has a lane: the softmax never crosses lanes, and keys and values are the broadcast operand of
the product tile. With few rows, as in decoding, lanes run along a head, and keys and values are read where they lie.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.kernels.tile import Tile, tallest
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.types import FLOAT32, INT32
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.ops.attention import Attention, sharing
from opsmith.passes.merging import through
from opsmith.passes.scores import FusedAttention

_KEYS = 96  # in a block, about
_BLOCK_SCORES = 3072  # with more, a block's scores, queries and sums would outgrow the first-level cache
_ROW_COSTS = {2: 1.0, 3: 0.89, 4: 0.86}  # by the vectors in a task, where there are registers for them
_FEW_ROWS = 4  # share a task, and so a block of keys while it is in the cache
LOWEST = float(np.finfo(np.float32).min)  # the first peak: -inf would make NaN of a block that is all masked
_POWER_OF_TWO = (1.0, 0.693146974, 0.240222412, 0.0555073458, 0.00967156617, 0.00132646592)  # from -0.5 to 0.5
_ROUNDER = 1.5 * 2**23 + 127  # adding this leaves the nearest integer in the low bits, biased as an exponent


@tuned("cpu", Attention, applies=lambda op, q, *_: q.dtype == FLOAT32)
def attention(op: Attention, y: Buffer, *inputs: Buffer) -> None:
    _attend(FusedAttention.like(op, has_mask=len(inputs) > 3), y, *inputs)


@tuned("cpu", FusedAttention)
def fusedattention(op: FusedAttention, y: Buffer, *inputs: Buffer) -> None:
    _attend(op, y.permuted([*range(y.rank - 3), y.rank - 2, y.rank - 3, y.rank - 1]), *inputs)


def _attend(op: FusedAttention, y: Buffer, q: Buffer, k: Buffer, v: Buffer, *operands: Buffer) -> None:
    *batch, heads, queries, _ = q.shape
    group = sharing(heads, k.shape[-3])
    operands = tuple(operand.broadcast((*batch, heads, queries, k.shape[-2])) for operand in operands)
    rows, width = group * queries, _width(group * queries)
    # Free sizes get both grids, and the one that does not suit them has no tasks.
    many = dims.minimum(rows // (lang.target().lanes // 2 + 1), 1)
    ways = (_many_rows, width, many, _gathered(k, v, many, tallest(width))), (_few_rows, _FEW_ROWS, 1 - many, (k, v))
    for method, length, used, pair in ways:
        for *place, shared, block in lang.grid(*batch, k.shape[-3], used * dims.ceil_divide(rows, length)):
            result, own, *given = (x.at(*place).sliced(0, shared * group, group) for x in (y, q, *operands))
            keys, values = (x.at(*place, shared) for x in pair)
            count = (rows - block * length).min(length)
            method(_Task(op, result, own, keys, values, given, block * length, count, k.shape[-2]), length)


def _width(rows: Dim) -> int:
    """The rows in a task. More of them share each key and value that is fetched, but may be left empty."""
    target = lang.target()
    if target.registers < 32 or target.lane_multiply or target.microcontroller:
        return 2 * target.lanes
    if not isinstance(rows, int):
        return 3 * target.lanes
    return target.lanes * min(_ROW_COSTS, key=lambda n: -(-rows // (n * target.lanes)) * n * _ROW_COSTS[n])


def _gathered(k: Buffer, v: Buffer, used: Dim, spare: int) -> tuple[Buffer, Buffer]:
    """Each head in one piece, with `spare` rows after it for the last tile to run into.

    Between the rows of a head lie all the other heads, so where they are they would crowd a few sets of the cache.
    """
    *outer, keys, _ = k.shape
    copies = [lang.scratch((*outer, used * (keys + spare), x.shape[-1])) for x in (k, v)]
    for *place, block, shared in lang.grid(*outer[:-1], used * dims.ceil_divide(keys, _KEYS), outer[-1]):
        for key in lang.loop(block * _KEYS, (block * _KEYS + _KEYS).min(keys)):
            for x, copy in zip((k, v), copies, strict=True):
                for span in lang.spans(x.shape[-1], 4 * lang.target().lanes):
                    copy[*place, shared, key, span] = x[*place, shared, key, span]
    return copies[0], copies[1]


@dataclass(frozen=True)
class _Task:
    """`count` rows of one shared head, from row `first` on."""

    op: FusedAttention
    y: Buffer  # (heads, queries, size), like q
    q: Buffer
    k: Buffer  # (keys, size), like v
    v: Buffer
    operands: Sequence[Buffer]  # (heads, queries, keys)
    first: Index
    count: Index
    key_count: Dim

    def place(self, row: Index | int) -> tuple[Index, Index]:
        """The head and the query of a row. Rows past the last repeat it."""
        query, head = lang.unravel(self.first + (self.count - 1).min(row), self.q.shape[1::-1])
        return head, query

    def scale(self) -> Traced | float:
        size = lang.index(self.q.shape[-1]).max(1).astype(FLOAT32)
        return 1 / lang.sqrt(size) if self.op.scale is None else self.op.scale

    def keys(self) -> tuple[Index, Index]:
        """The range of keys that any of the rows sees."""
        op, start, stop = self.op, lang.index(0), lang.index(self.key_count)
        if op.before is not None:
            start = start.max(self.place(0)[1] + op.offset - op.before)
        if op.ahead is not None:
            stop = stop.min(self.place(self.count)[1] + op.offset + op.ahead + 1)
        return start, stop

    def scorer(self, rows: Sequence[Index | int]) -> Callable[[Traced, Index], Traced]:
        """Gives the function from a key's products with these rows, one to a lane, to its scores."""
        op, places = self.op, [self.place(row) for row in rows]

        def elements(operand: Buffer, key: Index | int) -> Traced:
            is_uniform = operand.stride(0) == operand.stride(1) == 0
            return lang.pack([operand[*place, key] for place in (places[:1] if is_uniform else places)])

        fixed = [elements(x, 0) if x.stride(2) == 0 else None for x in self.operands]
        lead = places[0][1]
        later = lang.pack([(query - lead).astype(INT32) for _, query in places])

        def beyond(key: Index, distance: Dim) -> Traced:
            """How far a key lies past the one at `distance` from the first row's, clamped to fit a narrow lane."""
            return (key - lead - op.offset - distance).max(-1).min(len(rows)).astype(INT32)

        def score(product: Traced, key: Index) -> Traced:
            capped = op.softcap * lang.tanh(product * (1 / op.softcap)) if op.softcap else product
            given = [
                elements(x, key) if known is None else known for x, known in zip(self.operands, fixed, strict=True)
            ]
            result = through(op.steps, [capped, *given], lambda step, values: step.formula(*values))[-1]
            if op.ahead is not None:
                result = lang.where(beyond(key, op.ahead) > later, -math.inf, result)
            if op.before is not None:
                result = lang.where(beyond(key, -op.before) < later, -math.inf, result)
            return result

        return score

    def normalised(self, sums: Traced, total: Traced) -> Traced:
        gives_zeros = (lang.index(self.key_count) == 0) | (self.op.masked_rows == "zeros" or self.op.guarded)
        result = sums * lang.where((total == 0) & gives_zeros, 0.0, 1 / total)
        return lang.where(total != total, 0.0, result) if self.op.guarded else result


def _many_rows(task: _Task, width: int) -> None:
    size, value_size, everyone = task.q.shape[-1], task.v.shape[-1], Span(0, width)
    height, lanes = tallest(width), lang.target().lanes
    length = min(_KEYS, _BLOCK_SCORES // width) // height * height
    queries, sums = (lang.scratch((depth, width), private=True) for depth in (size, value_size))
    scores, values = lang.local((length + 1, width)), task.v.permuted((1, 0))

    for top in lang.loop(0, width, lanes):
        for span in lang.spans(size):
            rows = [task.q[*task.place(top + row), span] * task.scale() for row in range(lanes)]
            for number, column in enumerate(_transposed(rows)):
                queries[lang.index(span.start) + number, Span(top, lanes)] = column
    for position in lang.loop(value_size):
        sums[position, everyone] = 0.0
    peak, total = (lang.var(lang.constant(start, lanes=width)) for start in (LOWEST, 0.0))
    first, last = task.keys()
    for start in lang.loop(first, last, length):
        count, earlier = (last - start).min(length), peak.value
        for top in lang.loop(0, count, height):
            tile = Tile(Span(start + top, height), everyone, width, None)
            tile.accumulate(lambda key: task.k.at(key), queries, lambda _: None)
            tile.save(scores, top)
        score = task.scorer(range(width))
        for key in lang.loop(count):
            scores[key, everyone] = found = score(scores[key, everyone], start + key)
            peak.value = larger(peak.value, found)
        highest = peak.value
        decay, subtotal = weight_of(earlier, highest), lang.var(lang.constant(0.0, lanes=width))
        scores[count, everyone] = -math.inf
        for key in lang.loop(0, count, 2):  # two at once, since each step of a weight waits for the one before
            flat, pair = scores.grouped(2), Span(key * width, 2 * width)
            flat[pair] = weights = weight_of(flat[pair], highest.take([*range(width)] * 2))
            subtotal.value += operator.add(*_halves(weights))
        total.value = lang.fma(total.value, decay, subtotal.value)
        for part in lang.spans(value_size, height):
            tile = Tile(part, everyone, width, None)
            block = values.sliced(1, start, length)
            lefts = [block.at(lang.index(part.start) + row) for row in range(part.lanes)]
            for key in lang.loop(0, count - 1, 2):
                tile.advance(lefts, scores, Span(key, 2))
            with lang.when(count % 2 == 1):
                tile.advance(lefts, scores, Span(count - 1, 1))
            for (position, vector), added in tile.places(part.start):
                factor = decay.take([lang.index(vector.start).constant + lane for lane in range(lanes)])
                sums[position, vector] = lang.fma(sums[position, vector], factor, added.value)

    divisor = total.value
    for position in lang.loop(value_size):
        sums[position, everyone] = task.normalised(sums[position, everyone], divisor)
    for top in lang.loop(0, task.count, lanes):
        for span in lang.spans(value_size):
            columns = [sums[lang.index(span.start) + number, Span(top, lanes)] for number in range(span.lanes)]
            for row, result in enumerate(_transposed(columns)):
                task.y[*task.place(top + row), span] = result


def _few_rows(task: _Task, most: int) -> None:
    size, value_size, lanes = task.q.shape[-1], task.v.shape[-1], lang.target().lanes
    queries, sums = (lang.scratch((most, depth), private=True) for depth in (size, value_size))
    scores, peaks, totals = lang.local((_KEYS + lanes,)), lang.local((most,)), lang.local((most,))
    # Long vectors keep several sums in flight.
    along, across = (lanes * (min(-(-n // lanes), 8) if isinstance(n, int) and n else 1) for n in (size, value_size))

    for row in lang.loop(task.count):
        peaks[row], totals[row] = LOWEST, 0.0
        for span in lang.spans(size):
            queries[row, span] = task.q[*task.place(row), span] * task.scale()
        for span in lang.spans(value_size):
            sums[row, span] = 0.0
    first, last = task.keys()
    for start in lang.loop(first, last, _KEYS):
        count = (last - start).min(_KEYS)
        for row in lang.loop(task.count):
            peak, score = lang.var(peaks[row]), task.scorer([row])
            for key in lang.loop(count):
                product = lang.var(lang.constant(0.0, lanes=along))
                for span in lang.spans(size, along):
                    product.value += (queries[row, span] * task.k[start + key, span]).take(range(along))
                scores[key] = found = score(product.value.fold(operator.add), start + key)
                peak.value = larger(peak.value, found)
            scores[Span(count, lanes)] = -math.inf
            highest = peak.value
            decay, subtotal = weight_of(peaks[row], highest), lang.var(lang.constant(0.0, lanes=lanes))
            for key in lang.loop(0, count, lanes):
                scores[Span(key, lanes)] = weight = weight_of(scores[Span(key, lanes)], highest)
                subtotal.value += weight
            peaks[row], totals[row] = highest, lang.fma(totals[row], decay, subtotal.value.fold(operator.add))
            for span in lang.spans(value_size, across):
                added = lang.var(lang.constant(0.0, lanes=span.lanes))
                for key in lang.loop(count):
                    added.value = lang.fma(scores[key], task.v[start + key, span], added.value)
                sums[row, span] = lang.fma(sums[row, span], decay, added.value)

    for row in lang.loop(task.count):
        divisor = totals[row]
        for span in lang.spans(value_size):
            task.y[*task.place(row), span] = task.normalised(sums[row, span], divisor)


def _transposed(rows: Sequence[Traced]) -> list[Traced]:
    """The columns of a matrix that is at most a vector high and wide. Each round interleaves its two halves."""
    lanes = lang.target().lanes
    square = [rows[min(number, len(rows) - 1)].take(range(lanes)) for number in range(lanes)]
    order = [number // 2 + number % 2 * lanes for number in range(2 * lanes)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(square[: lanes // 2], square[lanes // 2 :], strict=True)
        square = [lang.join(pair).take(order[start:][:lanes]) for pair in pairs for start in (0, lanes)]
    return [column.take(range(len(rows))) for column in square[: rows[0].lanes]]


def _halves(x: Traced) -> tuple[Traced, Traced]:
    return x.take(range(x.lanes // 2)), x.take(range(x.lanes // 2, x.lanes))


def larger(peak: Traced, score: Traced) -> Traced:
    """One instruction, which ignores a score of NaN. That reaches the result through its weight."""
    return lang.where(score > peak, score, peak)


def weight_of(score: Traced, peak: Traced) -> Traced:
    """exp(score - peak). It cannot overflow, which makes it half the work of `lang.exp`; far down, it is exactly 0."""
    exponent = lang.maximum((score - peak) * math.log2(math.e), -127.0)
    shifted = exponent + _ROUNDER
    fraction = exponent - (shifted - _ROUNDER)
    power = lang.constant(_POWER_OF_TWO[-1])
    for coefficient in _POWER_OF_TWO[-2::-1]:
        power = lang.fma(power, fraction, coefficient)
    return power * (shifted.view(INT32) << 23).view(FLOAT32)
