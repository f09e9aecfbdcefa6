"""SSD's prior boxes, and its choice among the boxes that it detects."""

import math

import numpy as np

from opsmith.formats import limits
from opsmith.formats.caffe.nodes import Source, means
from opsmith.formats.meanings.building import reshaped
from opsmith.ir import conditions, dims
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
_MOST_SHAPES = 1 << 10
_SAME_RATIO = 1e-6


@means("PriorBox", inputs=2)
def prior_box(node: Source) -> Value:
    """A row of corners, as fractions of the image, and a row of variances. Only the inputs' shapes count."""
    cells, image, extents = node.with_axes(0, 4, 4).shape[2:], node.with_axes(1, 4, 4).shape[2:], _extents(node)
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
    overlap, keep = node.number("nms_threshold", 0.3), node.attribute("keep_top_k", -1)
    if overlap < 0 or keep == 0 or keep > _MOST_DETECTIONS:
        raise Error(f"it needs an nms_threshold from 0 up, and a keep_top_k from 1 to {_MOST_DETECTIONS}")
    if node.number("eta", 1) < 1 and overlap > 0.5:
        raise UnsupportedError("an adaptive threshold (eta)")
    labels, scores, boxes = _candidates(node)

    # Each class of each image is a list of its own.
    batch, _, count = scores.shape
    lists, limit = batch * len(labels), dims.minimum(count, keep) if keep > 0 else count
    least = [FLOAT32.type(node.number("confidence_threshold", 0))] * ("confidence_threshold" in node.attributes)
    suppress = NonMaxSuppression(limit=limit)
    lone = reshaped(boxes, (lists, count, 4)), reshaped(scores, (lists, 1, count))
    picks = reshaped(suppress(*lone, FLOAT32.type(min(overlap, 1)), *least)[0], (batch, len(labels), limit))
    found = GatherElements(axis=2)(scores, valid := Maximum()(picks, 0))

    # The picks are in the right order already, so those that are kept need only close up.
    total, each = lists * limit, len(labels) * limit
    places = Where()(reshaped(picks, (total,)) < 0, scalar_size(total), Arange(length=total)())
    if keep > 0 and dims.minimum(each, keep) != each:
        ranked = reshaped(Where()(picks < 0, -np.inf, found), (batch, each))
        places = GatherElements(axis=1)(reshaped(places, ranked.shape), TopK(k=dims.minimum(each, keep))(ranked)[1])
    places, _ = TopK(k=places.type.size, largest=False)(reshaped(places, (places.type.size,)))

    heads = Arange(length=batch)().astype(FLOAT32)[:, None, None], constant(labels.astype(FLOAT32)[:, None]), found
    table = Concat(axis=3)(*(Expand(shape=found.shape)(it)[..., None] for it in heads), _taken(boxes, valid))
    rows = Gather()(Pad(pads=((0, 1), (0, 0)))(reshaped(table, (total, 7))), places)
    spare = batch * keep - rows.shape[0] if keep > 0 else 0
    return (rows if spare == 0 else Pad(pads=((0, spare), (0, 0)))(rows))[None, None]


def _candidates(node: Source) -> tuple[Array, Value, Value]:
    """The labels to detect; and their `top_k` scores, (batch, labels, count), each with its box."""
    classes, top_k = node.count("num_classes"), node.attribute("top_k", -1)
    batch, count = node.with_axes(0, 1).shape[0], node.with_axes(2, 3).shape[2] // 4
    scores = reshaped(node.input(1), (batch, count, classes)).swapaxes(1, 2)
    labels = np.arange(min(classes, _MOST_DETECTIONS), dtype=INT64)
    labels = labels[labels != node.attribute("background_label_id", 0)]
    if not len(labels) or classes > _MOST_DETECTIONS or top_k == 0:
        raise Error(f"it needs from 1 to {_MOST_DETECTIONS} classes to detect, and a top_k other than 0")
    is_shared = node.attribute("share_location", True)
    codes = reshaped(node.input(0), (batch, count, 1 if is_shared else classes, 4)).swapaxes(1, 2)
    scores, codes = _of_labels(scores, labels), codes if is_shared else _of_labels(codes, labels)
    priors, variances = (reshaped(node.input(2)[0, row], (count, 4)) for row in (0, -1))
    if not node.attribute("variance_encoded_in_target", False):
        conditions.require_equal(node.input(2).shape[1], 2, "its priors must have a row of boxes and one of variances")
    if top_k < 0 or dims.minimum(count, top_k) == count:
        return labels, scores, Expand(shape=(*scores.shape, 4))(_decoded(node, codes, priors, variances))
    scores, best = TopK(k=dims.minimum(count, top_k))(scores)
    if len(labels) * top_k < dims.typical(count):
        return labels, scores, _decoded(node, _taken(codes, best), Gather()(priors, best), Gather()(variances, best))
    return labels, scores, _taken(_decoded(node, codes, priors, variances), best)


def _taken(boxes: Value, positions: Value) -> Value:
    """From (batch, labels or 1, count, 4), at (batch, labels, fewer)."""
    boxes = Expand(shape=(*positions.shape[:2], *boxes.shape[2:]))(boxes)
    return GatherElements(axis=2)(boxes, Expand(shape=(*positions.shape, 4))(positions[..., None]))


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


def _decoded(node: Source, codes: Value, priors: Value, variances: Value) -> Value:
    """Corners, from codes that are relative to the priors."""
    low, high, code = priors[..., :2], priors[..., 2:], node.attribute("code_type", "CORNER")
    if not node.attribute("normalized_bbox", True):
        raise UnsupportedError("boxes in pixels")
    if not node.attribute("variance_encoded_in_target", False):
        codes = codes * variances
    if code == "CORNER":
        boxes = priors + codes
    elif code == "CORNER_SIZE":
        boxes = priors + codes * Concat(axis=-1)(high - low, high - low)
    elif code == "CENTER_SIZE":
        centres, halves = codes[..., :2] * (high - low) + (low + high) / 2, Exp()(codes[..., 2:]) * ((high - low) / 2)
        boxes = Concat(axis=3)(centres - halves, centres + halves)
    else:
        raise UnsupportedError(f"code_type {code}")
    return Clip(low=0, high=1)(boxes) if node.attribute("clip", False) else boxes


def _of_labels(x: Value, labels: Array) -> Value:
    first, last = int(labels[0]), int(labels[-1])
    return x[:, first : last + 1] if last - first < len(labels) else Gather(axis=1)(x, labels)
