"""SSD's prior boxes, and its choice among the boxes that it detects."""

import math

import numpy as np

from opsmith.formats import limits
from opsmith.formats.building import reshaped
from opsmith.formats.caffe.nodes import Source, means
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import FLOAT32, INT64, Array, TensorType
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.concat import Concat
from opsmith.ops.functions import Exp
from opsmith.ops.gather import Gather, GatherElements
from opsmith.ops.logic import Where
from opsmith.ops.pad import Pad
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.sorting import TopK
from opsmith.ops.suppression import NonMaxSuppression
from opsmith.ops.views import Expand

_MOST_DETECTIONS = 1 << 20
_MOST_SHAPES = 1 << 12
_SAME_RATIO = 1e-6


@means("PriorBox", inputs=2)
def prior_box(node: Source) -> Value:
    """A row of corners, as fractions of the image, and a row of variances. Only the inputs' shapes count."""
    cells, image, extents = node.ranked(0, 4, 4).shape[2:], node.ranked(1, 4, 4).shape[2:], _extents(node)
    shape = (*cells, len(extents), 4)
    limits.plausible(TensorType(FLOAT32, shape))
    offset, sides = node.number("offset", 0.5), []
    for axis, side in (1, "w"), (0, "h"):
        size = node.attribute(f"img_{side}", node.attribute("img_size", 0)) or _real(image[axis])
        step = node.number(f"step_{side}", node.number("step", 0)) or size / _real(cells[axis])
        centres = (Arange(length=cells[axis])().astype(FLOAT32) + offset) * step
        centres = reshaped(centres, (cells[axis], *[1] * (3 - axis)))
        halves = extents[:, axis, None] / 2
        sides.append([Expand(shape=(*shape[:3], 1))((centres + half) / size) for half in (-halves, halves)])
    (left, right), (top, bottom) = sides
    corners = Concat(axis=3)(left, top, right, bottom)
    corners = Clip(low=0, high=1)(corners) if node.attribute("clip", False) else corners
    variances = np.array(node.attribute("variance", (0.1,)), FLOAT32)
    if len(variances) not in (1, 4):
        raise Error(f"it needs one variance or four, but has {len(variances)}")
    rows = corners, Expand(shape=shape)(constant(variances))
    return Concat(axis=1)(*(reshaped(row, (1, 1, dims.product(shape))) for row in rows))


@means("DetectionOutput", inputs=3)
def detection_output(node: Source) -> Value:
    """Rows of image, label, score and corners, by image, then label, then falling score. Zeros fill the rest."""
    classes, background = node.count("num_classes"), node.attribute("background_label_id", 0)
    batch, count = node.ranked(0, 1).shape[0], node.ranked(2, 3).shape[2] // 4
    scores = reshaped(node.input(1), (batch, count, classes)).swapaxes(1, 2)
    is_shared = node.attribute("share_location", True)
    boxes = _decoded(node, reshaped(node.input(0), (batch, count, 1 if is_shared else classes, 4)).swapaxes(1, 2))
    labels = np.arange(classes, dtype=INT64)
    labels = labels[labels != background]
    overlap, top_k, keep = (
        node.number("nms_threshold", 0.3),
        node.attribute("top_k", -1),
        node.attribute("keep_top_k", -1),
    )
    if not len(labels) or overlap < 0 or 0 in (top_k, keep) or keep > _MOST_DETECTIONS:
        raise Error(f"it needs a class to detect, nms_threshold from 0 up, and limits from 1 to {_MOST_DETECTIONS}")
    if node.number("eta", 1) < 1 and overlap > 0.5:
        raise UnsupportedError("an adaptive threshold (eta)")

    # From here on, each class of each image is a list of its own.
    lists, scores, boxes = (
        batch * len(labels),
        _of_labels(scores, labels),
        boxes if is_shared else _of_labels(boxes, labels),
    )
    boxes = Expand(shape=(*scores.shape, 4))(boxes)
    if top_k > 0 and dims.minimum(count, top_k) != count:
        count = dims.minimum(count, top_k)
        scores, best = TopK(k=count)(scores)
        boxes = GatherElements(axis=2)(boxes, Expand(shape=(*best.shape, 4))(best[..., None]))
    limit = dims.minimum(count, keep) if keep > 0 else count
    least = [FLOAT32.type(node.number("confidence_threshold", 0))] * ("confidence_threshold" in node.attributes)
    boxes, scores = reshaped(boxes, (lists, count, 4)), reshaped(scores, (lists, 1, count))
    picks, _ = NonMaxSuppression(limit=limit)(boxes, scores, FLOAT32.type(min(overlap, 1)), *least)

    # A pick's place among all picks is its place in the result, once those that are not kept have gone.
    total, each = lists * limit, len(labels) * limit
    found = GatherElements(axis=2)(scores, Maximum()(picks, 0))
    places = Where()(reshaped(picks, (total,)) < 0, scalar_size(total), Arange(length=total)())
    if keep > 0 and dims.minimum(each, keep) != each:
        ranked = reshaped(Where()(picks < 0, -np.inf, found), (batch, each))
        places = GatherElements(axis=1)(reshaped(places, ranked.shape), TopK(k=dims.minimum(each, keep))(ranked)[1])
    places, _ = TopK(k=places.type.size, largest=False)(reshaped(places, (places.type.size,)))

    shape = batch, len(labels), limit
    chosen = GatherElements(axis=1)(boxes, Expand(shape=(lists, limit, 4))(Maximum()(picks, 0).swapaxes(1, 2)))
    images = Arange(length=batch)().astype(FLOAT32)[:, None, None, None]
    heads = (Expand(shape=(*shape, 1))(it) for it in (images, constant(labels.astype(FLOAT32)[:, None, None])))
    table = Concat(axis=3)(*heads, reshaped(found, (*shape, 1)), reshaped(chosen, (*shape, 4)))
    rows = Gather()(Pad(pads=((0, 1), (0, 0)))(reshaped(table, (total, 7))), places)
    spare = batch * keep - rows.shape[0] if keep > 0 else 0
    return (rows if spare == 0 else Pad(pads=((0, spare), (0, 0)))(rows))[None, None]


def _real(size: Dim) -> Value:
    return scalar_size(size).astype(FLOAT32)


def _extents(node: Source) -> Array:
    """The height and width of each box around a cell, in pixels."""
    smallest, largest = node.attribute("min_size"), node.attribute("max_size", ())
    given, flips = node.attribute("aspect_ratio", ()), node.attribute("flip", True)
    if len(largest) not in (0, len(smallest)) or not all(0 < it < math.inf for it in (*smallest, *largest, *given)):
        raise Error("its sizes and ratios must be above 0, with a max_size for every min_size or for none")
    if len(smallest) * (len(given) + 1) > _MOST_SHAPES:
        raise Error(f"it has more than {_MOST_SHAPES} shapes of box")
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - other) >= _SAME_RATIO for other in ratios):
            ratios += [ratio, 1 / ratio] if flips else [ratio]
    extents = []
    for number, size in enumerate(smallest):
        squares = [size, math.sqrt(size * largest[number])] if largest else [size]
        extents += [(side, side) for side in squares] + [(size / math.sqrt(r), size * math.sqrt(r)) for r in ratios[1:]]
    with np.errstate(over="ignore"):
        return np.array(extents, FLOAT32)


def _decoded(node: Source, codes: Value) -> Value:
    """Corners, from (batch, classes, priors, 4) that are relative to the priors."""
    priors = reshaped(node.input(2)[0], (node.input(2).shape[1], codes.shape[2], 4))
    low, high, code = priors[0, :, :2], priors[0, :, 2:], node.attribute("code_type", "CORNER")
    if not node.attribute("normalized_bbox", True):
        raise UnsupportedError("boxes in pixels")
    if not node.attribute("variance_encoded_in_target", False):
        codes = codes * priors[1]
    if code == "CORNER":
        boxes = priors[0] + codes
    elif code == "CORNER_SIZE":
        boxes = priors[0] + codes * Concat(axis=1)(high - low, high - low)
    elif code == "CENTER_SIZE":
        centres, halves = codes[..., :2] * (high - low) + (low + high) / 2, Exp()(codes[..., 2:]) * ((high - low) / 2)
        boxes = Concat(axis=3)(centres - halves, centres + halves)
    else:
        raise UnsupportedError(f"code_type {code}")
    return Clip(low=0, high=1)(boxes) if node.attribute("clip", False) else boxes


def _of_labels(x: Value, labels: Array) -> Value:
    first, last = int(labels[0]), int(labels[-1])
    return x[:, first : last + 1] if last - first < len(labels) else Gather(axis=1)(x, labels)
