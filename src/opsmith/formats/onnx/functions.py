"""Functions: a model's own, and those by which the specification defines some of its operators."""

from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import defs, helper

from opsmith.formats.onnx import names
from opsmith.formats.onnx.nodes import schema_of
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value


def standard_function(node: onnx.NodeProto, version: int, inputs: Sequence[Value | None]) -> onnx.FunctionProto | None:
    """The specification's body for this node, with the defaults of its attributes; None if it has none."""
    schema = schema_of(names.text(node.op_type), version, names.domain(node.domain))
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
        return None
    function = onnx.FunctionProto()
    function.ParseFromString(_body(schema, node, version, inputs))
    if not function.node:
        raise UnsupportedError("these inputs and attributes")
    function.attribute_proto.extend(it.default_value for it in schema.attributes.values() if it.default_value.type)
    return function


def bound(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.FunctionProto:
    """The function with the caller's attributes in place of the references to them."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    result = onnx.FunctionProto()
    result.CopyFrom(function)
    _bind(result.node, given)
    return result


def _bind(nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for attribute in list(node.attribute):
            if not attribute.ref_attr_name:
                _bind(attribute.g.node, given)
            elif attribute.ref_attr_name in given:
                name = names.text(attribute.name)
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)


def _body(schema: defs.OpSchema, node: onnx.NodeProto, version: int, inputs: Sequence[Value | None]) -> bytes:
    def closest(versions: Sequence[int]) -> int:
        return max((other for other in versions if other <= version), default=min(versions))

    if schema.has_function:  # type: ignore[attr-defined]
        return schema.get_function_with_opset_version(closest(schema.function_opset_versions))  # type: ignore[attr-defined]
    # The library's generators are native code that trusts its caller, so all that they read must be there.
    single = defs.OpSchema.FormalParameterOption.Single
    for position, parameter in enumerate(schema.inputs):
        if parameter.option == single and (position >= len(inputs) or inputs[position] is None):
            raise Error(f"input {position} is missing")
    present = {attribute.name for attribute in node.attribute}
    if missing := [name for name, it in schema.attributes.items() if it.required and name not in present]:
        raise Error(f"attribute {missing[0]!r} is missing")
    try:
        return schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            closest(schema.context_dependent_function_opset_versions),  # type: ignore[attr-defined]
            node.SerializeToString(),
            [_type(value).SerializeToString() for value in inputs],
        )
    except Exception as error:  # it has several kinds of its own
        raise Error(f"the specification gives it no meaning: {error}") from None


def _type(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    type = value.type
    dtype, sizes = (type.element, type.sizes) if isinstance(type, ContainerType) else (type.dtype, type.shape)
    shape = None if sizes is None else [size if isinstance(size, int) else None for size in sizes]
    tensor = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
    return helper.make_sequence_type_proto(tensor) if isinstance(type, ContainerType) else tensor
