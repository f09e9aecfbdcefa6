"""Constants, and operators that make a tensor from sizes."""

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import as_scalar, cast, scalar
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.meanings.ranges import stepped
from opsmith.formats.meanings.reshaping import broadcast_shape
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import FLOAT32, is_float
from opsmith.ops.random import RandomUniform
from opsmith.ops.sizes import Arange, Sizes
from opsmith.ops.views import Expand


@translates("Const", "HostConst")
def const(node: Source) -> Value:
    array, dtype = node.setting("value", np.ndarray), node.dtype("dtype")
    if array.dtype != dtype:
        raise Error(f"it is declared as {dtype.name}, but holds {array.dtype.name}")
    return constant(array)


@translates("Shape", "ShapeN")
def shape(node: Source) -> Results:
    return [cast(Sizes(values=x.shape)(), node.dtype("out_type", "int32")) for x in node.all_inputs()]


@translates("Size")
def size(node: Source) -> Value:
    return cast(as_scalar(node.input(0).type.size), node.dtype("out_type", "int32"))


@translates("Rank")
def rank(node: Source) -> Value:
    return constant(np.int32(node.input(0).rank))


@translates("BroadcastArgs")
def broadcast_args(node: Source) -> Value:
    return broadcast_shape(node.ranked(0, 1), node.ranked(1, 1))


@translates("Fill")
def fill(node: Source) -> Value:
    node.attribute("index_type", None)
    return Expand(shape=tuple(shapes.sizes(node.input(0), "a shape")))(scalar(node.input(1), "the value"))


@translates("ZerosLike", "OnesLike")
def like(node: Source) -> Value:
    return filled(node.input(0).shape, int(node.kind == "OnesLike"), node.input(0).dtype)


@translates("Range")
def range_(node: Source) -> Value:
    start, limit, step = (scalar(node.input(position), "each input") for position in range(3))
    is_count = start.dtype.kind == "i" and (shapes.known(start), shapes.known(step)) == ([0], [1])
    if is_count and start.dtype == limit.dtype and shapes.known(limit):  # as tensor arrays are filled
        return cast(Arange(length=shapes.at_least_zero(shapes.size(limit)))(), start.dtype)
    return stepped(start, limit, step)


@translates("LinSpace")
def lin_space(node: Source) -> Value:
    start, stop, count = scalar(node.input(0), "start"), scalar(node.input(1), "stop"), shapes.size(node.ranked(2, 0))
    return cast(Arange(length=count)(), start.dtype) * ((stop - start) / dims.maximum(count - 1, 1)) + start


@translates("RandomUniform")
def random_uniform(node: Source) -> Value:
    """Dropout that is left in a graph needs it. The numbers are new on every run, and are not TensorFlow's."""
    for name in "seed", "seed2":
        node.attribute(name, None)
    if (dtype := node.dtype("dtype")).itemsize < FLOAT32.itemsize or not is_float(dtype):
        raise UnsupportedError(f"element type {dtype.name}")
    return cast(RandomUniform(shape=tuple(shapes.sizes(node.input(0), "a shape")))(as_scalar(dims.TICKET)), dtype)
