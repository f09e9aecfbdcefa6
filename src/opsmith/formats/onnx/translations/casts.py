"""Changes of element type, with ONNX's rules for the floats of 8 bits."""

import numpy as np

from opsmith.formats.meanings.building import cast
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import choice
from opsmith.ir.graph import Value
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, FLOAT64, DType, float_limits
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Abs, Maximum, Minimum
from opsmith.ops.bits import BitCast, RightShift
from opsmith.ops.logic import Equal, Where

_FRACTION = 52  # bits of a float64
_CARRIES = {"up": 2**_FRACTION - 1, "nearest": 2 ** (_FRACTION - 1), "down": 0}


@translates("onnx", "Cast", "CastLike")
def cast_(node: SourceNode) -> Value:
    x = node.input(0)
    dtype = names.dtype(node.attribute("to")) if node.kind == "Cast" else node.input(1).dtype
    saturate, rounding = node.attribute("saturate", 1), choice(node, "round_mode", _CARRIES)
    if dtype == x.dtype:
        return x
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x, saturate, rounding)
    return saturated(x, dtype) if saturate and dtype.name.startswith("float8") else cast(x, dtype)


@translates("onnx", "BitCast")
def bit_cast(node: SourceNode) -> Value:
    return BitCast(dtype=names.dtype(node.attribute("to")).name)(node.input(0))


def saturated(x: Value, dtype: DType) -> Value:
    """`x` as a narrow float, with the largest number for whatever lies beyond that."""
    largest = float(float_limits(dtype).max)
    return cast(Clip(low=-largest, high=largest)(x if x.dtype == FLOAT64 else cast(x, FLOAT32)), dtype)


def _power_of_two(x: Value, saturate: bool, rounding: str) -> Value:
    """The type holds only an exponent: 2 ** -127 as 0, up to 2 ** 127 as 254, and then NaN."""
    size = Abs()(cast(x, FLOAT64))
    within = Minimum()(Maximum()(size, 2.0**-127), 2.0**127)
    exponent = RightShift()(BitCast(dtype="uint64")(within) + _CARRIES[rounding], _FRACTION) - (1023 - 127)
    code = Where()(Equal()(within, within if saturate else size), exponent, 255)
    return BitCast(dtype="float8_e8m0fnu")(cast(code, np.dtype(np.uint8)))
