"""Sequences and optionals."""

from typing import Any

from opsmith.formats.onnx import containers, names
from opsmith.formats.onnx.writing.nodes import spelt_as
from opsmith.formats.onnx.writing.types import type_proto
from opsmith.formats.spelling import TargetNode, spells
from opsmith.ir.graph import Node

_NAMES = {
    containers.MakeList: "SequenceConstruct",
    containers.ListLength: "SequenceLength",
    containers.ListItem: "SequenceAt",
    containers.ListInsert: "SequenceInsert",
    containers.ListErase: "SequenceErase",
    containers.JoinList: "ConcatFromSequence",
    containers.SplitToList: "SplitToSequence",
    containers.MakeOptional: "Optional",
    containers.HasValue: "OptionalHasElement",
    containers.TakeValue: "OptionalGetElement",
}


@spells("onnx", *_NAMES)
def container(node: Node) -> list[TargetNode]:
    op: Any = node.op
    if not node.inputs and isinstance(op, containers.MakeList):
        return spelt_as(node, "SequenceEmpty", dtype=names.code(op.result.element))  # type: ignore[attr-defined]
    if not node.inputs:
        return spelt_as(node, "Optional", type=type_proto(op.result).optional_type.elem_type)
    settings: dict[str, Any] = {name: getattr(op, name, None) for name in ("axis", "new_axis", "keepdims")}
    return spelt_as(node, _NAMES[type(op)], *node.inputs, **settings)
