"""Choosing among detected boxes."""

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, reshaped, scalar, widened
from opsmith.formats.meanings.indexing import sliced
from opsmith.formats.meanings.reshaping import broadcast_to
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir import dims
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.types import FLOAT32, INT32, INT64
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import Sum
from opsmith.ops.sorting import TopK
from opsmith.ops.suppression import NonMaxSuppression
from opsmith.ops.views import Expand


@translates("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
def non_max_suppression(node: Source) -> Results:
    version = int(node.kind.partition("V")[2] or 1)
    boxes, scores, limit = node.ranked(0, 2), node.ranked(1, 1), shapes.size(scalar(node.input(2), "the limit"))
    if version == 1:
        thresholds = [constant(np.float32(node.setting("iou_threshold", float, 0.5)))]
    else:
        thresholds = [widened(scalar(node.input(n), "a threshold")) for n in range(3, 5 if version > 2 else 4)]
    if version == 5 and ((sigma := node.input(5).data) is None or sigma.any()):
        raise UnsupportedError("soft suppression")
    is_padded = node.flag("pad_to_max_output_size")
    op = NonMaxSuppression(limit=limit if is_padded else dims.minimum(limit, scores.shape[0]))
    picks, total = op(_corners(boxes)[None], widened(scores)[None, None], *thresholds)
    picks, total = reshaped(picks, picks.shape[2:]), reshaped(total, ())
    if not is_padded:
        count = measured(total)
        picks = reshaped(sliced(picks, 0, 0, count), (count,))
    found = [Gather()(Pad(pads=((0, 1),))(scores), picks)] if version == 5 else []
    return Maximum()(picks, 0) if is_padded else picks, *found, total


@translates("CombinedNonMaxSuppression")
def combined(node: Source) -> Results:
    """Each class is suppressed by itself, and the best of all classes are kept. Zeros fill the results up."""
    boxes, scores = node.ranked(0, 4), node.ranked(1, 3)
    per_class, most = (shapes.size(scalar(node.input(position), "a limit")) for position in (2, 3))
    thresholds = [scalar(node.input(position), "a threshold") for position in (4, 5)]
    batch, count, classes = scores.shape
    most = dims.minimum(most, per_class * classes) if node.flag("pad_per_class") else most
    limit, sets = dims.minimum(dims.minimum(per_class, most), count), boxes.shape[2]
    if sets != 1:  # each class has its own boxes
        boxes, sets = broadcast_to(boxes, (batch, count, classes, 4)), classes
    boxes, scores = reshaped(boxes, (batch, count, sets, 4)).swapaxes(1, 2), scores.swapaxes(1, 2)
    rows = reshaped(scores, (batch * sets, classes if sets == 1 else 1, count))
    picks, _ = NonMaxSuppression(limit=limit)(_corners(reshaped(boxes, (batch * sets, count, 4))), rows, *thresholds)
    picks = cast(reshaped(picks, (batch, classes, limit)), INT64)
    candidates = Where()(picks < 0, -np.inf, GatherElements(axis=2)(scores, picks))
    kept = dims.minimum(most, classes * limit)
    found, order = TopK(k=kept)(reshaped(candidates, (batch, classes * limit)))
    picks, labels = GatherElements(axis=1)(reshaped(picks, (batch, classes * limit)), order), order / limit
    places = Expand(shape=(batch, kept, 4))((picks if sets == 1 else labels * count + picks)[..., None])
    chosen = GatherElements(axis=1)(reshaped(boxes, (batch, sets * count, 4)), places)
    chosen, is_found = Clip(low=0, high=1)(chosen) if node.flag("clip_boxes", True) else chosen, picks >= 0
    results = (
        Where()(is_found[..., None], chosen, 0),
        *(Where()(is_found, y, 0) for y in (found, cast(labels, FLOAT32))),
    )
    padded = (Pad(pads=((0, 0), (0, most - kept), (0, 0))[: y.rank])(y) for y in results)
    return *padded, Sum(axes=(1,))(cast(is_found, INT32))


def _corners(boxes: Value) -> Value:
    """The low corner and then the high one. A file may give any two that are opposite."""
    first, second = widened(boxes)[..., :2], widened(boxes)[..., 2:]
    return Concat(axis=-1)(Minimum()(first, second), Maximum()(first, second))
