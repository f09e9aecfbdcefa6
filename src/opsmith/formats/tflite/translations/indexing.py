"""Operators that read or write at positions that are data, or that find such positions."""

import numpy as np

from opsmith.formats.meanings import lookups, shapes, steps
from opsmith.formats.meanings.building import cast, scalar
from opsmith.formats.meanings.indexing import distinct, filled, forwards, positions, true_positions
from opsmith.formats.tflite.nodes import Source, computes, moves
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import BOOL, INT32, is_float
from opsmith.ops.gather import Gather, GatherND
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import Sum
from opsmith.ops.sorting import TopK


@moves("GATHER")
def gather(node: Source) -> Value:
    return lookups.gathered(node.input(0), node.input(1), node.attribute("axis"), node.attribute("batch_dims"))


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
    return lookups.scattered(node.input(0), node.input(1), tuple(shapes.sizes(node.input(2), "a shape")))


@moves("SPARSE_TO_DENSE")
def sparse_to_dense(node: Source) -> Value:
    shape = tuple(shapes.sizes(node.input(1), "a shape"))
    return lookups.densified(node.ranked(0, 0, 1, 2), shape, node.input(2), node.input(3))


@moves("ONE_HOT")
def one_hot(node: Source) -> Value:
    return lookups.one_hot(node.input(0), node.input(1), node.input(2), node.input(3), node.attribute("axis"))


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
