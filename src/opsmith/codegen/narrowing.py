"""Moves a kernel's index arithmetic to 32 bits, for processors on which 64 cost several instructions and two registers.

An index is an int64 like any other, and may come from data, so nothing is assumed of it. Each scalar int64 gets a twin
that holds its low 32 bits, and a range. An address needs only the twin, since pointers wrap too. A comparison, a
division or a loop uses twins where the ranges prove that they hold the whole values. LLVM drops what is then unused.
"""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.ir.types import BOOL, INT32, INT64, DType
from opsmith.lang.program import Instruction, Kernel, Stage

Range = tuple[int, int]  # the lowest and highest value, with the bits read as signed

_ANY: Range = (-(2**63), 2**63 - 1)
_UINT32, _UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_BITWISE = ("and", "or", "xor")
_COMPARISONS = ("lt", "le", "eq", "ne")


def narrowed(kernel: Kernel) -> Kernel:
    return dataclasses.replace(kernel, stages=[_Narrowing(stage).result() for stage in kernel.stages])


def _fits(range: Range) -> bool:
    return range[0] >= -(2**31) and range[1] < 2**31


def _is_wide(it: Instruction) -> bool:
    return it.lanes == 1 and it.dtype in (INT64, _UINT64) and it.op not in ("variable", "store", "write", "prefetch")


class _Narrowing:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.whole: dict[Instruction, Instruction] = {}
        self.low: dict[Instruction, Instruction] = {}
        self.ranges: dict[Instruction, Range] = {}
        self.body: list[Instruction] = []

    def result(self) -> Stage:
        return dataclasses.replace(self.stage, body=self._block(self.stage.body))

    def _block(self, body: Sequence[Instruction], *first: Instruction) -> list[Instruction]:
        outer, self.body = self.body, list(first)
        for instruction in body:
            self._rewrite(instruction)
        block, self.body = self.body, outer
        return block

    def _make(self, like: Instruction, op: str, dtype: DType, *args: Instruction, detail: Any = None) -> Instruction:
        self.body.append(dataclasses.replace(like, op=op, dtype=dtype, args=args, detail=detail))
        return self.body[-1]

    def _copy(self, it: Instruction, *args: Instruction) -> Instruction:
        return self._make(it, it.op, it.dtype, *(args or (self.whole[a] for a in it.args)), detail=it.detail)

    def _all_fit(self, *values: Instruction) -> bool:
        return all(_fits(self.ranges.get(value, _ANY)) for value in values)

    def _rewrite(self, it: Instruction) -> None:
        for argument in it.args:
            if argument not in self.whole:
                self._block([argument])  # shared by the stages: it belongs to no body, and is printed on first use
        if it.op == "loop":
            self._loop(it)
        elif _is_wide(it):
            self._integer(it)
        else:
            self.whole[it] = self._consumer(it)

    def _consumer(self, it: Instruction) -> Instruction:
        """An instruction that is no scalar int64 itself, but may read some."""
        args = it.args
        if it.op == "address":
            return self._copy(it, self.whole[args[0]], self.low[args[1]])
        if it.op in _COMPARISONS and self._all_fit(*args):
            # Extending the sign keeps the unsigned order too.
            lows = (self.low[a] if a.dtype == INT64 else self._make(a, "bitcast", _UINT32, self.low[a]) for a in args)
            return self._copy(it, *lows)
        if it.op == "convert" and args[0].dtype == INT64 and self._all_fit(*args):
            return self.low[args[0]] if it.dtype == INT32 else self._copy(it, self.low[args[0]])
        if it.op == "convert" and args[0].op == "constant" and it.dtype == INT32 and np.can_cast(args[0].dtype, INT32):
            # Converted outside the loops, a zero point would take a register and not be an immediate.
            return self._make(it, "constant", INT32, detail=int(args[0].detail))
        copy = self._copy(it)
        if it.body is not None:
            copy.body = self._block(it.body)
        return copy

    def _loop(self, it: Instruction) -> None:
        start, stop = it.args
        first, last = self.ranges[start][0], self.ranges[stop][1]
        self.ranges[it] = (first, max(first, last - 1))
        if self._all_fit(start, stop) and last + it.detail < 2**31:
            loop = self.low[it] = self._make(it, "loop", INT32, self.low[start], self.low[stop], detail=it.detail)
            other = self.whole[it] = dataclasses.replace(it, op="convert", args=(loop,), detail=None, body=None)
        else:
            loop = self.whole[it] = self._copy(it)
            other = self.low[it] = dataclasses.replace(it, op="convert", dtype=INT32, args=(loop,), body=None)
        loop.body = self._block(it.body or (), other)

    def _integer(self, it: Instruction) -> None:
        low, high = self._range(it)
        self.ranges[it] = (low, high) if _ANY[0] <= low <= high <= _ANY[1] else _ANY
        if low == high and self._all_fit(it):
            self.low[it] = self._make(it, "constant", INT32, detail=low)
            self.whole[it] = self._make(it, "constant", it.dtype, detail=low % 2**64 if it.dtype == _UINT64 else low)
            return
        twin = self._twin(it)
        # A value that is extended from fewer bits stays so: LLVM looks for that in a long multiplication.
        is_twin_enough = twin and self._all_fit(it) and it.op != "convert"
        self.whole[it] = self._make(it, "convert", it.dtype, twin) if twin and is_twin_enough else self._copy(it)
        self.low[it] = twin or self._make(it, "convert", INT32, self.whole[it])

    def _twin(self, it: Instruction) -> Instruction | None:
        """Its low 32 bits, if they can be had without the high ones."""
        op, args = it.op, it.args
        if op in _ARITHMETIC or op in _BITWISE:
            return self._make(it, op, INT32, *(self.low[a] for a in args))
        if op == "select":
            return self._make(it, op, INT32, self.whole[args[0]], self.low[args[1]], self.low[args[2]])
        if op in ("convert", "bitcast") and _is_wide(args[0]):
            return self.low[args[0]]
        if op == "convert" and args[0].dtype.kind in "iub":
            return self.whole[args[0]] if args[0].dtype == INT32 else self._make(it, op, INT32, self.whole[args[0]])
        if it.dtype != INT64 or not args or not self._all_fit(*args):
            return None
        if op == "shr" and (count := self._count(args[1])) is not None:
            return self._make(
                it, op, INT32, self.low[args[0]], self._make(it, "constant", INT32, detail=min(count, 31))
            )
        if op in ("div", "rem", "udiv") and self._is_plain_division(it):
            return self._make(it, op, INT32, *(self.low[a] for a in args))
        return None

    def _count(self, shift: Instruction) -> int | None:
        low, high = self.ranges[shift]
        return low if 0 <= low == high < 64 else None

    def _is_plain_division(self, it: Instruction) -> bool:
        dividend, divisor = (self.ranges[a][0] for a in it.args)
        return divisor >= 0 and (dividend >= 0 or it.op != "udiv")

    def _range(self, it: Instruction) -> Range:
        op, args = it.op, it.args
        if op == "constant":
            return ((int(it.detail) + 2**63) % 2**64 - 2**63,) * 2
        if op == "task" and isinstance(self.stage.tasks, int):
            return 0, self.stage.tasks - 1
        if op in ("task", "worker", "parameter"):  # these arrive in 32-bit words
            return -(2**31) if op == "parameter" else 0, 2**31 - 1
        if op in ("convert", "bitcast"):
            source = args[0].dtype
            if _is_wide(args[0]) or source.kind not in "iub" or op == "bitcast":
                return self.ranges.get(args[0], _ANY)
            return (0, 1) if source == BOOL else (int(np.iinfo(source).min), int(np.iinfo(source).max))
        if op == "select":
            return self._range_of_choice(*args)
        if len(args) != 2 or not all(map(_is_wide, args)):
            return _ANY
        a, b = self.ranges[args[0]], self.ranges[args[1]]
        if op in _ARITHMETIC:
            corners = [_ARITHMETIC[op](x, y) for x in a for y in b]
            return min(corners), max(corners)
        if op in _BITWISE:
            return self._range_of_bits(it, a, b)
        if it.dtype != INT64:
            return _ANY
        if op == "shr" and (count := self._count(args[1])) is not None:
            return a[0] >> count, a[1] >> count
        if op in ("div", "rem", "udiv") and self._is_plain_division(it):
            return min(a[0], 0), max(a[1], 0) // (1 if op == "rem" else max(b[0], 1))
        return _ANY

    def _range_of_choice(self, condition: Instruction, first: Instruction, second: Instruction) -> Range:
        a, b = self.ranges[first], self.ranges[second]
        if condition.op == "lt" and first.dtype == INT64:
            if condition.args == (first, second):
                return min(a[0], b[0]), min(a[1], b[1])
            if condition.args == (second, first):
                return max(a[0], b[0]), max(a[1], b[1])
        return min(a[0], b[0]), max(a[1], b[1])

    def _range_of_bits(self, it: Instruction, a: Range, b: Range) -> Range:
        x, sign = it.args
        is_sign = sign.op == "shr" and sign.args[0] is x and x.dtype == INT64 and self._count(sign.args[1]) == 63
        if it.op == "xor" and is_sign:  # how an index's floor division begins
            return 0, max(a[1], ~a[0])
        if it.op == "and" and max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        limit = 1 << max(max(n, ~n) for n in (*a, *b)).bit_length()
        return 0 if min(a[0], b[0]) >= 0 else -limit, limit - 1
