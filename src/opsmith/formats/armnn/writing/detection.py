"""The spelling of an SSD's last step."""

import dataclasses

from opsmith.formats.armnn.writing.layers import Layers, sizes, spells
from opsmith.formats.meanings.detection import DetectionPostProcess
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.types import TensorType


@spells(DetectionPostProcess)
def post_process(
    layers: Layers, op: DetectionPostProcess, _: TensorType, codes: Value, scores: Value, anchors: Value
) -> list[Value]:
    if anchors.data is None:
        raise UnsupportedError("anchors that are not constant")
    # Arm NN takes four numbers for each box, and one score for the background, whatever the shapes say.
    inputs = [
        _columns(layers, codes, 0, 4),
        _columns(layers, scores, sizes(scores)[2] - op.num_classes - 1, op.num_classes + 1),
    ]
    settings = dataclasses.asdict(op)
    settings |= zip((f"{name}_scale" for name in "yxhw"), settings.pop("scales"), strict=True)
    results = op.output_types([codes.type, scores.type, anchors.type])
    return layers.add_several("DetectionPostProcess", inputs, results, anchors=anchors, **settings)


def _columns(layers: Layers, x: Value, start: int, count: int) -> Value:
    """Those before the first are zeros."""
    y = x.type.with_shape((*x.shape[:2], count))
    if start < 0:
        return layers.add("Pad", [x], y, pads=[0, 0, 0, 0, -start, 0])
    return x if x.type == y else layers.add("Slice", [x], y, begin=[0, 0, start], size=sizes(y))
