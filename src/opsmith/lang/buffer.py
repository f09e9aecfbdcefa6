"""Tensors as a kernel sees them: addressed by index, whatever their strides."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import KernelError
from opsmith.ir.layout import Layout, memory_order
from opsmith.ir.types import BOOL, DType
from opsmith.lang import values
from opsmith.lang.control import check
from opsmith.lang.indices import Index, Position, Span, index, unravel
from opsmith.lang.program import Instruction
from opsmith.lang.tracer import current
from opsmith.lang.values import Number, Traced

Key: TypeAlias = "Position | Span | tuple[Position | Span, ...]"
Runs: TypeAlias = tuple[tuple[Dim, Dim], ...]  # one axis, as (size, stride) pairs from the outside in

OUT_OF_BOUNDS = "the kernel reached outside a buffer"
_WIDEST_SHUFFLED_STRIDE = 4  # up to here, one long load and a shuffle beat a load for each lane


class _Ring(tuple[tuple[Dim, Dim]]):
    """An axis that has room for only `period` positions. The later ones lie on those."""

    period: int


@dataclass(frozen=True, eq=False)
class Memory:
    """What a buffer lies in. It becomes a parameter on first use, so an operand that goes unread costs nothing."""

    locate: Callable[[], Instruction]
    reach: tuple[Dim, Dim]  # the lowest and highest offsets that belong to it
    constant: int | None = None  # the operand's position, if its contents are known when compiling
    writable: bool = True
    immediate: int | None = None  # what every element is, if that may be part of the code

    @functools.cached_property
    def start(self) -> Instruction:
        return self.locate()


@dataclass(frozen=True, eq=False)
class Epilogue:
    """Element-wise work done on each value as it is stored: `formula(value, *elements of operands)`."""

    formula: Callable[..., Traced]
    operands: tuple[Buffer, ...]
    cheap: bool  # short enough to repeat for every register of a tile
    dtype: DType  # of its result, and so of the memory; the buffer keeps the type that the kernel stores


@dataclass(frozen=True, eq=False)
class Buffer:
    """`x[i, j]` loads and `y[i, j] = v` stores. With a `Span` on one axis they move a vector."""

    dtype: DType
    axes: tuple[Runs, ...]
    memory: Memory
    offset: Position = 0
    valid: Traced | None = None  # where false, every element reads as zero
    epilogue: Epilogue | None = None

    @classmethod
    def over(cls, memory: Memory, dtype: DType, layout: Layout) -> Buffer:
        return cls(dtype, tuple((run,) for run in zip(layout.shape, layout.strides, strict=True)), memory)

    @functools.cached_property
    def shape(self) -> Shape:
        return tuple(dims.product(size for size, _ in runs) for runs in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def is_constant(self) -> bool:
        return self.memory.constant is not None

    @property
    def memory_dtype(self) -> DType:
        return self.epilogue.dtype if self.epilogue else self.dtype

    def stride(self, axis: int) -> Dim | None:
        """Elements between neighbours along `axis`; None where that varies."""
        runs = self.axes[axis]
        return runs[0][1] if len(runs) == 1 and not isinstance(runs, _Ring) else None

    def memory_order(self) -> list[int]:
        return memory_order(self.stride(axis) or 0 for axis in range(self.rank))

    def is_cheap_to_store(self, axis: int) -> bool:
        """Whether storing a vector along `axis` takes only a few instructions, epilogue included."""
        operands = self.epilogue.operands if self.epilogue else ()
        simple = all(buffer.stride(axis) in (0, 1) for buffer in (self, *operands))
        return simple and (self.epilogue is None or self.epilogue.cheap)

    def grouped(self, *counts: int) -> Buffer:
        """Merge each run of `counts` axes into one axis. A count of 0 adds an axis of size 1."""
        if sum(counts) != self.rank or min(counts, default=0) < 0:
            raise KernelError(f"groups of {list(counts)} axes do not cover a buffer of shape {dims.show(self.shape)}")

        def merge(axes: Sequence[Runs]) -> Runs:
            assert not any(isinstance(axis, _Ring) for axis in axes)
            runs = [run for axis in axes for run in axis]
            return tuple(Layout(tuple(r[0] for r in runs), tuple(r[1] for r in runs)).runs()) or ((1, 0),)

        bounds = list(itertools.pairwise(itertools.accumulate(counts, initial=0)))
        return self._viewed(lambda b: dataclasses.replace(b, axes=tuple(merge(b.axes[i:j]) for i, j in bounds)))

    def permuted(self, order: Sequence[int]) -> Buffer:
        if sorted(order) != list(range(self.rank)):
            raise KernelError(f"{list(order)} is not an order of {self.rank} axes")
        return self._viewed(lambda b: dataclasses.replace(b, axes=tuple(b.axes[axis] for axis in order)))

    def broadcast(self, shape: Shape) -> Buffer:
        # Free sizes that look different are equal when it runs: the node's conditions see to that.
        fixed = [(a, b) for a, b in zip(self.shape[::-1], shape[::-1], strict=False) if type(a) is type(b) is int]
        if self.rank > len(shape) or any(own not in (1, size) for own, size in fixed):
            raise KernelError(f"a buffer of shape {dims.show(self.shape)} does not broadcast to {dims.show(shape)}")
        axes = (((1, 0),),) * (len(shape) - self.rank) + self.axes
        stretched = (((size, 0),) if runs == ((1, 0),) else runs for size, runs in zip(shape, axes, strict=True))
        return dataclasses.replace(self, axes=tuple(stretched))

    def sliced(self, axis: int, start: Position, size: Dim) -> Buffer:
        def view(buffer: Buffer) -> Buffer:
            stride = buffer.stride(axis)
            if stride is None:
                raise KernelError("slice a buffer before grouping its axes")
            axes = list(buffer.axes)
            axes[axis] = ((size, 0 if size == 1 else stride),)
            return dataclasses.replace(buffer, axes=tuple(axes), offset=index(start) * stride + buffer.offset)

        return self._viewed(view)

    def at(self, *leading: Position, valid: Traced | None = None) -> Buffer:
        """What lies at a position on the first axes. Where `valid` is false the position is unused, and it is zeros."""
        if len(leading) > self.rank:
            raise KernelError(f"a buffer of shape {dims.show(self.shape)} has no position {len(leading)} axes deep")
        if valid is None:
            _refuse_negative(leading)
        else:
            valid = Traced(values.fitted(valid, BOOL, 1))
        if current().checked and len(current().scopes) > 1:
            for position, size in zip(leading, self.shape, strict=False):
                _check_range(index(position), 1, size, valid)
        if self.valid is not None:
            valid = self.valid if valid is None else valid & self.valid
        return self._viewed(
            lambda b: dataclasses.replace(b, axes=b.axes[len(leading) :], offset=b._offset(leading), valid=valid)
        )

    def __iter__(self) -> NoReturn:
        # Without this, Python would go on indexing for ever.
        raise KernelError("a buffer cannot be iterated; index it inside a `lang.loop`")

    def __getitem__(self, key: Key) -> Traced:
        if self.epilogue:
            raise KernelError("an operator that `takes_epilogue` cannot read its output")
        starts, axis, lanes = self._parse(key)
        if self.memory.immediate is not None and self.valid is None:
            return values.constant(self.memory.immediate, self.dtype, lanes)
        stride = 0 if lanes == 1 else self.stride(axis)
        if isinstance(stride, int) and 0 <= stride <= _WIDEST_SHUFFLED_STRIDE:
            length = (lanes - 1) * stride + 1
            memory, offset = self._address(starts, length)
            whole = Traced(current().effect("load", self.dtype, length, (memory,), offset))
            return whole.take([lane * stride for lane in range(lanes)])
        return values.pack([self[_moved(starts, axis, lane)] for lane in range(lanes)])

    def __setitem__(self, key: Key, value: Number) -> None:
        self._store(key, value, {})

    def storing(self, columns: Span) -> Callable[[Sequence[Position], Traced], None]:
        """`store(position, v)` is `self[*position, columns] = v`, but loads what all positions share only once."""
        operands = enumerate(self.epilogue.operands if self.epilogue else ())
        shared = {
            number: operand[*[0] * (self.rank - 1), columns]
            for number, operand in operands
            if all(operand.stride(axis) == 0 for axis in range(self.rank - 1))
        }
        return lambda position, value: self._store((*position, columns), value, shared)

    def _store(self, key: Key, value: Number, loaded: Mapping[int, Traced]) -> None:
        if self.valid is not None or not self.memory.writable:
            raise KernelError("this buffer can only be read")
        starts, axis, lanes = self._parse(key)
        if self.epilogue:
            value = Traced(values.fitted(value, self.dtype, lanes))
            operands = (loaded[n] if n in loaded else operand[key] for n, operand in enumerate(self.epilogue.operands))
            value = self.epilogue.formula(value, *operands)
        stored = values.fitted(value, self.memory_dtype, lanes)
        if lanes == 1 or self.stride(axis) == 1:
            pieces = [(starts, stored)]
        else:
            pieces = [(_moved(starts, axis, lane), Traced(stored).lane(lane).instruction) for lane in range(lanes)]
        for position, piece in pieces:
            memory, offset = self._address(position, piece.lanes)
            current().effect("store", stored.dtype, piece.lanes, (memory, piece), offset)

    def prefetch(self, *position: Position) -> None:
        """Start bringing an element into the second-level cache. The position may lie outside the buffer."""
        offset = self._offset(position)
        current().effect("prefetch", self.dtype, 1, (_advanced(self.memory.start, offset),), offset.constant)

    def _viewed(self, view: Callable[[Buffer], Buffer]) -> Buffer:
        if not self.epilogue:
            return view(self)
        epilogue = dataclasses.replace(self.epilogue, operands=tuple(map(view, self.epilogue.operands)))
        return dataclasses.replace(view(self), epilogue=epilogue)

    def _parse(self, key: Key) -> tuple[tuple[Index, ...], int, int]:
        """Where the access starts, the axis that it runs along, and its lanes."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != self.rank:
            raise KernelError(f"a buffer of shape {dims.show(self.shape)} takes {self.rank} indices, not {len(parts)}")
        _refuse_negative(parts)
        spans = [(axis, part.lanes) for axis, part in enumerate(parts) if isinstance(part, Span)]
        if len(spans) > 1:
            raise KernelError("a vector runs along one axis, but several indices are spans")
        starts = tuple(index(part.start if isinstance(part, Span) else part) for part in parts)
        axis, lanes = spans[0] if spans else (0, 1)
        if current().checked:
            for number, (start, size) in enumerate(zip(starts, self.shape, strict=True)):
                _check_range(start, lanes if number == axis else 1, size)
        return starts, axis, lanes

    def _offset(self, position: Sequence[Position]) -> Index:
        offset = index(self.offset)
        for place, runs in zip(position, self.axes, strict=False):
            place = index(place) % runs.period if isinstance(runs, _Ring) else place
            parts = (index(place),) if len(runs) == 1 else unravel(place, [size for size, _ in runs])
            for part, (_, stride) in zip(parts, runs, strict=True):
                offset += part * stride
        return offset

    def _address(self, position: Sequence[Position], length: int) -> tuple[Instruction, int]:
        offset, memory = self._offset(position), self.memory.start
        if current().checked:
            low, high = self.memory.reach
            _check_range(offset - low, length, high - low + 1, self.valid)
        if self.valid is not None:
            # Choose between the memory and zeros once, for the whole buffer; loads then need no test.
            origin = index(self.offset)
            memory = current().pure("address", self.dtype, 0, (memory, origin.value().instruction))
            arguments = (memory, self.valid.instruction)
            memory, offset = current().pure("or_zeros", self.dtype, 0, arguments, self._extent()), offset - origin
        return _advanced(memory, offset), offset.constant

    def _extent(self) -> int:
        runs = [run for axis in self.axes for run in axis]
        low, high = Layout(tuple(r[0] for r in runs), tuple(r[1] for r in runs)).reach()
        if low != 0 or not isinstance(high, int):
            raise KernelError("`valid=` needs what remains of the buffer to have a constant size and forward strides")
        return high + 1


def as_ring(buffer: Buffer, size: Dim) -> Buffer:
    """With `size` positions on its first axis, which wrap around the ones that it has."""
    ((period, stride),) = buffer.axes[0]
    ring = _Ring([(size, stride)])
    ring.period = dims.typical(period)
    return dataclasses.replace(buffer, axes=(ring, *buffer.axes[1:]))


def _advanced(memory: Instruction, offset: Index) -> Instruction:
    """`memory` moved by the terms of `offset`, one addition for each loop level."""
    for depth in sorted({term.scope.depth for term in offset.terms}):
        level = Index({term: factor for term, factor in offset.terms.items() if term.scope.depth == depth})
        memory = current().pure("address", memory.dtype, 0, (memory, level.value().instruction))
    return memory


def _moved(position: tuple[Index, ...], axis: int, distance: int) -> tuple[Index, ...]:
    return (*position[:axis], position[axis] + distance, *position[axis + 1 :])


def _refuse_negative(position: Sequence[Position | Span]) -> None:
    if any(isinstance(part, int) and part < 0 for part in position):
        raise KernelError("a buffer's indices do not count from the end; add the size of the axis")


def _check_range(start: Index, length: int, size: Dim, only_if: Traced | None = None) -> None:
    if not start.terms and isinstance(size, int) and 0 <= start.constant <= size - length:
        return
    inside = start.within(dims.maximum(size - length + 1, 0))
    check(inside if only_if is None else inside | ~only_if, OUT_OF_BOUNDS)
