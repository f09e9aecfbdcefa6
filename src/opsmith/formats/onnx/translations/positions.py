"""Operators whose result depends on where along an axis an element lies."""

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, reshaped, scalar
from opsmith.formats.meanings.indexing import filled, positions
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.layout import replaced
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import INT64, normalize_axis
from opsmith.ops.cumulative import CumProd, CumSum
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.indices import require_indices
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import ArgMax
from opsmith.ops.sizes import Arange, Sizes, scalar_size
from opsmith.ops.views import Expand


@translates("onnx", "CumSum", "CumProd")
def cumulative(node: SourceNode) -> Results:
    x, axis = with_rank(node, 0, 1), scalar(node.input(1), "axis")
    kind = CumSum if node.kind == "CumSum" else CumProd
    op = kind(exclusive=bool(node.attribute("exclusive", 0)), reverse=bool(node.attribute("reverse", 0)))
    if node.input(1).data is not None:
        return op.replace(axis=shapes.integers(node.input(1), "axis")[0])(x)
    # A row for each axis: the sizes before it, along it and after it.
    splits = [(dims.product(x.shape[:n]), x.shape[n], dims.product(x.shape[n + 1 :])) for n in range(x.rank)]
    table = reshaped(Sizes(values=tuple(size for split in splits for size in split))(), (x.rank, 3))
    return reshaped(op.replace(axis=1)(reshaped(x, shapes.sizes(Gather()(table, axis), "axis"))), x.shape)


@translates("onnx", "Trilu")
def trilu(node: SourceNode) -> Results:
    x, k = with_rank(node, 0, 2), node.optional(1)
    diagonals, limit = positions(x, -1) - positions(x, -2), 0 if k is None else scalar(k, "k")
    return Where()(diagonals >= limit if node.attribute("upper", 1) else diagonals <= limit, x, filled((), 0, x.dtype))


@translates("onnx", "EyeLike")
def eye_like(node: SourceNode) -> Value:
    x = with_rank(node, 0, 2, 2)
    dtype = names.dtype(node.attribute("dtype")) if "dtype" in node.attributes else x.dtype
    return cast(Equal()(positions(x, 1) - positions(x, 0), node.attribute("k", 0)), dtype)


@translates("onnx", "OneHot")
def one_hot(node: SourceNode) -> Results:
    indices, given, values = cast(node.input(0), INT64), node.input(1), node.input(2)
    axis = normalize_axis(node.attribute("axis", -1), indices.rank + 1)
    depth = shapes.size(cast(scalar(given, "depth"), INT64))
    conditions.require_at_least(depth, 0, "depth cannot be negative")
    if node.version >= 11:
        indices = Where()(indices < 0, indices + scalar_size(depth), indices)
    before, after = indices.shape[:axis], indices.shape[axis:]
    indices, values = reshaped(indices, (*before, 1, *after)), reshaped(values, (2,))
    classes = reshaped(Arange(length=depth)(), (depth, *[1] * len(after)))
    return Where()(Equal()(indices, classes), values[1], values[0])


@translates("onnx", "Hardmax")
def hardmax(node: SourceNode) -> Value:
    x = rows = node.input(0)
    axis = x.type.axis(node.attribute("axis", 1 if node.version < 13 else -1))
    if node.version < 13:
        rows = reshaped(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    if x.type.size == 0:
        return x
    return reshaped(cast(Equal()(ArgMax(axis=axis)(rows), positions(rows, axis)), x.dtype), x.shape)


@translates("onnx", "ReverseSequence")
def reverse_sequence(node: SourceNode) -> Results:
    x, lengths = with_rank(node, 0, 2), with_rank(node, 1, 1, 1)
    time, batch = node.attribute("time_axis", 0), node.attribute("batch_axis", 1)
    if {time, batch} != {0, 1}:
        raise Error(f"time_axis and batch_axis must be 0 and 1 in either order, not {time} and {batch}")
    require_indices(lengths.type)
    lengths = reshaped(cast(lengths, INT64), replaced((1,) * x.rank, batch, x.shape[batch]))
    lengths = Where()(lengths < 0, scalar_size(x.shape[time] + 1), lengths)  # out of range, as one too long is
    steps = positions(x, time)
    return GatherElements(axis=time)(x, Expand(shape=x.shape)(Where()(steps < lengths, lengths - 1 - steps, steps)))
