"""Operators that make a tensor from attributes and sizes."""

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import scalar
from opsmith.formats.meanings.ranges import stepped
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ops.sizes import Sizes, scalar_size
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
    return stepped(*(node.input(position) for position in range(3)))
