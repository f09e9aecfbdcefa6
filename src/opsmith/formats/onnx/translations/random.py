"""Random numbers. A node with a `seed` gives the same ones on every run; one without gives new ones each time."""

import math

import numpy as np

from opsmith.formats.meanings.building import cast, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, INT32, INT64, DType, is_float
from opsmith.ops.functions import Log, Sqrt
from opsmith.ops.random import RandomUniform
from opsmith.ops.reduce import ArgMax
from opsmith.ops.sizes import scalar_size
from opsmith.ops.trigonometry import Cos


@translates("onnx", "RandomUniform", "RandomUniformLike")
def random_uniform(node: SourceNode) -> Value:
    shape, dtype = _result(node)
    low, high = node.attribute("low", 0.0), node.attribute("high", 1.0)
    return cast(_uniform(node, shape) * (high - low) + low, dtype)


@translates("onnx", "RandomNormal", "RandomNormalLike")
def random_normal(node: SourceNode) -> Value:
    """By the Box-Muller transform."""
    shape, dtype = _result(node)
    pair = _uniform(node, (2, *shape))
    normal = Sqrt()(Log()(1 - pair[0]) * -2) * Cos()(pair[1] * (2 * math.pi))
    return cast(normal * node.attribute("scale", 1.0) + node.attribute("mean", 0.0), dtype)


@translates("onnx", "Multinomial")
def multinomial(node: SourceNode) -> Value:
    """The largest of the logarithms, once each has Gumbel noise added, is a draw."""
    x = cast(widened(with_rank(node, 0, 2, 2)), FLOAT32)
    noise = _uniform(node, (x.shape[0], node.attribute("sample_size", 1), x.shape[1]))
    return cast(ArgMax(axis=2, keepdims=False)(x[:, None] - Log()(-Log()(noise))), _dtype(node, INT32))


@translates("onnx", "Bernoulli")
def bernoulli(node: SourceNode) -> Value:
    """As the specification's text has it. Its function body gives 1 with the opposite probability."""
    x = node.input(0)
    return cast(_uniform(node, x.shape) < cast(x, FLOAT32), _dtype(node, x.dtype))


def _uniform(node: SourceNode, shape: Shape) -> Value:
    seed = node.attribute("seed", None)
    key = scalar_size(dims.TICKET) if seed is None else constant(np.float64(seed).view(INT64))
    return RandomUniform(shape=shape)(key)


def _dtype(node: SourceNode, default: DType) -> DType:
    return names.dtype(node.attribute("dtype")) if "dtype" in node.attributes else default


def _result(node: SourceNode) -> tuple[Shape, DType]:
    like = node.input(0) if node.kind.endswith("Like") else None
    if not is_float(dtype := _dtype(node, FLOAT32 if like is None else like.dtype)):
        raise Error(f"it gives floats, not {dtype.name}")
    return node.attribute("shape") if like is None else like.shape, dtype
