"""Operators whose output size depends on data."""

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, reshaped, scalar
from opsmith.formats.meanings.indexing import distinct, filled, positions, true_positions
from opsmith.formats.onnx.operands import sizes, with_rank
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.measures import measured
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL, FLOAT32, INT64
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.cumulative import CumSum
from opsmith.ops.gather import Gather, GatherND
from opsmith.ops.reduce import Sum
from opsmith.ops.scatter import ScatterElements
from opsmith.ops.sizes import scalar_size
from opsmith.ops.sorting import TopK
from opsmith.ops.suppression import NonMaxSuppression


@translates("onnx", "NonZero")
def non_zero(node: SourceNode) -> Value:
    return true_positions(cast(node.input(0), BOOL))


@translates("onnx", "Compress")
def compress(node: SourceNode) -> Results:
    x, condition = with_rank(node, 0, 1), with_rank(node, 1, 1, 1)
    if condition.dtype != BOOL:
        raise Error(f"the condition must be bool, not {condition.type}")
    x, axis = _along(node, x)
    return Gather(axis=axis)(x, true_positions(condition[: x.shape[axis]])[0])


@translates("onnx", "TopK")
def top_k(node: SourceNode) -> Results:
    node.attribute("sorted", 1)  # where any order will do, so does this one
    k = [node.attribute("k")] if "k" in node.attributes else sizes(node, "k", 1, required=True)
    if len(k) != 1:
        raise Error(f"k must be one number, not {len(k)}")
    return TopK(k=k[0], axis=node.attribute("axis", -1), largest=bool(node.attribute("largest", 1)))(node.input(0))


@translates("onnx", "Unique")
def unique(node: SourceNode) -> Results:
    x, axis = _along(node, node.input(0))
    return distinct(x, axis, in_order=node.attribute("sorted", 1))


@translates("onnx", "NonMaxSuppression")
def non_max_suppression(node: SourceNode) -> Results:
    boxes, scores = with_rank(node, 0, 3, 3), with_rank(node, 1, 3, 3)
    limit, overlap, threshold = (node.optional(position) for position in (2, 3, 4))
    boxes = reshaped(boxes, (*boxes.shape[:2], 4))
    first, second = boxes[..., :2], boxes[..., 2:]
    if (center := node.attribute("center_point_box", 0)) not in (0, 1):
        raise Error(f"center_point_box must be 0 or 1, not {center}")
    corners = (
        (first - second / 2, first + second / 2) if center else (Minimum()(first, second), Maximum()(first, second))
    )
    thresholds = [filled((), 0, FLOAT32) if overlap is None else scalar(overlap, "iou_threshold")]
    thresholds += [] if threshold is None else [scalar(threshold, "score_threshold")]
    picks, counts = NonMaxSuppression(limit=_limit(limit, scores.shape[2]))(
        Concat(axis=2)(*corners), scores, *thresholds
    )

    # The picks of each image and class are a run of the result's rows.
    counts = reshaped(cast(counts, INT64), (counts.type.size,))
    total, ends = measured(Sum()(counts)), CumSum()(counts)
    endings = ScatterElements(reduction="add")(filled((total + 1,), 0, INT64), ends, filled(ends.shape, 1, INT64))
    runs = reshaped(CumSum()(endings)[:total], (total, 1))
    classes = scalar_size(scores.shape[1])
    where = runs / classes, runs - runs / classes * classes
    chosen = GatherND()(picks, Concat(axis=1)(*where, positions(runs, 0) - Gather()(ends - counts, runs)))
    return Concat(axis=1)(*where, reshaped(cast(chosen, INT64), (total, 1)))


def _limit(given: Value | None, boxes: Dim) -> Dim:
    """No more than there are boxes, since exporters write the largest int64 for no limit."""
    if given is None:
        return 0
    limit = scalar(given, "max_output_boxes_per_class")
    if shapes.known(limit) is None:
        return measured(Minimum()(Maximum()(limit, 0), scalar_size(boxes)))
    stated = shapes.size(limit)
    return boxes if isinstance(stated, int) and stated >= 2**31 else dims.minimum(dims.maximum(stated, 0), boxes)


def _along(node: SourceNode, x: Value) -> tuple[Value, int]:
    """Without an axis, these operators work on all elements in a row."""
    axis = node.attribute("axis", None)
    return (reshaped(x, (x.type.size,)), 0) if axis is None else (x, x.type.axis(axis))
