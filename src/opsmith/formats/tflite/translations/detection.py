"""Choosing among detected boxes. Results have fixed sizes, and are filled up with zeros."""

from typing import Any

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, required, scalar
from opsmith.formats.meanings.detection import DetectionPostProcess
from opsmith.formats.tflite.nodes import Source, means
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import INT32
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.bits import BitCast
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.pad import Pad
from opsmith.ops.suppression import NonMaxSuppression


@means("TFLite_Detection_PostProcess")
def detection_post_process(node: Source) -> Results:
    def count(name: str, *default: int) -> Any:
        number = node.attribute(name, *default)  # a FlexBuffer may hold it as a float
        return int(number) if isinstance(number, float) and number.is_integer() else number

    return DetectionPostProcess(
        max_detections=count("max_detections"),
        num_classes=count("num_classes"),
        max_classes_per_detection=count("max_classes_per_detection", 1),
        detections_per_class=count("detections_per_class", 100),
        nms_iou_threshold=node.finite("nms_iou_threshold"),
        nms_score_threshold=node.finite("nms_score_threshold"),
        use_regular_nms=node.attribute("use_regular_nms", False),
        scales=tuple(node.finite(f"{name}_scale") for name in "yxhw"),
    )(node.ranked(0, 3), node.ranked(1, 3), node.ranked(2, 2))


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
