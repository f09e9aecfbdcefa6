"""Operators whose ONNX counterparts give results of a size that depends on the data."""

from opsmith.formats.meanings.building import cast, reshaped, widened
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.onnx.writing.nodes import UNKNOWN, result, standard, vector
from opsmith.formats.spelling import rewrites
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import BOOL, INT32, INT64, TensorType, is_float
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.concat import Concat
from opsmith.ops.cumulative import CumSum
from opsmith.ops.gather import Gather
from opsmith.ops.nonzero import NonZero
from opsmith.ops.scatter import ScatterElements
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.sorting import RowOrder, TopK
from opsmith.ops.suppression import NonMaxSuppression


@rewrites("onnx", NonZero)
def nonzero(op: NonZero, x: Value) -> Value:
    zeros = filled((x.rank, op.count), 0, INT64)
    if not x.rank:
        return zeros
    found = standard("NonZero", [cast(x, BOOL)], TensorType(INT64, (x.rank, UNKNOWN)))
    return Concat(axis=1)(found, zeros)[:, : op.count]


@rewrites("onnx", RowOrder)
def row_order(op: RowOrder, x: Value) -> Value:
    """Unique numbers the rows in order, and TopK keeps equal ones as they come."""
    count = x.shape[0]
    if 0 in x.shape:
        return Arange(length=count)()
    if x.dtype.name == "uint64":
        keys = cast(x, INT64) + -(2**63)  # it wraps, into the same order
    else:
        keys = widened(x) if is_float(x.dtype) else cast(x, INT64)
    types = [keys.type.with_shape((UNKNOWN, x.shape[1])), TensorType(INT64, (UNKNOWN,)), result(op, x)]
    return TopK(k=count, largest=False)(standard("Unique", [keys], types, axis=0)[2])[1]


@rewrites("onnx", NonMaxSuppression)
def non_max_suppression(op: NonMaxSuppression, boxes: Value, scores: Value, *thresholds: Value) -> list[Value]:
    """ONNX gives a row of (image, class, box) for each pick, and those of one image and class lie together."""
    images, classes, _ = scores.shape
    # ONNX would turn a box whose corners are the wrong way round, which for us has no area.
    boxes = Concat(axis=2)(boxes[..., :2], Maximum()(boxes[..., :2], boxes[..., 2:]))
    inputs = [boxes, scores, vector([op.limit]), *(reshaped(threshold, (1,)) for threshold in thresholds)]
    rows = standard("NonMaxSuppression", inputs, TensorType(INT64, (UNKNOWN, 3)))
    image, label, box = (Gather(axis=1)(rows, constant(column)) for column in range(3))
    runs, ones = image * scalar_size(classes) + label, box * 0 + 1
    counts = ScatterElements(reduction="add")(filled((images * classes,), 0, INT64), runs, ones)
    slots = CumSum(exclusive=True)(ones) - Gather()(CumSum(exclusive=True)(counts), runs)
    empty = filled((images * classes * op.limit,), -1, INT32)
    picks = ScatterElements()(empty, runs * scalar_size(op.limit) + slots, cast(box, INT32))
    return [picks, cast(counts, INT32)]
