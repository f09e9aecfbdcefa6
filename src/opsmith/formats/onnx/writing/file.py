"""A body as ONNX's messages."""

import dataclasses
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import onnx
from onnx import helper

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
    model.producer_name, model.producer_version = "opsmith", metadata.version("opsmith")
    _fill(model.graph, body, Path(graph.name).stem or "model", named, Names())
    helper.set_model_props(model, graph.metadata)
    sources = (*graph.inputs.values(), *graph.outputs.values())
    for info, x in zip((*model.graph.input, *model.graph.output), sources, strict=True):
        info.type.CopyFrom(type_proto(x.type, is_named=True))
        if x.type.quantization:
            info.doc_string = str(x.type.quantization)

    store(model, {name: x.data for x, name in named.items() if x.data is not None} | dict(defaults), path)


def _finished(body: Body, opset: int, small: dict[object, Value]) -> Body:
    """In the forms of an opset, with equal small constants shared and large broadcast ones left to Expand."""
    nodes: list[TargetNode] = []

    def stored(x: Value | None) -> Value | None:
        if x is None or x.data is None:
            return x
        once = unbroadcast(x.data)
        if x.data.nbytes > max(once.nbytes, _MOST_SHARED_BYTES) and x.dtype.name not in (*NARROW, "bfloat16"):
            nodes.append(TargetNode("Expand", [constant(once, x.name), vector(x.shape)], [Value(x.type)]))
            return nodes[-1].outputs[0]
        is_small = x.data.nbytes <= _MOST_SHARED_BYTES
        return small.setdefault((x.type, x.name, x.data.tobytes()), x) if is_small else x

    for node in (in_opset(node, opset) for node in body.nodes):
        # ONNX Runtime fails where it turns int8 weights into uint8 ones, if two of them share a zero point.
        is_weight = node.kind == "DequantizeLinear" and all(x is not None and x.is_constant for x in node.inputs)
        inputs = list(node.inputs if is_weight else map(stored, node.inputs))
        inner = {name: _finished(it, opset, small) for name, it in node.attributes.items() if isinstance(it, Body)}
        nodes.append(dataclasses.replace(node, inputs=inputs, attributes={**node.attributes, **inner}))
    return Body(body.inputs, nodes, body.outputs)


def _fill(graph: onnx.GraphProto, body: Body, title: str, named: Mapping[Value, str], node_names: Names) -> None:
    graph.name = title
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
