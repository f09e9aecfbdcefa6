"""Pieces of graph that combine elements along axes or by segment, as TensorFlow and its heirs define them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.axes import Axes
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT64, float_limits, is_float
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.logic import Where
from opsmith.ops.reduce import Max
from opsmith.ops.scatter import ScatterND
from opsmith.ops.views import Expand


def reduced(
    reduction: Any,
    x: Value,
    given: Value,
    *,
    keep_dims: bool,
    apply: Callable[[Operator, Value], Value] = operator.call,
) -> Value:
    """Along the axes that a tensor gives. `reduction` is an operator's class."""
    given = reshaped(given, (-1,))
    if shapes.known(given) is not None:
        axes = sorted({x.type.axis(axis) for axis in shapes.integers(given, "axes")}) if x.rank else []
        return apply(reduction(axes=tuple(axes), keepdims=keep_dims), x)
    # Each axis becomes two, of which one has size 1, and the second of every pair is reduced.
    chosen = Axes(given, x.rank)
    kept, gone = chosen.split(x.shape)
    pairs = reshaped(x, (size for pair in zip(kept, gone, strict=True) for size in pair))
    y = apply(reduction(axes=tuple(range(1, 2 * x.rank, 2))), pairs)
    return y if keep_dims else reshaped(y, chosen.removed(x.shape))


def by_segment(reduction: Any, x: Value, numbers: Value, count: Dim | None) -> Value:
    """`reduction` is that of a scatter. Without a `count` of segments, the highest number tells."""
    numbers = cast(numbers, INT64)
    complaint = f"the segments {numbers.type} must have the first sizes of {x.type}"
    if numbers.rank > x.rank:
        raise Error(complaint)
    for sizes in zip(numbers.shape, x.shape, strict=False):
        conditions.require_equal(*sizes, complaint)
    if count is None and numbers.data is not None:
        count = int(numbers.data.max(initial=-1)) + 1
    elif count is None:
        count = measured(Maximum()(Max()(numbers), -1) + 1)
    limits = float_limits(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    start = constant(np.array({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype))
    # A negative number drops its element, here into a first row that is then cut away.
    rows = Expand(shape=(count + 1, *x.shape[numbers.rank :]))(start)
    return ScatterND(reduction=reduction)(rows, Where()(numbers < 0, 0, numbers + 1)[..., None], x)[1:]
