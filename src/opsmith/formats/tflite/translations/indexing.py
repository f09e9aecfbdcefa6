"""Operators that read or write at positions that are data, or that find such positions."""

import numpy as np

from opsmith.formats import shapes
from opsmith.formats.building import cast, reshaped, scalar
from opsmith.formats.indexing import distinct, filled, forwards, positions, true_positions
from opsmith.formats.tflite import steps
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import BOOL, INT32, INT64, is_float, normalize_axis
from opsmith.ops.gather import Gather, GatherElements, GatherND
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import Sum
from opsmith.ops.scatter import ScatterND
from opsmith.ops.sizes import Arange
from opsmith.ops.sorting import TopK
from opsmith.ops.views import Expand


@moves("GATHER")
def gather(node: Source) -> Value:
    x, indices, batch = node.input(0), forwards(node.input(1)), node.attribute("batch_dims")
    axis, batch = x.type.axis(node.attribute("axis")), batch + indices.rank if batch < 0 else batch
    if batch == 0:
        return Gather(axis=axis)(x, indices)
    if not 0 < batch <= min(axis, indices.rank):
        raise Error(f"batch_dims is {batch}, which is past axis {axis} or the axes of the indices")
    before, picked, after = x.shape[:axis], indices.shape[batch:], x.shape[axis + 1 :]
    indices = reshaped(indices, (*x.shape[:batch], *[1] * (axis - batch), dims.product(picked), *[1] * len(after)))
    y = GatherElements(axis=axis)(x, Expand(shape=(*before, dims.product(picked), *after))(indices))
    return reshaped(y, (*before, *picked, *after))


@moves("GATHER_ND")
def gather_nd(node: Source) -> Value:
    return GatherND()(node.input(0), forwards(node.input(1)))


@computes("EMBEDDING_LOOKUP")
def embedding_lookup(node: Source) -> Value:
    rows, table = forwards(node.ranked(0, 1)), node.input(1)
    y, quantization = Gather()(steps.stored(table), rows), table.type.quantization
    if quantization is None or not is_float(node.dtype()):
        return y
    scales, _ = quantization.arrays(table.rank)  # LiteRT leaves the zero points out
    signed = cast(cast(y, np.dtype(np.int8)) if y.dtype.itemsize == 1 else y, scales.dtype)
    return cast(signed * (Gather()(scales, rows) if quantization.axis == 0 else scales), node.dtype())


@moves("SCATTER_ND")
def scatter_nd(node: Source) -> Value:
    updates, shape = node.input(1), tuple(shapes.sizes(node.input(2), "a shape"))
    op = ScatterND(reduction="max" if updates.dtype == BOOL else "add")
    return op(filled(shape, 0, updates.dtype), forwards(node.input(0)), updates)


@moves("SPARSE_TO_DENSE")
def sparse_to_dense(node: Source) -> Value:
    indices, shape = forwards(node.ranked(0, 0, 1, 2)), tuple(shapes.sizes(node.input(1), "a shape"))
    indices = indices if indices.rank == 2 else reshaped(indices, (indices.type.size, 1))
    background = Expand(shape=shape)(scalar(node.input(3), "the default value"))
    return ScatterND()(background, indices, Expand(shape=indices.shape[:1])(node.input(2)))


@moves("ONE_HOT")
def one_hot(node: Source) -> Value:
    indices, depth = cast(node.input(0), INT64), shapes.size(scalar(node.input(1), "the depth"))
    axis = normalize_axis(node.attribute("axis"), indices.rank + 1)
    classes = reshaped(Arange(length=depth)(), (depth, *[1] * (indices.rank - axis)))
    matches = Equal()(reshaped(indices, (*indices.shape[:axis], 1, *indices.shape[axis:])), classes)
    return Where()(matches, scalar(node.input(2), "the on value"), scalar(node.input(3), "the off value"))


@moves("MATRIX_DIAG", "MATRIX_SET_DIAG")
def matrix_diag(node: Source) -> Value:
    diagonal = node.input(0 if node.kind == "MATRIX_DIAG" else 1)
    size = diagonal.shape[diagonal.type.axis(-1)]
    x = filled((*diagonal.shape, size), 0, diagonal.dtype) if node.kind == "MATRIX_DIAG" else node.input(0)
    rows, columns = positions(x, x.type.axis(-2)), positions(x, -1)
    return Where()(Equal()(rows, columns), Gather(axis=-1)(diagonal, Where()(rows < size, rows, 0)), x)


@moves("TOPK_V2")
def top_k(node: Source) -> Results:
    values, indices = TopK(k=shapes.size(scalar(node.input(1), "k")))(node.input(0))
    return values, cast(indices, node.dtype(1))


@moves("WHERE")
def where(node: Source) -> Value:
    return true_positions(cast(node.input(0), BOOL)).T


@moves("UNIQUE")
def unique(node: Source) -> Results:
    values, _, numbers, _ = distinct(node.ranked(0, 1), 0, in_order=False)
    return values, cast(numbers, node.dtype(1))


@moves("BUCKETIZE")
def bucketize(node: Source) -> Value:
    x, boundaries = cast(node.input(0), np.dtype(np.float64)), np.array(node.attribute("boundaries"), np.float64)
    return Sum(axes=(-1,))(cast(~(x[..., None] < boundaries), INT32))
