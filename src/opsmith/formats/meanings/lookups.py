"""Pieces of graph that read or write at positions that are data, as TensorFlow and its heirs define them."""

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, reshaped, scalar
from opsmith.formats.meanings.indexing import filled, forwards
from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.types import BOOL, INT64, normalize_axis
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Equal, Where
from opsmith.ops.scatter import ScatterND
from opsmith.ops.sizes import Arange
from opsmith.ops.views import Expand


def gathered(x: Value, indices: Value, axis: int, batch: int = 0) -> Value:
    """The first `batch` axes are shared by `x` and the indices."""
    indices, axis, batch = forwards(indices), x.type.axis(axis), batch + indices.rank if batch < 0 else batch
    if batch == 0:
        return Gather(axis=axis)(x, indices)
    if not 0 < batch <= min(axis, indices.rank):
        raise Error(f"batch_dims is {batch}, which is past axis {axis} or the axes of the indices")
    before, picked, after = x.shape[:axis], indices.shape[batch:], x.shape[axis + 1 :]
    indices = reshaped(indices, (*x.shape[:batch], *[1] * (axis - batch), dims.product(picked), *[1] * len(after)))
    y = GatherElements(axis=axis)(x, Expand(shape=(*before, dims.product(picked), *after))(indices))
    return reshaped(y, (*before, *picked, *after))


def scattered(indices: Value, updates: Value, shape: Shape) -> Value:
    """Zeros, to which the updates are added."""
    op = ScatterND(reduction="max" if updates.dtype == BOOL else "add")
    return op(filled(shape, 0, updates.dtype), forwards(indices), updates)


def densified(indices: Value, shape: Shape, values: Value, default: Value) -> Value:
    indices = forwards(indices)
    indices = indices if indices.rank == 2 else reshaped(indices, (indices.type.size, 1))
    background = Expand(shape=shape)(scalar(default, "the default value"))
    return ScatterND()(background, indices, Expand(shape=indices.shape[:1])(values))


def one_hot(indices: Value, count: Value, on: Value, off: Value, axis: int) -> Value:
    indices, depth = cast(indices, INT64), shapes.size(scalar(count, "the depth"))
    axis = normalize_axis(axis, indices.rank + 1)
    classes = reshaped(Arange(length=depth)(), (depth, *[1] * (indices.rank - axis)))
    matches = Equal()(reshaped(indices, (*indices.shape[:axis], 1, *indices.shape[axis:])), classes)
    return Where()(matches, scalar(on, "the on value"), scalar(off, "the off value"))
