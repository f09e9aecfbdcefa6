"""The last step of an SSD, as TFLite and Arm NN have it. Results have fixed sizes, and are filled up with zeros."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.formats.building import cast, reshaped
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import FLOAT32, FLOAT64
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


@dataclass(frozen=True, kw_only=True)
class PostProcess:
    max_detections: int
    num_classes: int
    max_classes_per_detection: int
    detections_per_class: int
    nms_iou_threshold: float
    nms_score_threshold: float
    use_regular_nms: bool
    scales: Sequence[float]  # of y, x, height and width

    def __call__(self, codes: Value, scores: Value, anchors: Value) -> Results:
        """Gives boxes, classes, scores and their count."""
        most, classes = self._count("max_detections"), self._count("num_classes")
        per_box, per_class = self._count("max_classes_per_detection"), self._count("detections_per_class")
        conditions.require_at_least(
            scores.shape[2], classes, f"{scores.type} has scores for fewer than {classes} classes"
        )
        count = anchors.shape[0]
        boxes = self._decoded(reshaped(codes, (count, codes.shape[2]))[:, :4], anchors)
        scores = reshaped(scores, (count, scores.shape[2]))[:, scores.shape[2] - classes :]
        overlap, least = FLOAT32.type(self.nms_iou_threshold), FLOAT32.type(self.nms_score_threshold)
        if not 0 < overlap <= 1:
            raise Error(f"nms_iou_threshold must be above 0 and at most 1, not {overlap}")
        # A score may equal the threshold. A denormal would count as zero.
        thresholds = overlap, min(np.nextafter(least, -np.inf), least - np.finfo(FLOAT32).tiny)

        if self.use_regular_nms:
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

    def _decoded(self, codes: Value, anchors: Value) -> Value:
        """Corners, from shifts and logarithms of sizes that are relative to the anchors."""
        scales = np.array(self.scales, FLOAT32)
        if not scales.all():
            raise Error(f"its scales cannot be zero, but are {scales.tolist()}")
        codes, anchors = cast(codes, FLOAT64) / scales.astype(FLOAT64), cast(anchors, FLOAT64)
        centres = cast(codes[:, :2] * anchors[:, 2:] + anchors[:, :2], FLOAT32)
        halves = cast(0.5 * Exp()(codes[:, 2:]) * anchors[:, 2:], FLOAT32)
        return Concat(axis=1)(centres - halves, centres + halves)

    def _count(self, name: str) -> int:
        count = getattr(self, name)
        if not isinstance(count, int | float) or not 1 <= count <= _MOST_DETECTIONS:
            raise Error(f"{name} must be from 1 to {_MOST_DETECTIONS}, not {count!r}")
        return int(count)


def _lengthened(x: Value, axis: int, size: Dim) -> Value:
    pads = tuple((0, size - own if number == axis else 0) for number, own in enumerate(x.shape))
    return x if x.shape[axis] == size else Pad(pads=pads)(x)
