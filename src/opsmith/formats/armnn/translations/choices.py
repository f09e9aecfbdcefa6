"""Layers that choose: between branches, and among detected boxes."""

from opsmith.formats.armnn.nodes import Source, means, moves
from opsmith.formats.meanings import broadcasting
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.detection import DetectionPostProcess
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import BOOL
from opsmith.ops.logic import Where
from opsmith.ops.quantized import real


@moves("Switch")
def switch(node: Source) -> Results:
    """Its outputs are for a false and a true condition. Both branches are computed, and their Merge chooses."""
    node.input(1)
    return node.input(0), node.input(0)


@means("Merge")
def merge(node: Source) -> Value:
    """Whichever input is live. If no Switch parts them then both are, and it is the first."""
    a, b = node.input(0), node.input(1)
    for condition, side in node.branches[0].items():
        if node.branches[1].get(condition, side) != side:
            truth = cast(real(condition), BOOL)
            truth = reshaped(truth, ()) if truth.type.size == 1 else truth
            return Where()(*broadcasting.aligned([truth, a, b] if side else [truth, b, a]))
    return a


@means("DetectionPostProcess")
def detection_post_process(node: Source) -> Results:
    settings = vars(node.settings)
    scales = tuple(settings.pop(f"{name}_scale") for name in "yxhw")
    if not settings["use_regular_nms"]:
        settings["detections_per_class"] = 1  # it is not used, and may be anything
    anchors = reshaped(node.constant("anchors"), (-1, 4))
    return DetectionPostProcess(scales=scales, **settings)(node.ranked(0, 3), node.ranked(1, 3), anchors)
