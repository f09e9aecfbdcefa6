"""Operators that make a tensor from sizes."""

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, scalar
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.meanings.ranges import stepped
from opsmith.formats.meanings.reshaping import broadcast_shape
from opsmith.formats.tflite.nodes import Source, moves
from opsmith.ir.graph import Value, constant
from opsmith.ops.sizes import Sizes
from opsmith.ops.views import Expand


@moves("SHAPE")
def shape(node: Source) -> Value:
    return cast(Sizes(values=node.input(0).shape)(), node.dtype())


@moves("RANK")
def rank(node: Source) -> Value:
    return constant(np.int32(node.input(0).rank))


@moves("BROADCAST_ARGS")
def broadcast_args(node: Source) -> Value:
    return broadcast_shape(node.ranked(0, 1), node.ranked(1, 1))


@moves("FILL")
def fill(node: Source) -> Value:
    return Expand(shape=tuple(shapes.sizes(node.input(0), "a shape")))(scalar(node.input(1), "the value"))


@moves("ZEROS_LIKE")
def zeros_like(node: Source) -> Value:
    return filled(node.input(0).shape, 0, node.input(0).dtype)


@moves("RANGE")
def range_(node: Source) -> Value:
    return stepped(*(node.input(position) for position in range(3)))
