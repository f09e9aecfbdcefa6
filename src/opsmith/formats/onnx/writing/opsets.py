"""Which opset a node needs, and the forms that it takes in later ones."""

import dataclasses
import functools
from collections.abc import Sequence

from onnx import TensorProto, defs

from opsmith.formats.onnx import names
from opsmith.formats.onnx.writing.nodes import OnnxNode, vector
from opsmith.formats.spelling import TargetNode
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import constant
from opsmith.ir.types import TensorType

OLDEST = 13  # the first with scales along an axis, and with today's Softmax
NEWEST = 26  # runtimes lag behind the specification


def schema(kind: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(kind, min(opset, defs.onnx_opset_version()))
    except defs.SchemaError:
        return None


def lowest_opset(node: TargetNode) -> int:
    """The first that has the operator with these attributes and element types."""
    reason = ""
    for opset in range(max(OLDEST, node.since if isinstance(node, OnnxNode) else 0), NEWEST + 1):
        form = in_opset(node, opset)
        types = (tuple(None if x is None else _type_text(x.type) for x in xs) for xs in (form.inputs, form.outputs))
        if (lack := _lack(form.kind, opset, tuple(form.attributes), *types)) is None:
            return opset
        reason = lack
    raise UnsupportedError(reason)


def in_opset(node: TargetNode, opset: int) -> TargetNode:
    """Spellings have an operator's oldest form."""
    inputs, attributes = list(node.inputs), dict(node.attributes)
    if node.kind.startswith("Reduce") and "axes" in attributes and opset >= (13 if node.kind == "ReduceSum" else 18):
        inputs.append(vector(attributes.pop("axes")))
    elif node.kind == "DFT" and opset >= 20:
        inputs.append(constant(attributes.pop("axis")))
    elif node.kind == "GridSample" and opset >= 20:
        attributes["mode"] = attributes["mode"].removeprefix("bi")
    else:
        return node
    return dataclasses.replace(node, inputs=inputs, attributes=attributes)


def formal(parameters: Sequence[defs.OpSchema.FormalParameter], place: int) -> defs.OpSchema.FormalParameter:
    """The last may stand for any number of operands."""
    return parameters[min(place, len(parameters) - 1)]


@functools.cache
def _lack(
    kind: str, opset: int, attributes: tuple[str, ...], inputs: tuple[str | None, ...], outputs: tuple[str | None, ...]
) -> str | None:
    """What keeps this opset from having such a node, if anything does."""
    if (found := schema(kind, opset)) is None or found.deprecated:
        return ""
    if unknown := set(attributes) - found.attributes.keys():
        return f"the attribute {min(unknown)!r}"
    if not found.min_input <= len(inputs) <= found.max_input or len(outputs) > found.max_output:
        return f"{len(inputs)} inputs and {len(outputs)} outputs"
    for parameters, types in (found.inputs, inputs), (found.outputs, outputs):
        for place, type in enumerate(types):
            if type is not None and type not in formal(parameters, place).types:
                return f"a {type}"
    return None


def _type_text(type: TensorType) -> str:
    """As schemas have it."""
    dtype = type.element if isinstance(type, ContainerType) else type.dtype
    text = f"tensor({TensorProto.DataType.Name(names.code(dtype)).lower()})"
    if isinstance(type, ContainerType):
        text = f"seq({text})" if type.is_list else text
        text = f"optional({text})" if type.is_optional else text
    return text
