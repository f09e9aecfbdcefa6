"""The last step of an SSD, as TFLite and Arm NN have it. Results have fixed sizes, and are filled up with zeros."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, FLOAT64, Array, TensorType, common_dtype
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Exp
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import Max, Sum
from opsmith.ops.sorter import stable_order
from opsmith.ops.sorting import TopK
from opsmith.ops.suppression import NonMaxSuppression
from opsmith.ops.views import Expand

_MOST_DETECTIONS = 1 << 20
_LARGEST = float(np.finfo(FLOAT32).max)


class DetectionPostProcess(Operator, register=False):
    """Gives boxes, classes, scores and their count. It stays one node, so that a format with this layer can hold it.

    `codes` is (1, n, 4 or more) and `anchors` (n, 4). `scores` is (1, n, classes), after any for the background.
    """

    max_detections: int
    num_classes: int
    max_classes_per_detection: int
    detections_per_class: int
    nms_iou_threshold: float
    nms_score_threshold: float
    use_regular_nms: bool
    scales: tuple[float, ...]  # of y, x, height and width

    dtypes = ("float32",)
    quantizes = "exact"

    def infer(self, codes: TensorType, scores: TensorType, anchors: TensorType) -> list[TensorType]:
        self._check_attributes()
        common_dtype(codes, scores, anchors)
        complaint = f"{codes}, {scores} and the anchors {anchors} must be (1, n, 4), (1, n, classes) and (n, 4)"
        if (codes.rank, scores.rank, anchors.rank) != (3, 3, 2):
            raise Error(complaint)
        given, count = (*codes.shape[:2], *scores.shape[:2], anchors.shape[1]), anchors.shape[0]
        for sizes in zip(given, (1, count, 1, count, 4), strict=True):
            conditions.require_equal(*sizes, complaint)
        conditions.require_at_least(codes.shape[2], 4, complaint)
        classes, rows = self.num_classes, self.max_detections * self.max_classes_per_detection
        conditions.require_at_least(scores.shape[2], classes, f"{scores} has scores for fewer than {classes} classes")
        return [TensorType(FLOAT32, shape) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]

    def reference(self, codes: Array, scores: Array, anchors: Array) -> tuple[Array, ...]:
        most, per_box = self.max_detections, self.max_classes_per_detection
        boxes, scores = np.hstack(self._corners(codes[0], anchors, np.exp)), scores[0, :, -self.num_classes :]

        def picked(rows: Array, limit: int) -> Array:
            return NonMaxSuppression(limit=limit).reference(boxes[None], rows[None], *self._thresholds)[0][0]

        if self.use_regular_nms:
            picks = picked(scores.T, self._limit(len(boxes)))
            picks, labels = picks[picks >= 0], np.argwhere(picks >= 0)[:, 0]
            best = stable_order(scores[picks, labels], 0, descending=True)[:most]
            picks, labels, places = picks[best], labels[best], np.arange(len(best))
        else:
            picks = picked(scores.max(1)[None], most)[0]
            picks = picks[picks >= 0][:, None]
            labels = stable_order(scores[picks[:, 0]], 1, descending=True)[:, :per_box]
            places = np.arange(len(picks))[:, None] * per_box + np.arange(min(per_box, self.num_classes))
        results = [np.zeros((1, most * per_box, *rest), FLOAT32) for rest in ((4,), (), ())]
        for y, found in zip(results, (boxes[picks], labels, scores[picks, labels]), strict=True):
            y[0, places] = found
        return *results, np.array([len(picks)])

    def compose(self, codes: Value, scores: Value, anchors: Value) -> Results:
        most, classes, per_box = self.max_detections, self.num_classes, self.max_classes_per_detection
        count, thresholds = anchors.shape[0], self._thresholds
        codes, anchors = reshaped(codes, (count, codes.shape[2])), reshaped(anchors, (count, 4))
        boxes = Concat(axis=1)(*self._corners(codes, anchors, Exp()))
        scores = reshaped(scores, (count, scores.shape[2]))[:, scores.shape[2] - classes :]
        if self.use_regular_nms:
            limit = self._limit(count)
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

    def _corners(self, codes: Any, anchors: Any, exp: Callable[[Any], Any]) -> tuple[Any, Any]:
        """The low and the high one, from shifts and logarithms of sizes that are relative to the anchors."""
        scales = np.array(self.scales, FLOAT32).astype(FLOAT64)
        codes, anchors = codes[:, :4].astype(FLOAT64) / scales, anchors.astype(FLOAT64)
        centres = (codes[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(FLOAT32)
        halves = (0.5 * exp(codes[:, 2:]) * anchors[:, 2:]).astype(FLOAT32)
        return centres - halves, centres + halves

    @property
    def _thresholds(self) -> tuple[Any, Any]:
        """Of overlap and of score. A score may equal its threshold. A denormal would count as zero."""
        overlap, least = FLOAT32.type(self.nms_iou_threshold), FLOAT32.type(self.nms_score_threshold)
        return overlap, min(np.nextafter(least, -np.inf), least - np.finfo(FLOAT32).tiny)

    def _limit(self, boxes: Dim) -> int:
        """The most of one class that can be among the results."""
        limit = min(self.detections_per_class, self.max_detections)
        return min(limit, max(boxes, 1)) if isinstance(boxes, int) else limit

    def _check_attributes(self) -> None:
        for name in "max_detections", "num_classes", "max_classes_per_detection", "detections_per_class":
            if not 1 <= (count := getattr(self, name)) <= _MOST_DETECTIONS:
                raise Error(f"{name} must be from 1 to {_MOST_DETECTIONS}, not {count}")
        if not 0 < self.nms_iou_threshold <= 1:
            raise Error(f"nms_iou_threshold must be above 0 and at most 1, not {self.nms_iou_threshold}")
        if len(self.scales) != 4 or not all(0 < abs(scale) <= _LARGEST for scale in self.scales):
            raise Error(f"it needs 4 scales that are finite and not zero, but has {list(self.scales[:8])}")
        if not abs(self.nms_score_threshold) <= _LARGEST:
            raise Error(f"nms_score_threshold must be finite, not {self.nms_score_threshold}")


def _lengthened(x: Value, axis: int, size: Dim) -> Value:
    pads = tuple((0, size - own if number == axis else 0) for number, own in enumerate(x.shape))
    return x if x.shape[axis] == size else Pad(pads=pads)(x)
