"""Operators that read or write at positions that are data, or that find such positions."""

from typing import Any

import numpy as np

from opsmith.formats.meanings import lookups, shapes
from opsmith.formats.meanings.building import cast, scalar
from opsmith.formats.meanings.indexing import distinct, forwards, positions, true_positions
from opsmith.formats.meanings.operands import integer
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import BOOL, INT64
from opsmith.ops.gather import Gather, GatherND
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import Sum
from opsmith.ops.scatter import ScatterElements, ScatterND
from opsmith.ops.sorting import TopK

_SCATTERS: dict[str, Any] = {
    "TensorScatterUpdate": "none",
    "TensorScatterAdd": "add",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
}


@translates("Gather", "GatherV2")
def gather(node: Source) -> Value:
    node.attribute("validate_indices", None)
    axis = integer(node, 2, "an axis") if node.kind == "GatherV2" else 0
    return lookups.gathered(node.input(0), node.input(1), axis, node.setting("batch_dims", int, 0))


@translates("GatherNd")
def gather_nd(node: Source) -> Value:
    return GatherND()(node.input(0), forwards(node.input(1)))


@translates("ScatterNd")
def scatter_nd(node: Source) -> Value:
    return lookups.scattered(node.input(0), node.input(1), tuple(shapes.sizes(node.input(2), "a shape")))


@translates(*_SCATTERS)
def tensor_scatter(node: Source) -> Value:
    return ScatterND(reduction=_SCATTERS[node.kind])(node.input(0), forwards(node.input(1)), node.input(2))


@translates("SparseToDense")
def sparse_to_dense(node: Source) -> Value:
    node.attribute("validate_indices", None)
    shape = tuple(shapes.sizes(node.input(1), "a shape"))
    return lookups.densified(node.ranked(0, 0, 1, 2), shape, node.input(2), node.input(3))


@translates("OneHot")
def one_hot(node: Source) -> Value:
    return lookups.one_hot(node.input(0), node.input(1), node.input(2), node.input(3), node.setting("axis", int, -1))


@translates("TopK", "TopKV2")
def top_k(node: Source) -> Results:
    node.attribute("sorted", None)
    count = node.setting("k", int) if node.kind == "TopK" else shapes.size(scalar(node.input(1), "k"))
    values, indices = TopK(k=count)(node.input(0))
    return values, cast(indices, node.dtype("index_type", "int32"))


@translates("Where")
def where(node: Source) -> Value:
    return true_positions(cast(node.input(0), BOOL)).T


@translates("Unique")
def unique(node: Source) -> Results:
    values, _, numbers, _ = distinct(node.ranked(0, 1), 0, in_order=False)
    return values, cast(numbers, node.dtype("out_idx", "int32"))


@translates("ListDiff")
def list_diff(node: Source) -> Results:
    """`tf.tensordot` finds its axes with it, and those must stay constants."""
    x, unwanted = node.ranked(0, 1), node.ranked(1, 1)
    first, second = (shapes.known(it) if it.dtype.kind == "i" else None for it in (x, unwanted))
    if first is not None and second is not None and all(isinstance(it, int) for it in (*first, *second)):
        kept = np.flatnonzero(~np.isin(first, second))
        values, places = constant(np.array(first, x.dtype)[kept]), constant(kept)
    else:
        places = true_positions(Equal()(Sum(axes=(1,))(cast(Equal()(x[:, None], unwanted), INT64)), 0))[0]
        values = Gather()(x, places)
    return values, cast(places, node.dtype("out_idx", "int32"))


@translates("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(node: Source) -> Value:
    x, fill = node.input(0), constant(node.input(0).dtype.type(0))
    if node.kind != "MatrixDiag":
        node.attribute("align", None)
        if [shapes.known(node.input(position)) for position in (1, 2, 3)] != [[0], [-1], [-1]]:
            raise UnsupportedError("other than the main diagonal of a square")
        fill = scalar(node.input(4), "the value to pad with")
    steps = positions(x, x.type.axis(-1))
    return Where()(Equal()(steps[:, None], steps), x[..., None], fill)


@translates("InvertPermutation")
def invert_permutation(node: Source) -> Value:
    order = node.ranked(0, 1)
    return ScatterElements()(order, forwards(order), cast(positions(order, 0), order.dtype))


@translates("MatrixBandPart")
def band_part(node: Source) -> Value:
    """A negative number of diagonals keeps them all."""
    x, (below, above) = node.input(0), (cast(scalar(node.input(n), "a number of diagonals"), INT64) for n in (1, 2))
    offsets = positions(x, x.type.axis(-1)) - positions(x, x.type.axis(-2))
    return Where()(
        ((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above)), x, constant(x.dtype.type(0))
    )
