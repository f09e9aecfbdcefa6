"""Choosing among detected boxes. An overlap that equals its threshold counts, and a score that does so does not."""

import math

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.detection import DetectionPostProcess
from opsmith.formats.meanings.indexing import positions, true_positions
from opsmith.formats.meanings.rearranging import stacked
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.measures import measured
from opsmith.ir.types import FLOAT32, INT32, INT64
from opsmith.nnapi.forms import FLOATS, REALS, S8, U8, Use, declare
from opsmith.nnapi.nodes import Source, means
from opsmith.nnapi.operations.regions import moved, require_shapes
from opsmith.nnapi.operations.suppression import KERNELS, SoftSuppression
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.concat import Concat
from opsmith.ops.cumulative import CumSum
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Equal, Where
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import Min, Sum
from opsmith.ops.sizes import Arange
from opsmith.ops.sorting import RowOrder, TopK
from opsmith.ops.suppression import NonMaxSuppression
from opsmith.ops.views import Expand


def _anchors_rule(use: Use) -> None:
    scores, anchors = use.inputs[0].type, use.inputs[2].type
    if anchors.name != (wanted := "TENSOR_QUANT16_SYMM" if scores in (U8, S8) else scores.name):
        raise Error(f"input 2 (anchors) must be {wanted}, not {anchors.name}")


declare(
    "BOX_WITH_NMS_LIMIT",
    REALS,
    "scores:T[2] regions:box[2] images:indices[1] score_threshold:real limit kernel iou_threshold:real sigma:real "
    "nms_score_threshold:real -> scores:T regions:box classes:indices images:indices",
)
declare(
    "GENERATE_PROPOSALS",
    REALS,
    *(
        f"scores:T[4] deltas:T[4] anchors:{kind}[2] extents:box[2] stride_h:real stride_w:real limit_before "
        "limit_after iou_threshold:real min_size:real nchw:layout -> scores:T regions:box images:indices"
        for kind in ("T", "TENSOR_QUANT16_SYMM")
    ),
    rule=_anchors_rule,
)
declare(
    "DETECTION_POSTPROCESSING",
    FLOATS,
    "scores:T[3] deltas:T[3] anchors:T[2] scale_y:real scale_x:real scale_h:real scale_w:real is_regular:bool limit "
    "classes_per_box limit_per_class score_threshold:real iou_threshold:real labels_background:bool "
    "-> scores:T boxes:T classes:indices counts:indices",
)


@means("BOX_WITH_NMS_LIMIT")
def box_with_nms_limit(node: Source) -> Results:
    """The best `limit` of each image, by class and then by score. Class 0 is the background."""
    scores, regions, images = node.all_inputs()
    (count, classes), limit, kernel = scores.shape, node.attribute("limit"), node.attribute("kernel")
    require_shapes(node, (count, classes), (count, 4 * classes), (count,))
    conditions.require_at_least(classes, 2, f"{scores.type} must have a class besides the background")
    if not 0 <= kernel < len(KERNELS):
        raise Error(f"the kernel must be 0 (hard), 1 (linear) or 2 (Gaussian), not {kernel}")
    settings = {
        name: node.finite(name) for name in ("score_threshold", "iou_threshold", "sigma", "nms_score_threshold")
    }
    boxes, total = reshaped(regions, (count, classes, 4)), count * classes
    previous = Gather()(images, Maximum()(positions(images, 0) - 1, 0))
    runs = CumSum()(cast(~Equal()(images, previous), INT32))  # the images' numbers need not rise
    scores = reshaped(SoftSuppression(decay=KERNELS[kernel], **settings)(scores, boxes, runs), (total,))

    def of_each(values: Value) -> Value:
        return reshaped(Expand(shape=(count, classes))(values), (total,))

    labels, run = of_each(Arange(length=classes)()), of_each(cast(runs, FLOAT32)[:, None])
    is_kept = scores > -math.inf
    if limit >= 0:
        order = RowOrder()(stacked([run, -scores], 1))
        ranked, before = Gather()(run, order), positions(order, 0) - limit
        is_early = (before < 0) | (Gather()(ranked, Maximum()(before, 0)) < ranked)
        is_kept = is_kept & Gather()(is_early, RowOrder()(order[:, None]))
    order = RowOrder()(stacked([Where()(is_kept, run, math.inf), cast(labels, FLOAT32), -scores], 1))
    found = measured(Sum()(cast(is_kept, INT64)))
    picks = reshaped(order[:found], (found,))
    results = scores, reshaped(boxes, (total, 4)), cast(labels, INT32), of_each(images[:, None])
    return [Gather()(values, picks) for values in results]


@means("GENERATE_PROPOSALS")
def generate_proposals(node: Source) -> Results:
    scores, deltas, anchors, extents = node.all_inputs()
    batch, height, width, depth = scores.shape
    require_shapes(node, scores.shape, (batch, height, width, 4 * depth), (depth, 4), (batch, 2))
    count, before, after = height * width * depth, node.attribute("limit_before"), node.attribute("limit_after")
    down, across = (cast(positions(scores, axis), FLOAT32)[..., None] for axis in (1, 2))
    steps = np.array([[0, node.finite("stride_h")] * 2, [node.finite("stride_w"), 0] * 2], FLOAT32)
    regions = reshaped(anchors + (down * steps[0] + across * steps[1]), (count, 4))
    boxes = moved(regions, reshaped(deltas, (batch, count, 4)), extents[:, None])
    scores = reshaped(scores, (batch, count))
    if before > 0:
        scores, best = TopK(k=(count := dims.minimum(count, before)))(scores)
        boxes = _rows(boxes, best)
    sizes, overlap = boxes[..., 2:] - boxes[..., :2], node.finite("iou_threshold")
    fits = (sizes > node.finite("min_size")) & (boxes[..., :2] + sizes / 2 < extents[:, None, ::-1])
    candidates = Where()(Min(axes=(2,))(fits), scores, -math.inf)
    limit = dims.minimum(count, after) if after > 0 else count
    op = NonMaxSuppression(limit=limit if overlap > 0 else dims.minimum(limit, 1))
    picks = op(boxes, candidates[:, None], _just_below(overlap), FLOAT32.type(-math.inf))[0][:, 0]
    image, slot = (places := true_positions(picks >= 0))[0], places[1]
    chosen = image * count + cast(Gather()(picks.reshape(-1), image * op.limit + slot), INT64)
    return Gather()(scores.reshape(-1), chosen), Gather()(boxes.reshape(-1, 4), chosen), cast(image, INT32)


@means("DETECTION_POSTPROCESSING")
def detection_postprocessing(node: Source) -> Results:
    scores, deltas, anchors = node.all_inputs()
    batch, _, classes = scores.shape
    if not (isinstance(batch, int) and isinstance(classes, int)):
        raise UnsupportedError("a batch or a number of classes that is computed while the model runs is not supported")
    conditions.require_equal(batch, deltas.shape[0], f"{scores.type} and {deltas.type} must have one batch size")
    is_regular, least = node.attribute("is_regular"), FLOAT32.type(node.finite("score_threshold"))
    per_box, per_class = node.attribute("classes_per_box"), node.attribute("limit_per_class")
    per_box, per_class = (1, per_class) if is_regular else (per_box, 1)
    op = DetectionPostProcess(
        max_detections=node.attribute("limit"),
        num_classes=classes - 1,
        max_classes_per_detection=min(per_box, classes - 1),
        detections_per_class=per_class,
        nms_iou_threshold=float(_just_below(node.finite("iou_threshold"))),
        nms_score_threshold=float(max(np.nextafter(least, np.inf), least + np.finfo(FLOAT32).tiny)),
        use_regular_nms=is_regular,
        scales=tuple(node.finite(f"scale_{name}") for name in "yxhw"),
    )
    images = [op(deltas[n : n + 1], scores[n : n + 1], anchors) for n in range(batch)]
    boxes, labels, scores, counts = (Concat(axis=0)(*parts) for parts in zip(*images, strict=True))
    counts, labels = cast(counts, INT64) * op.max_classes_per_detection, cast(labels, INT32)
    if node.attribute("labels_background"):
        labels = labels + cast(positions(labels, 1) < counts[:, None], INT32)
    spare = (0, op.max_detections * (per_box - op.max_classes_per_detection))
    rows = (Pad(pads=((0, 0), spare, (0, 0))[: y.rank])(y) if spare[1] else y for y in (scores, boxes, labels))
    return *rows, cast(counts, INT32)


def _rows(boxes: Value, picks: Value) -> Value:
    return GatherElements(axis=1)(boxes, Expand(shape=(*picks.shape, 4))(picks[..., None]))


def _just_below(overlap: float) -> np.float32:
    """For operators to which an overlap counts only if it exceeds the threshold."""
    return np.clip(np.nextafter(FLOAT32.type(overlap), FLOAT32.type(0)), 0, 1)
