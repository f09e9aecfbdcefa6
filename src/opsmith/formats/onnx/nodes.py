"""From an ONNX node to a source node, checked against its operator's signature so that translations need not."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, defs

from opsmith.formats.onnx import names
from opsmith.formats.onnx.file import ModelFile
from opsmith.formats.ordering import FileNode
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.source import SourceNode

OLDEST_OPSET = 7  # an older one serves where an operator did not change in between

# Those whose inputs all broadcast against each other.
_BROADCASTING = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean", "PRelu", "Where", "And", "Or", "Xor"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
}


def broadcast_axes(kind: str) -> int | None:
    """If an operator's inputs broadcast: how many of their last axes take no part."""
    return 2 if kind == "MatMul" else 0 if kind in _BROADCASTING else None


def source_node(
    file: ModelFile,
    opsets: Mapping[str, int],
    node: FileNode[onnx.NodeProto],
    inputs: Sequence[Value | None],
    subgraph: Callable[[onnx.GraphProto], object],
) -> SourceNode:
    domain = names.domain(node.content.domain)
    if domain not in opsets:
        raise Error(f"the model imports no opset for the domain {domain or 'ai.onnx'!r}")
    version = opsets[domain]
    if schema := schema_of(names.text(node.content.op_type), version, domain):
        if not domain and schema_of(schema.name, OLDEST_OPSET, domain).since_version > version < OLDEST_OPSET:  # type: ignore[union-attr]
            raise UnsupportedError(f"opset {version}, which is older than {OLDEST_OPSET} (use onnx.version_converter)")
        _check(node.content, schema, version)
        _check_containers(inputs, schema)
    attributes = {
        names.text(it.name): subgraph(it.g) if it.type == AttributeProto.GRAPH else _value(it, file)
        for it in node.content.attribute
    }
    if len(attributes) < len(node.content.attribute):
        raise Error("an attribute is given twice")
    return SourceNode(node.origin.kind, version, attributes, inputs, len(node.outputs))


@functools.cache
def schema_of(name: str, version: int, domain: str) -> defs.OpSchema | None:
    """None for a custom operator. Exporters use some standard ones before the opset that brought them."""
    if not defs.has(name, domain):
        return None
    return defs.get_schema(name, version, domain) if defs.has(name, version, domain) else defs.get_schema(name, domain)


def _check(node: onnx.NodeProto, schema: defs.OpSchema, version: int) -> None:
    for what, tensors, most in ("inputs", node.input, schema.max_input), ("outputs", node.output, schema.max_output):
        if any(tensors[most:]):
            raise Error(f"it has {len(tensors)} {what}, but takes at most {most} in opset {version}")
    expected: dict[str, Any] = schema.attributes
    for attribute in node.attribute:
        name = names.text(attribute.name)
        if name not in expected:
            raise UnsupportedError(f"attribute {name!r}, which it does not have in opset {version}")
        if attribute.type != int(expected[name].type):
            raise Error(f"attribute {name!r} must be {expected[name].type.name.lower()}, not {_kind(attribute)}")


def _check_containers(inputs: Sequence[Value | None], schema: defs.OpSchema) -> None:
    for position, value in enumerate(inputs):
        if value is not None and isinstance(value.type, ContainerType):
            allowed = schema.inputs[min(position, len(schema.inputs) - 1)].types
            if all(type.startswith("tensor") for type in allowed):
                raise Error(f"input {position} must be a tensor, not {value.type}")


def _value(attribute: AttributeProto, file: ModelFile) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return names.text(attribute.s)
        case AttributeProto.TENSOR:
            return file.tensors.array(attribute.t)
        case AttributeProto.SPARSE_TENSOR:
            return file.tensors.sparse(attribute.sparse_tensor)
        case AttributeProto.TYPE_PROTO:
            return attribute.tp
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS:
            return tuple(map(names.text, attribute.strings))
    raise UnsupportedError(f"the {_kind(attribute)} attribute {names.text(attribute.name)!r}")


def _kind(attribute: AttributeProto) -> str:
    return str(AttributeProto.AttributeType.Name(attribute.type)).lower()
