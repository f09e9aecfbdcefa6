"""What integer forms are built from."""

import numpy as np
from numpy.typing import ArrayLike

from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import INT32
from opsmith.ops.quantized.node import Quantized
from opsmith.ops.requantize import Requantize, Rule, factors

SMALL = ("int8", "uint8", "int16")


def tflite_parameters(node: Quantized, *inputs: Value) -> list[Quantization]:
    """The quantization of each input and then of the output, if TFLite's arithmetic applies; else an empty list."""
    dtypes = {node.dtype, *(x.dtype.name for x in inputs)}
    applies = not node.scales_in_floats and node.is_per_tensor and len(dtypes) == 1 and node.dtype in SMALL
    return [q for q in (*node.inputs, node.output) if q] if applies else []


def centred(x: Value, quantization: Quantization) -> Value:
    """The steps from the zero point, as int32."""
    return x.astype(INT32) - quantization.zero_point if quantization.zero_point else x.astype(INT32)


def rescaled(x: Value, scale: float) -> Value:
    """int32 times a real number, rounded twice."""
    return Requantize(dtype="int32")(x, *factors(scale, "twice"))


def finishing(node: Quantized, rule: Rule = "twice") -> Requantize:
    """What takes wide integers, with a scale, to the output's."""
    assert node.output
    (low, high), dtype = node.bounds, np.dtype(node.dtype).name
    return Requantize(dtype=dtype, rounding=rule, zero_point=node.output.zero_point, low=low, high=high)  # type: ignore[arg-type]


def finished(node: Quantized, x: Value, scale: ArrayLike, rule: Rule = "twice") -> Value:
    return finishing(node, rule)(x, *factors(scale, rule))
