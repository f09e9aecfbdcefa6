"""Average pooling and bilinear resizing on integers."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from opsmith import lang
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, FLOAT64, INT32, INT64, Array, TensorType
from opsmith.lang.indices import Position
from opsmith.ops.pool import AveragePool, Pool
from opsmith.ops.quantized import fixed
from opsmith.ops.quantized.node import Quantized, integer_form
from opsmith.ops.quantized.scaling import SMALL, tflite_parameters
from opsmith.ops.resize import Resize
from opsmith.ops.sliding import slide

_WINDOW = ("window", "strides", "dilations", "pads", "ceil_mode")


@integer_form(AveragePool)
def _average(op: AveragePool, node: Quantized, x: Value) -> Value | None:
    counts_pads = op.count_include_pad and any(pad != 0 for pad in itertools.chain(*op.pads))
    if len(set(tflite_parameters(node, x))) != 1 or counts_pads or np.prod(op.window, dtype=float) >= 2**16:
        return None
    return node.clamped(IntegerAveragePool(**{name: getattr(op, name) for name in _WINDOW})(x))


class IntegerAveragePool(Pool, register=False):
    """The mean of the cells that are not padding, with ties away from zero."""

    dtypes = SMALL

    def reference(self, x: Array) -> Array:
        mean = AveragePool(**{name: getattr(self, name) for name in _WINDOW}).reference(x.astype(FLOAT64))
        return np.nan_to_num(mean + np.copysign(0.5, mean))

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        axes = self.window_axes(x.shape, self.window)

        def add(total: lang.Traced, cell: lang.Traced) -> lang.Traced:
            return total + cell.astype(INT32)

        def average(total: lang.Traced, place: Sequence[Position], _: object) -> lang.Traced:
            count = lang.index(1)
            for axis, position in zip(axes, place, strict=True):
                first, end = axis.taps_within(position, 0, axis.size)
                count *= end - first
            if lang.target().microcontroller:
                cells = count.max(1).astype(INT32)
                half = lang.where(total < 0, -(cells >> 1), cells >> 1)
                return lang.quotient(total + half, cells).astype(y.dtype)
            # Doubles divide in vectors, which integers do not.
            mean = total.astype(FLOAT64) / count.max(1).astype(FLOAT64)
            return lang.where(mean < 0, mean - 0.5, mean + 0.5).astype(INT32).astype(y.dtype)

        slide(y, x, axes, lambda channels: lang.constant(0, INT32, channels.lanes), lambda *_: add, average)


@integer_form(Resize)
def _bilinear(op: Resize, node: Quantized, x: Value, *placing: Value) -> Value | None:
    is_plain = op.mode == "linear" and not (placing or op.scales or op.antialias)
    is_image = x.rank == 4 and op.shape[::3] == x.shape[::3]
    if x.rank == 4 and not is_image and op.shape[:2] == x.shape[:2]:  # so that rounding does not depend on the layout
        y = _bilinear(op.permuted((0, 3, 1, 2)), node, x.transpose(0, 2, 3, 1), *placing)
        return None if y is None else y.transpose(0, 3, 1, 2)
    if len(set(tflite_parameters(node, x))) != 1 or not (is_plain and is_image):
        return None
    if op.coordinates not in ("half_pixel", "align_corners", "asymmetric"):
        return None
    return node.clamped(IntegerBilinear(size=op.shape[1:3], coordinates=op.coordinates)(x))


class IntegerBilinear(Operator, register=False):
    """Resizes (batch, height, width, channels). TFLite weighs uint8 in float32, and signed types in 1024ths."""

    size: tuple[Dim, ...]
    coordinates: Literal["half_pixel", "align_corners", "asymmetric"]

    dtypes = SMALL
    takes_epilogue = True

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape((x.shape[0], *self.size, x.shape[3]))

    def reference(self, x: Array) -> Array:
        sizes: Any = zip(x.shape[1:3], self.size, strict=True)
        rows, columns = (self._taps(np, np.arange(new), np.int64(old), np.int64(new), x.dtype) for old, new in sizes)
        rows = [(row[:, None], weight[:, None, None]) for row, weight in rows]
        columns = [(column, weight[:, None]) for column, weight in columns]
        return self._blended(lambda row, column: x[:, row, column], rows, columns, x.dtype)

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        for batch, row in lang.grid(*y.shape[:2]):
            rows = self.traced_taps(y, x, 1, row)
            for column in lang.loop(y.shape[2]):
                columns = self.traced_taps(y, x, 2, column)
                for span in lang.spans(y.shape[3]):
                    cell = x.at(batch).permuted((2, 0, 1))
                    y[batch, row, column, span] = self._blended(
                        lambda *at, cell=cell, span=span: cell[span, *at], rows, columns, x.dtype
                    )

    def traced_taps(self, y: lang.Buffer, x: lang.Buffer, axis: int, position: lang.Index) -> list[tuple[Any, Any]]:
        old, new = (lang.index(buffer.shape[axis]).value() for buffer in (x, y))
        return [(lang.index(at), weight) for at, weight in self._taps(lang, position.value(), old, new, x.dtype)]

    def _taps(self, xp: Any, position: Any, old: Any, new: Any, dtype: Any) -> list[tuple[Any, Any]]:
        """The two cells that an output position lies between, each with its weight."""
        gaps = xp.minimum(new - 1, 1) if self.coordinates == "align_corners" else 0
        above, below, is_centred = old - gaps, xp.maximum(new - gaps, 1), self.coordinates == "half_pixel"
        if dtype == np.uint8:
            scale, position = above.astype(FLOAT32) / below.astype(FLOAT32), position.astype(FLOAT32)
            source = (position + 0.5) * scale - 0.5 if is_centred else position * scale
            first, second = (xp.clip(whole(source).astype(INT64), 0, old - 1) for whole in (xp.floor, xp.ceil))
            weight = source - first.astype(FLOAT32)
            return [(first, 1 - weight), (second, weight)]
        scale = (np.floor_divide if xp is np else lang.quotient)(1024 * above + (below >> 1), below)
        source = position * scale + ((scale >> 1) - 512 if is_centred else 0)
        first, second = (xp.clip((source + up) >> 10, 0, old - 1) for up in (0, 1023))
        weight = xp.clip(source - 1024 * first, 0, 1024).astype(INT32 if dtype.itemsize == 1 else INT64)
        return [(first, 1024 - weight), (second, weight)]

    def _blended(self, cell: Any, rows: list[Any], columns: list[Any], dtype: Any) -> Any:
        terms = [cell(row, column).astype(up.dtype) * up * side for column, side in columns for row, up in rows]
        return self.rounded_sum(terms, dtype)

    def rounded_sum(self, terms: list[Any], dtype: Any) -> Any:
        total = terms[0] + terms[1] + terms[2] + terms[3]
        if dtype == np.uint8:
            return (total + 0.5).astype(INT32).astype(dtype)
        return fixed.halved(total.astype(INT64), 20).astype(dtype)
