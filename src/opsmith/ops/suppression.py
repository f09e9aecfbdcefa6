"""Choosing among boxes that overlap."""

from collections.abc import Sequence
from operator import or_

import numpy as np

from opsmith import lang
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, INT32, INT64, Array, TensorType, common_dtype
from opsmith.lang import Traced
from opsmith.ops.sorter import Sorter, sort_key, stable_order

_BAD_OVERLAP = "the threshold of overlap must be from 0 to 1"


class NonMaxSuppression(Operator):
    """For each image and class, pick boxes from the highest score down, passing over those that overlap a pick.

    `boxes` is (images, n, 4), each a low corner and then a high one, and `scores` is (images, classes, n). Two boxes
    overlap if their intersection over their union exceeds `overlap`. Only scores above `threshold`, if given, count.
    Gives the picks as (images, classes, limit), filled up with -1, and their counts as (images, classes), in int32.
    """

    limit: Dim

    dtypes = ("float32",)
    examples = [
        Example(("b", "n", 4), ("b", 2, "n"), np.array(0.05, np.float32), limit=dims.symbol("n")),
        Example((1, "n", 4), (1, "c", "n"), np.array(0, np.float32), (), limit=3),
    ]

    def infer(
        self, boxes: TensorType, scores: TensorType, overlap: TensorType, threshold: TensorType | None = None
    ) -> tuple[TensorType, TensorType]:
        common_dtype(boxes, scores, overlap, threshold)
        complaint = f"boxes {boxes} and scores {scores} must be (images, n, 4) and (images, classes, n)"
        if boxes.rank != 3 or scores.rank != 3:
            raise Error(complaint)
        for sizes in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
            conditions.require_equal(*sizes, complaint)
        if overlap.rank or (threshold and threshold.rank):
            raise Error("the thresholds must be scalars")
        conditions.require_at_least(self.limit, 0, "the limit cannot be negative")
        conditions.require_at_least(2**31 - 1, scores.shape[2], "there are too many boxes")
        return TensorType(INT32, (*scores.shape[:2], self.limit)), TensorType(INT32, scores.shape[:2])

    def reference(
        self, boxes: Array, scores: Array, overlap: Array, threshold: Array | None = None
    ) -> tuple[Array, Array]:
        if not 0 <= overlap <= 1:
            raise Error(_BAD_OVERLAP)
        picks = np.full((*scores.shape[:2], dims.evaluate(self.limit, {})), -1)
        for image, label in np.ndindex(scores.shape[:2]):
            low, high = boxes[image, :, :2], boxes[image, :, 2:]
            areas, left = (high - low).prod(1), stable_order(scores[image, label], 0, descending=True)
            if threshold is not None:
                left = left[scores[image, label, left] > threshold]
            for slot in range(picks.shape[2]):
                if not left.size:
                    break
                picks[image, label, slot], best, left = left[0], left[0], left[1:]
                common = np.maximum(np.minimum(high[left], high[best]) - np.maximum(low[left], low[best]), 0).prod(1)
                left = left[~(common / (areas[left] + areas[best] - common) > overlap)]
        return picks, (picks >= 0).sum(2)

    def kernel(
        self,
        y: tuple[lang.Buffer, lang.Buffer],
        boxes: lang.Buffer,
        scores: lang.Buffer,
        overlap: lang.Buffer,
        threshold: lang.Buffer | None = None,
    ) -> None:
        (picks, counts), lanes = y, lang.target().lanes
        candidates = Sorter.of(scores.shape[2], scores.dtype)
        picked = lang.scratch((4, self.limit + lanes), private=True)
        for image, label in lang.grid(*scores.shape[:2]):
            most = overlap[()]
            lang.check((most >= 0) & (most <= 1), _BAD_OVERLAP)
            for span in lang.spans(self.limit):
                picks[image, label, span] = -1
            count = lang.var(lang.constant(0, INT64))
            for slot in lang.loop(_ranked(candidates, scores.at(image, label), threshold)):
                with lang.when((done := lang.index(count.value)) < self.limit):
                    box = [boxes[image, candidates.position(slot), side] for side in range(4)]
                    covered = lang.var(lang.constant(False, BOOL, lanes))
                    for start in lang.loop(0, done, lanes):
                        covered.value |= (
                            _overlap(box, [picked[side, lang.Span(start, lanes)] for side in range(4)]) > most
                        )
                    with lang.when(~covered.value.fold(or_)):
                        for side in range(4):
                            picked[side, lang.Span(done, lanes)] = box[side]  # its copies fill the last vector
                        picks[image, label, done] = candidates.position(slot).astype(INT32)
                        count.value += 1
            counts[image, label] = count.value.astype(INT32)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 16 * inputs[1].size


def _ranked(candidates: Sorter, scores: lang.Buffer, threshold: lang.Buffer | None) -> lang.Index:
    """List the scores that count, the highest first, and give their number."""
    count, least = lang.var(lang.constant(0, INT64)), threshold[()] if threshold else None

    def counts(score: Traced) -> Traced:
        return lang.constant(True, BOOL) if least is None else score > least

    for span in lang.spans(scores.shape[0]):
        with lang.when(counts(scores[span]).fold(or_)):
            for box in lang.loop(span.start, lang.index(span.start) + span.lanes):
                score = scores[box]
                candidates.put(lang.index(count.value), sort_key(score, descending=True), box)
                count.value += counts(score).astype(INT64)
    candidates.sort(total := lang.index(count.value))
    return total


def _overlap(a: Sequence[Traced], b: Sequence[Traced]) -> Traced:
    """Intersection over union. For a box that is empty or inside out, it is zero or NaN."""
    height, width = (lang.maximum(lang.minimum(a[n + 2], b[n + 2]) - lang.maximum(a[n], b[n]), 0.0) for n in range(2))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return height * width / (first + second - height * width)
