"""The operands of a product: their types, and the order in which the right one is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, Array, DType, working_type
from opsmith.lang import Buffer, Index, Span, Traced
from opsmith.lang.indices import Position


class Panels(NamedTuple):
    row: Callable[[Sequence[Index], Index, Position], Traced]  # for a position in the batch, a panel and a step
    start: Callable[[Index], Index]  # a panel's first column


def takes_floats(_: object, x: Value, *__: Value) -> bool:
    return x.dtype in (FLOAT32, np.float16)


def factor_type(result: DType) -> DType:
    """What the operands are multiplied as, in a product that gives `result`."""
    device = lang.target().device
    in_halves = result == np.float16 and device is not None and device.halves and device.half_arithmetic
    return result if in_halves else working_type(result)


def centred(value: Traced, zero: Traced | None, dtype: DType) -> Traced:
    return value.astype(dtype) if zero is None else value.astype(dtype) - zero.astype(dtype)


def padded_load(line: Buffer, span: Span) -> Traced:
    """`line[span]`, for one panel's span. Lanes past the end repeat the last element."""
    if line.stride(0) == 0:
        return line[0].spread(span.lanes)
    if line.shape[0] % span.lanes == 0:
        return line[span]
    return lang.pack([line[(lang.index(span.start) + lane).min(line.shape[0] - 1)] for lane in range(span.lanes)])


@dataclass(frozen=True)
class Matrices:
    """Right operands, of `shape` (*batch, depth, columns)."""

    source: Buffer
    shape: Shape
    matrix: Callable[[Sequence[Position]], Buffer]  # a view of `source` for a position in the batch
    arrange: Callable[[Array], Array]  # the contents of a constant `source`, in that shape

    def panels(self, width: int, interleaved: bool, in_place: bool) -> Panels:
        """Cut into panels of `width` columns. With `in_place`, a copy is made only if need be.

        In a copy the last panel is padded. In place it starts earlier, and overlaps the one before.
        Where neighbouring work-items read neighbouring panels at once, `interleaved` makes their loads coalesce.
        """
        *batch, depth, columns = self.shape
        count = dims.ceil_divide(columns, width)
        shape: Any = (*batch, depth, count, width) if interleaved else (*batch, count, depth, width)

        def own(position: Sequence[Index]) -> list[Position]:
            places = position[len(position) - len(batch) :]
            return [0 if size == 1 else place for size, place in zip(batch, places, strict=True)]

        def place(position: Sequence[Position], panel: Index, step: Position) -> lang.Place:
            return (*position, *((step, panel) if interleaved else (panel, step)), Span(0, width))

        def fill(original: Array, packed: Array) -> None:
            matrices, panels = self.arrange(original), packed if interleaved else packed.swapaxes(-2, -3)
            for number in range(panels.shape[-2]):
                part = matrices[..., number * width : (number + 1) * width]
                panels[..., number, : part.shape[-1]] = part

        def start_in_place(panel: Index) -> Index:
            return panel * width if columns % width == 0 else (panel * width).min(columns - width)

        def read_in_place(position: Sequence[Index], panel: Index, step: Position) -> Traced:
            return self.matrix(own(position))[step, Span(start_in_place(panel), width)]

        has_whole_panels = columns % width == 0 or (isinstance(columns, int) and columns > width)
        if self.source.is_constant and 0 not in shape:
            copy = lang.packed(self.source, shape, fill)
        elif in_place and has_whole_panels and self.matrix([0] * len(batch)).stride(1) == 1:
            return Panels(read_in_place, start_in_place)
        else:
            copy, length = lang.scratch(shape, self.source.dtype), 1 if lang.target().is_gpu else 64
            for *position, piece, panel in lang.grid(*batch, dims.ceil_divide(depth, length), count):
                for step in lang.loop(piece * length, (piece * length + length).min(depth)):
                    line = self.matrix(position).at(step)
                    copy[place(position, panel, step)] = padded_load(line, Span(panel * width, width))
        return Panels(lambda at, panel, step: copy[place(own(at), panel, step)], lambda panel: panel * width)
