"""Choosing among detected boxes. Results have fixed sizes, and are filled up with zeros."""

import numpy as np

from opsmith.formats import shapes
from opsmith.formats.building import cast, required, reshaped, scalar
from opsmith.formats.tflite.nodes import Source, means
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import FLOAT32, FLOAT64, INT32
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.bits import BitCast
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Exp
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import Max, Sum
from opsmith.ops.sorting import TopK
from opsmith.ops.suppression import NonMaxSuppression
from opsmith.ops.views import Expand

_MOST_DETECTIONS = 1 << 20


@means("TFLite_Detection_PostProcess")
def detection_post_process(node: Source) -> Results:
    """Gives boxes, classes, scores and their count."""
    codes, scores, anchors = node.ranked(0, 3), node.ranked(1, 3), node.ranked(2, 2)
    most, classes = _count(node, "max_detections"), _count(node, "num_classes")
    per_box, per_class = _count(node, "max_classes_per_detection", 1), _count(node, "detections_per_class", 100)
    conditions.require_at_least(scores.shape[2], classes, f"{scores.type} has scores for fewer than {classes} classes")
    count = anchors.shape[0]
    boxes = _decoded(node, reshaped(codes, (count, codes.shape[2]))[:, :4], anchors)
    scores = reshaped(scores, (count, scores.shape[2]))[:, scores.shape[2] - classes :]
    overlap, least = (FLOAT32.type(node.finite(f"nms_{name}_threshold")) for name in ("iou", "score"))
    if not 0 < overlap <= 1:
        raise Error(f"nms_iou_threshold must be above 0 and at most 1, not {overlap}")
    # A score may equal the threshold. A denormal would count as zero.
    thresholds = overlap, min(np.nextafter(least, -np.inf), least - np.finfo(FLOAT32).tiny)

    if node.attribute("use_regular_nms", False):
        limit = min(per_class, most)
        picks = NonMaxSuppression(limit=limit)(boxes[None], scores.T[None], *thresholds)[0][0]
        candidates = Where()(picks < 0, -np.inf, GatherElements(axis=1)(scores.T, picks))
        found, order = TopK(k=min(most, classes * limit))(candidates.reshape(-1))
        picks, labels = Gather()(picks.reshape(-1), order), order / limit
        chosen, is_found = Gather()(boxes, picks), picks >= 0
        total = Sum()(cast(is_found, FLOAT32))
    else:
        picks, total = NonMaxSuppression(limit=most)(boxes[None], Max(axes=(1,))(scores)[None, None], *thresholds)
        picks = picks.reshape(-1)
        best = TopK(k=min(per_box, classes))(Gather()(scores, picks))
        found, labels = (_lengthened(it, 1, per_box).reshape(-1) for it in best)
        is_found = _lengthened(Expand(shape=best[0].shape)((picks >= 0)[:, None]), 1, per_box).reshape(-1)
        chosen = Gather()(boxes, Expand(shape=(most, per_box))(picks[:, None]).reshape(-1))
    results = (
        Where()(is_found[:, None], chosen, 0),
        *(Where()(is_found, cast(it, FLOAT32), 0) for it in (labels, found)),
    )
    return *(_lengthened(y, 0, most * per_box)[None] for y in results), cast(total, FLOAT32).reshape(1)


@means("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: Source) -> Results:
    boxes, scores, limit = node.ranked(0, 2), node.ranked(1, 1), shapes.size(scalar(node.input(2), "the limit"))
    overlap, least = (scalar(node.input(position), "a threshold") for position in (3, 4))
    if has_scores := node.kind.endswith("5"):
        sigma = scalar(node.input(5), "sigma") if node.input(5).data is None else node.input(5).data
        is_hard = shapes.size(sigma <= 0) if isinstance(sigma, Value) else int(not np.any(sigma))
        if is_hard == 0:
            raise UnsupportedError("soft suppression")
        scores = required(scores, is_hard, "soft suppression is not supported")
    first, second = boxes[:, :2], boxes[:, 2:]
    corners = Concat(axis=1)(Minimum()(first, second), Maximum()(first, second))
    # An overlap that equals the threshold counts, so the float just below takes its place.
    below = BitCast(dtype="float32")(Maximum()(BitCast(dtype="int32")(overlap), 1) - 1)
    picks, total = NonMaxSuppression(limit=limit)(corners[None], scores[None, None], below, least)
    picks = picks[0, 0]
    found = [Gather()(Pad(pads=((0, 1),))(scores), picks)] * has_scores
    return Maximum()(picks, 0), *found, cast(total, INT32).reshape(())


def _decoded(node: Source, codes: Value, anchors: Value) -> Value:
    """Corners, from shifts and logarithms of sizes that are relative to the anchors."""
    scales = np.array([node.finite(f"{name}_scale") for name in "yxhw"], FLOAT32)
    if not scales.all():
        raise Error(f"its scales cannot be zero, but are {scales.tolist()}")
    codes, anchors = cast(codes, FLOAT64) / scales.astype(FLOAT64), cast(anchors, FLOAT64)
    centres = cast(codes[:, :2] * anchors[:, 2:] + anchors[:, :2], FLOAT32)
    halves = cast(0.5 * Exp()(codes[:, 2:]) * anchors[:, 2:], FLOAT32)
    return Concat(axis=1)(centres - halves, centres + halves)


def _count(node: Source, name: str, default: int | None = None) -> int:
    count = node.attribute(name) if default is None else node.attribute(name, default)
    if not isinstance(count, int | float) or not 1 <= count <= _MOST_DETECTIONS:
        raise Error(f"{name} must be from 1 to {_MOST_DETECTIONS}, not {count!r}")
    return int(count)


def _lengthened(x: Value, axis: int, size: Dim) -> Value:
    pads = tuple((0, size - own if number == axis else 0) for number, own in enumerate(x.shape))
    return x if x.shape[axis] == size else Pad(pads=pads)(x)
