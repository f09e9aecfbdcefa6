"""The rounding of quantization-aware training, and weights that are stored as integers."""

import numpy as np

from opsmith.formats.meanings import formulas
from opsmith.formats.meanings.building import cast
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.types import FLOAT32, Array


@translates("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(node: Source) -> Value:
    x, bits, is_narrow = node.input(0), node.setting("num_bits", int, 8), node.flag("narrow_range")
    if node.kind.endswith("Args"):
        low, high = (np.array(node.setting(*it), FLOAT32) for it in (("min", float, -6.0), ("max", float, 6.0)))
    else:
        low, high = _range(node, int(node.kind.endswith("PerChannel")))
    is_zero = (low == 0) & (high == 0)  # a range that training never set, or a channel of zeros
    y = formulas.fake_quantized(x, low, np.where(is_zero, FLOAT32.type(1), high), bits, is_narrow)
    return y * (~is_zero).astype(FLOAT32) if is_zero.any() else y


@translates("Dequantize")
def dequantize(node: Source) -> Value:
    x, mode, axis = node.input(0), node.setting("mode", str, "MIN_COMBINED"), node.setting("axis", int, -1)
    is_narrow, dtype = node.flag("narrow_range"), node.dtype("dtype", "float32")
    if x.dtype.kind not in "iu":
        raise Error(f"it takes integers, not {x.type}")
    low, high = _range(node, int(axis != -1))
    if axis != -1:
        low, high = (it.reshape(-1, *[1] * (x.rank - 1 - x.type.axis(axis))) for it in (low, high))
    lowest, highest = float(np.iinfo(x.dtype).min), float(np.iinfo(x.dtype).max)
    with np.errstate(all="ignore"):
        if mode == "SCALED":
            scale = np.maximum(low / (lowest + is_narrow), high / highest) if lowest else high / highest
            return cast(cast(x, FLOAT32) * scale, dtype)
        scale = (high - low) / (highest - lowest)
        if mode == "MIN_FIRST":  # the range is moved so that zero is a whole step
            low = np.where(scale == 0, low, np.sign(low) * np.floor(abs(low / scale) + 0.5) * scale)
        elif mode != "MIN_COMBINED":
            raise UnsupportedError(f"mode {mode}")
    return cast((cast(x, FLOAT32) - lowest) * scale + low, dtype)


def _range(node: Source, rank: int) -> tuple[Array, Array]:
    low, high = node.ranked(1, rank), node.ranked(2, rank)
    if low.data is None or high.data is None:
        raise UnsupportedError("a range that is not constant")
    if low.type != high.type or low.dtype != FLOAT32 or low.data.size > 1 << 20:
        raise Error(f"the ends of its range must be float32 of one shape, not {low.type} and {high.type}")
    return low.data, high.data
