"""Non-maximum suppression that lowers the scores of overlapping boxes, and does not only drop them."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from opsmith import lang
from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT64, Array, TensorType

Decay = Literal["hard", "linear", "gaussian"]
KERNELS: tuple[Decay, ...] = get_args(Decay)


class SoftSuppression(Operator, register=False):
    """The score that each box has when it is picked, or -inf if it never is. Class 0 is never picked.

    `scores` is (n, classes), `boxes` (n, classes, 4) and `images` (n,). Scores above `score_threshold` are picked from
    the highest down. Each pick lowers the others of its class and image, which drop out below `nms_score_threshold`.
    """

    decay: Decay
    score_threshold: float
    iou_threshold: float
    sigma: float
    nms_score_threshold: float

    dtypes = ("float32",)

    def infer(self, scores: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        if self.decay == "gaussian" and self.sigma <= 0:
            raise Error(f"sigma must be above zero, not {self.sigma}")
        return scores

    def reference(self, scores: Array, boxes: Array, images: Array) -> Array:
        y = np.full_like(scores, -math.inf)
        for label in range(1, scores.shape[1]):
            left = np.where(scores[:, label] > self.score_threshold, scores[:, label], -math.inf)
            while left.size and left[best := left.argmax()] > -math.inf:
                y[best, label], left[best] = left[best], -math.inf
                others = (images == images[best]) & (left > -math.inf)
                left[others] = self._lowered(left[others], boxes[others, label].T, boxes[best, label], np)
        return y

    def kernel(self, y: lang.Buffer, scores: lang.Buffer, boxes: lang.Buffer, images: lang.Buffer) -> None:
        count, classes = scores.shape
        left = lang.scratch((count,), private=True)
        for (label,) in lang.grid(classes):
            candidates = lang.var(lang.constant(0, INT64))
            for box in lang.loop(count):
                counts = (scores[box, label] > self.score_threshold) & (label > 0)
                left[box], y[box, label] = lang.where(counts, scores[box, label], -math.inf), -math.inf
                candidates.value += counts.astype(INT64)
            for _ in lang.loop(lang.index(candidates.value)):
                top, place = lang.var(lang.constant(-math.inf, y.dtype)), lang.var(lang.constant(0, INT64))
                for box in lang.loop(count):
                    place.value = lang.where(left[box] > top.value, box.astype(INT64), place.value)
                    top.value = lang.maximum(left[box], top.value)
                with lang.when(top.value > -math.inf):
                    best = lang.index(place.value)
                    y[best, label], left[best] = top.value, -math.inf
                    picked = [boxes[best, label, side] for side in range(4)]
                    for box in lang.loop(count):
                        with lang.when((images[box] == images[best]) & (left[box] > -math.inf)):
                            sides = [boxes[box, label, side] for side in range(4)]
                            left[box] = self._lowered(left[box], sides, picked, lang)

    def _lowered(self, score: Any, a: Sequence[Any] | Array, b: Sequence[Any] | Array, maths: Any) -> Any:
        """`maths` is NumPy or `lang`."""
        width, height = (
            maths.maximum(maths.minimum(a[n + 2], b[n + 2]) - maths.maximum(a[n], b[n]), 0.0) for n in range(2)
        )
        first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        overlap = width * height / (first + second - width * height)
        if self.decay == "gaussian":
            score = score * maths.exp(-overlap * overlap / self.sigma)
        else:
            lowered = score * (1 - overlap if self.decay == "linear" else 0)
            score = maths.where(overlap < self.iou_threshold, score, lowered)
        return maths.where(score >= self.nms_score_threshold, score, -math.inf)
