"""TensorFlow spells a dilated convolution as SpaceToBatchND, a plain one and BatchToSpaceND. This makes it one node."""

from collections.abc import Collection

import numpy as np

from opsmith.formats.ordering import FileNode
from opsmith.formats.tensorflow.file import Body, Node, Operation, Producers, constant_of
from opsmith.ir.graph import Origin

BLOCKS = "space_to_batch"  # the attribute of such a node. Its further inputs are the pads and the crops.


def with_dilations(body: Body) -> Body:
    given = set(body.inputs)
    ends = (node for node in body.producers.values() if node.content.kind == "BatchToSpaceND")
    folded = {end.origin.name: node for end in ends if (node := _folded(end, body.producers, given))}
    return Body({**body.producers, **folded}, body.inputs, body.outputs) if folded else body


def _folded(end: Node, producers: Producers, given: Collection[str]) -> Node | None:
    def maker(node: Node | None, count: int, *kinds: str) -> Node | None:
        """What makes the first input of `node`, if it is one of these, with `count` inputs."""
        found = producers.get(node.inputs[0]) if node and node.inputs and node.inputs[0] not in given else None
        return found if found and found.content.kind in kinds and len(found.inputs) == count else None

    def numbers(node: Node) -> list[int] | None:
        array = constant_of(node.inputs[1], producers, given)
        is_short = isinstance(array, np.ndarray) and array.dtype.kind == "i" and array.size <= 3
        return array.ravel().tolist() if is_short else None

    # One along a single axis is a convolution of an image of one row.
    squeeze = maker(end, 1, "Squeeze")
    conv = maker(squeeze or end, 2, "Conv2D", "DepthwiseConv2dNative", "Conv3D")
    expand = maker(conv, 2, "ExpandDims")
    start = maker(expand or conv, 3, "SpaceToBatchND")
    if not (conv and start and len(end.inputs) == 3 and (blocks := numbers(start)) and blocks == numbers(end)):
        return None
    if squeeze or expand:
        is_row = expand and numbers(expand) in ([1], [-3]) and len(blocks) == 1
        if not (is_row and squeeze and _setting(squeeze, "squeeze_dims") in ("(1,)", "(-3,)")):
            return None
    rank = len(blocks) + 2 + bool(squeeze)
    ones, layout = repr((1,) * rank), "'NDHWC'" if conv.content.kind == "Conv3D" else "'NHWC'"
    plain = {"padding": "'VALID'", "strides": ones, "dilations": ones, "data_format": layout}
    if any(_setting(conv, name, wanted) != wanted for name, wanted in plain.items()):
        return None
    operation = Operation(conv.content.kind, conv.content.encoded, decoded={BLOCKS: tuple(blocks)})
    inputs = (start.inputs[0], conv.inputs[1], start.inputs[2], end.inputs[2])
    return FileNode(Origin(conv.origin.name, conv.origin.kind, end.origin.tensors), inputs, end.outputs, operation)


def _setting(node: Node, name: str, default: str = "") -> str:
    """As text, which can be compared whatever the file has put there."""
    return repr(node.content.attribute(name)) if name in node.content.encoded else default
