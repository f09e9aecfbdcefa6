"""Attention with a running softmax, so that no score is ever stored.

A work-item holds a query and its weighted sum of values in registers, and takes a vector of keys at a time. Its
neighbours have the next queries of that head, so they all load the same key at once. Where there are too few queries
to fill a GPU, as in decoding, the members of a group take the keys in turn and then merge their sums.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from opsmith import lang
from opsmith.backends.opencl.kernels.operands import takes_floats
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.types import FLOAT32, INT32
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.values import widened
from opsmith.ops.attention import Attention, sharing
from opsmith.passes.merging import through
from opsmith.passes.scores import FusedAttention

_LOWEST = float(np.finfo(np.float32).min)  # the first peak: -inf would make NaN of keys that are all masked
_LONGEST_HELD = 64  # elements of a query, and of a sum; a longer sum takes several passes over the keys
_FEW_QUERIES = 64  # for each compute unit


@tuned("opencl", Attention, applies=takes_floats, takes_halves=True)
def attention(op: Attention, y: Buffer, *inputs: Buffer) -> None:
    _attend(FusedAttention.like(op, has_mask=len(inputs) > 3), y, *inputs)


@tuned("opencl", FusedAttention)
def fusedattention(op: FusedAttention, y: Buffer, *inputs: Buffer) -> None:
    _attend(op, y.permuted([*range(y.rank - 3), y.rank - 2, y.rank - 3, y.rank - 1]), *inputs)


def _attend(op: FusedAttention, y: Buffer, q: Buffer, k: Buffer, v: Buffer, *operands: Buffer) -> None:
    operands = tuple(operand.broadcast((*q.shape[:-1], k.shape[-2])) for operand in operands)
    members = _members(q.shape[:-1], k.shape[-2])
    for *batch, head, position, member in _queries(q.shape[:-1], members):
        own, *given = (x.at(*batch, head, position) for x in (q, *operands))
        keys, values = (x.at(*batch, head // sharing(q.shape[-3], k.shape[-3])) for x in (k, v))
        query = _Query(op, position, own, keys, given, member, members)
        for span in lang.spans(v.shape[-1], _LONGEST_HELD if isinstance(v.shape[-1], int) else 16):
            result = query.attend(values, span)
            with lang.when(member == 0) if members > 1 else nullcontext():
                y[*batch, head, position, span] = result


def _members(queries: Shape, keys: Dim) -> int:
    device = lang.target().device
    if device is None or device.is_processor:
        return 1
    sizes = [size for size in (32, 16, 64) if size <= device.group_size and size <= dims.typical(keys)]
    are_few = dims.typical(dims.product(queries)) < _FEW_QUERIES * device.units
    return lang.choose("members", [*sizes, 1] if are_few else [1, *sizes])


def _queries(shape: Shape, members: int) -> Iterator[tuple[Index, ...]]:
    if members == 1 and lang.target().is_gpu:
        return ((*position, lang.index(0)) for position in lang.grid(*shape))
    return lang.groups(*shape, size=members)


@dataclass(frozen=True)
class _Query:
    op: FusedAttention
    position: Index
    q: Buffer  # (size,)
    k: Buffer  # (keys, size)
    operands: Sequence[Buffer]  # (keys,)
    member: Index
    members: int

    def attend(self, values: Buffer, span: Span) -> Traced:
        op, lanes, size = self.op, lang.target().lanes, self.q.shape[0]
        held = widened(self.q[Span(0, size)]) if isinstance(size, int) and 0 < size <= _LONGEST_HELD else None
        peak = lang.var(lang.constant(_LOWEST, FLOAT32))
        totals, sums = (lang.var(lang.constant(0.0, FLOAT32, n)) for n in (lanes, span.lanes))
        first, end = self._visible()
        for start in lang.loop(first + self.member * lanes, end, self.members * lanes):
            keys = [start, *((start + lane).min(end - 1) for lane in range(1, lanes))]
            scores = self._scores(lang.pack([self._product(held, key) for key in keys]), keys)
            scores = lang.where(
                Span(0, lanes).astype(INT32) < (end - start).min(lanes).astype(INT32), scores, -math.inf
            )
            highest = _larger(peak.value, scores.fold(_larger))
            decay, weights = lang.exp(peak.value - highest), lang.exp(scores - highest)
            peak.value, totals.value, sums.value = highest, lang.fma(totals.value, decay, weights), sums.value * decay
            for lane, key in enumerate(keys):
                with lang.when(start + lane < end) if lane else nullcontext():
                    sums.value = lang.fma(weights.lane(lane), values[key, span], sums.value)

        total, result = totals.value.fold(operator.add), sums.value
        if self.members > 1:
            decay = lang.exp(peak.value - lang.fold_group(peak.value, _larger))
            total, result = (lang.fold_group(part * decay, operator.add) for part in (total, result))
        gives_zeros = (lang.index(self.k.shape[0]) == 0) | (op.masked_rows == "zeros" or op.guarded)
        result *= lang.where((total == 0) & gives_zeros, 0.0, 1 / total)
        return lang.where(total != total, 0.0, result) if op.guarded else result

    def _visible(self) -> tuple[Index, Index]:
        op, first, end = self.op, lang.index(0), lang.index(self.k.shape[0])
        if op.before is not None:
            first = first.max(self.position + op.offset - op.before)
        if op.ahead is not None:
            end = end.min(self.position + op.offset + op.ahead + 1)
        return first, end

    def _product(self, held: Traced | None, key: Index) -> Traced:
        lanes, size = lang.target().lanes, self.q.shape[0]
        total = lang.var(lang.constant(0.0, FLOAT32, lanes))
        if held is None:
            pairs = ((self.q[span], self.k[key, span]) for span in lang.spans(size))
        else:
            parts = [range(n, min(n + lanes, held.lanes)) for n in range(0, held.lanes, lanes)]
            pairs = ((held.take(part), self.k[key, Span(part.start, len(part))]) for part in parts)
        for a, b in pairs:
            total.value = lang.fma(a.take(range(lanes)), b.take(range(lanes)), total.value)
        return total.value.fold(operator.add)

    def _scores(self, products: Traced, keys: Sequence[Index]) -> Traced:
        op = self.op
        scale = 1 / lang.sqrt(lang.index(self.q.shape[0]).max(1).astype(FLOAT32)) if op.scale is None else op.scale
        scores = op.softcap * lang.tanh(products * scale * (1 / op.softcap)) if op.softcap else products * scale
        given = [lang.pack([operand[key] for key in keys]) for operand in self.operands]
        result: Traced = through(op.steps, [scores, *given], lambda step, values: step.formula(*values))[-1]
        return result


def _larger(peak: Traced, score: Traced) -> Traced:
    """It may miss a score of NaN, which reaches the result through its weight."""
    return lang.where(score > peak, score, peak)
