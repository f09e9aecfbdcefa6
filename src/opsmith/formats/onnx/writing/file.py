"""A body as ONNX's messages."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from opsmith.formats.onnx.writing.nodes import Body, vector
from opsmith.formats.onnx.writing.opsets import NEWEST, in_opset, lowest_opset
from opsmith.formats.onnx.writing.scopes import bodies, nested
from opsmith.formats.onnx.writing.storage import store
from opsmith.formats.onnx.writing.types import type_proto
from opsmith.formats.spelling import TargetNode, tensor_names
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph, Value, constant
from opsmith.ir.names import Names
from opsmith.ir.types import NARROW, Array, unbroadcast

_MOST_SHARED_BYTES = 1 << 17  # a table for int16
_MOST_OWN_BYTES = 128  # shape inference reads sizes and axes only from the graph that uses them
# The places of an operator's weight and of its zero point.
_WEIGHT_ZEROS = {"DequantizeLinear": (0, 2), "MatMulInteger": (1, 3), "QLinearConv": (3, 5), "QLinearMatMul": (3, 5)}


def write_model(graph: Graph, body: Body, defaults: Mapping[str, Array], path: Path) -> None:
    """`graph` is the source, which names the body's ends. An input that has a default may be left out of a run."""
    # An element type needs an opset that knows it, even if no node touches it.
    ends = [TargetNode("Identity", [x], [x]) for x in (*body.inputs, *body.outputs)]
    try:
        opset = max(map(lowest_opset, [*ends, *nested(body)]))
    except UnsupportedError as error:
        raise Error(f"ONNX, up to opset {NEWEST}, cannot hold {error}") from None
    body = _finished(body, opset, {})
    nodes = list(nested(body))
    inputs, outputs = (
        dict(zip(keys, values, strict=True))
        for keys, values in ((graph.inputs, body.inputs), (graph.outputs, body.outputs))
    )
    taken = Names([*inputs, *outputs])
    named = tensor_names(nodes, inputs, outputs, taken, terse=True)
    named |= {x: taken.unique(x.name) for node in nodes for it in bodies(node) for x in it.inputs if x not in named}

    opsets = [helper.make_opsetid("", opset)]
    model = onnx.ModelProto(ir_version=helper.find_min_ir_version_for(opsets), opset_import=opsets)
    model.producer_name = "opsmith"
    _fill(model.graph, body, Path(graph.name).stem or "model", named, Names())
    helper.set_model_props(model, graph.metadata)
    sources = (*graph.inputs.values(), *graph.outputs.values())
    for info, x in zip((*model.graph.input, *model.graph.output), sources, strict=True):
        info.type.CopyFrom(type_proto(x.type, is_named=True))
        if x.type.quantization:
            info.doc_string = str(x.type.quantization)

    held = {*body.constants, *(x for node in nodes for it in bodies(node) for x in it.constants)}
    weights = {name: x.data for x, name in named.items() if x.data is not None and x not in held}
    store(model, {**weights, **defaults}, path)


def _finished(body: Body, opset: int, shared: dict[object, Value]) -> Body:
    """In the forms of an opset, with equal small constants shared and large broadcast ones left to Expand."""
    nodes: list[TargetNode] = []
    own: dict[object, Value] = {}

    def stored(x: Value | None) -> Value | None:
        if x is None or x.data is None:
            return x
        once = unbroadcast(x.data)
        if x.data.nbytes > max(once.nbytes, _MOST_SHARED_BYTES) and x.dtype.name not in (*NARROW, "bfloat16"):
            nodes.append(TargetNode("Expand", [constant(once, x.name), vector(x.shape)], [Value(x.type)]))
            return nodes[-1].outputs[0]
        if x.data.nbytes > _MOST_SHARED_BYTES:
            return x
        holder = own if x.data.nbytes <= _MOST_OWN_BYTES else shared
        return holder.setdefault((x.type, x.name, x.data.tobytes()), constant(x.data, x.name))

    for node in (in_opset(node, opset) for node in body.nodes):
        inputs = list(map(stored, node.inputs))
        # ONNX Runtime fails where it turns int8 weights into uint8 ones, if two of them share a zero point.
        if place := _WEIGHT_ZEROS.get(node.kind):
            weight, zero = (inputs[n] if n < len(inputs) else None for n in place)
            if weight is not None and weight.is_constant and zero is not None and zero.is_constant:
                inputs[place[1]] = constant(zero.data)
        inner = {name: _finished(it, opset, shared) for name, it in node.attributes.items() if isinstance(it, Body)}
        nodes.append(dataclasses.replace(node, inputs=inputs, attributes={**node.attributes, **inner}))
    return Body(body.inputs, nodes, body.outputs, list(own.values()))


def _fill(graph: onnx.GraphProto, body: Body, title: str, named: Mapping[Value, str], node_names: Names) -> None:
    graph.name = title.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    graph.initializer.extend(
        numpy_helper.from_array(x.data, named[x]) for x in body.constants if x.data is not None and x in named
    )
    graph.input.extend(helper.make_value_info(named[x], type_proto(x.type)) for x in body.inputs)
    graph.output.extend(helper.make_value_info(named[y], type_proto(y.type)) for y in body.outputs)
    for node in body.nodes:
        proto = graph.node.add(op_type=node.kind)
        if not node.kind.endswith("uantizeLinear") and (stem := next((it.name for it in node.origins if it.name), "")):
            proto.name = node_names.unique(stem)
        proto.input.extend("" if x is None else named[x] for x in node.inputs)
        while proto.input and not proto.input[-1]:
            proto.input.pop()
        proto.output.extend(named[y] for y in node.outputs)
        for name, value in node.attributes.items():
            if isinstance(value, Body):
                inner = proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
                _fill(inner, value, name, named, node_names)
            else:
                proto.attribute.append(helper.make_attribute(name, value))
