"""Operators that make a tensor from attributes and sizes."""

import math

import numpy as np

from opsmith.formats import shapes
from opsmith.formats.building import cast, required, scalar, widened
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL, INT64, common_dtype, is_float
from opsmith.ops.arithmetic import Maximum, Minimum, Sign
from opsmith.ops.functions import Ceil
from opsmith.ops.logic import Where
from opsmith.ops.sizes import Arange, Sizes, scalar_size
from opsmith.ops.views import Expand

_CONSTANT_DTYPES = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@translates("onnx", "Constant")
def constant_(node: SourceNode) -> Value:
    if len(node.attributes) != 1:
        raise Error(f"it must have one attribute, but has {len(node.attributes)}")
    (name,) = node.attributes
    if name not in _CONSTANT_DTYPES:
        raise UnsupportedError(f"attribute {name!r}")
    return constant(np.asarray(node.attribute(name), _CONSTANT_DTYPES[name]))


@translates("onnx", "ConstantOfShape")
def constant_of_shape(node: SourceNode) -> Results:
    fill = scalar(constant(node.attribute("value", np.float32(0))), "value")
    return Expand(shape=tuple(shapes.sizes(node.input(0), "a shape")))(fill)


@translates("onnx", "Shape")
def shape(node: SourceNode) -> Results:
    return Sizes(values=node.input(0).shape[node.attribute("start", None) : node.attribute("end", None)])()


@translates("onnx", "Size")
def size(node: SourceNode) -> Value:
    return scalar_size(node.input(0).type.size)


@translates("onnx", "Range")
def range_(node: SourceNode) -> Value:
    if node.attribute("stash_type", 1) != 1:
        raise UnsupportedError(f"stash_type={node.attribute('stash_type')}")
    start, limit, delta = (scalar(node.input(position), "each input") for position in range(3))
    dtype = common_dtype(start.type, limit.type, delta.type)
    start, delta = widened(start), widened(delta)
    length = _range_length(*(node.input(position) for position in range(3)))
    return cast(cast(Arange(length=dims.maximum(length, 0))(), start.dtype) * delta + start, dtype)


def _range_length(*operands: Value) -> Dim:
    if any(value.data is None and shapes.known(value) is None for value in operands):
        return _measured_length(*(scalar(value, "each input") for value in operands))
    start, limit, delta = (shapes.ratios(value, "a bound or step")[0] for value in operands)
    if delta.numerator == 0:
        raise Error("delta cannot be 0")
    numbers = [value.data.item() for value in operands if value.data is not None]
    if len(numbers) == 3 and is_float(operands[0].dtype):
        return math.ceil((numbers[1] - numbers[0]) / numbers[2])  # the floats as they are, rounding and all
    return ((limit - start) / delta).ceil()


def _measured_length(*operands: Value) -> Dim:
    if is_float(operands[0].dtype):
        start, limit, delta = (cast(value, np.dtype(np.float64)) for value in operands)
        steps = Ceil()((limit - start) / delta)
        count = cast(Where()(steps > 0, Minimum()(steps, 2.0**62), 0), INT64)
    else:
        start, limit, delta = (cast(value, INT64) for value in operands)
        count = Maximum()((limit - start + delta - Sign()(delta)) / delta, 0)
    moves = shapes.size(delta.astype(BOOL))
    return measured(required(count, moves, "delta cannot be 0"))
