"""Rewrites a graph towards TFLite's habits while its nodes are still opsmith's own."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from opsmith.formats.tflite.writing import calls
from opsmith.formats.tflite.writing.builtins import Builtin, builtin
from opsmith.formats.tflite.writing.integers import UINT8, labelled
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32
from opsmith.ops.activations import Clip, Gelu
from opsmith.ops.arithmetic import Add, Cast, Maximum, Minimum, Mul
from opsmith.ops.concat import Concat
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.functions import Erf
from opsmith.ops.gather import Resample
from opsmith.ops.matmul import MatMul
from opsmith.ops.pad import Pad
from opsmith.ops.quantized import Dequantize, FullyConnected, Quantize, Quantized, real, reinterpreted
from opsmith.ops.quantized.conversion import Reinterpret, relabelled
from opsmith.ops.quantized.movement import may_keep
from opsmith.ops.quantized.operations import Affine
from opsmith.ops.views import Reshape
from opsmith.passes.composition import expand
from opsmith.passes.constants import fold_constants, folded
from opsmith.passes.halves import widen_halves
from opsmith.passes.matching import inputs_of, number_in, scaling
from opsmith.passes.rewriting import rewrite

_PRODUCTS = (Conv, ConvTranspose, MatMul, Affine, FullyConnected)


def prepared(graph: Graph) -> Graph:
    """In float32 where it was in halves, and of operators that have spellings, as far as composing gets it."""
    graph = _with_labelled_ends(rewrite(_with_labelled_ends(graph), lambda node, _: _relabelled(node)))
    graph = rewrite(graph, lambda node, _: _with_plain_filters(node))
    graph = expand(widen_halves(rewrite(graph, lambda node, _: _opened(node))), _is_kept)
    return rewrite(rewrite(graph, lambda node, _: folded_labelled(node)), lambda node, _: _gelu(node))


def needs_int8(graph: Graph) -> bool:
    """Whether some product of uint8 has weights that only int8 can go with. Then all might as well be int8."""
    nodes = (node for node in graph.nodes if isinstance(node.op, Quantized) and isinstance(node.op.op, _PRODUCTS))
    return any(
        x.dtype == UINT8 and (weight.data is None or getattr(weight.type.quantization, "axis", None) is not None)
        for x, weight, *_ in (node.inputs for node in nodes)
    )


def folded_labelled(node: Node) -> Sequence[Value] | None:
    """`folded`, for quantized results too."""
    op, arrays = node.op, [x.data for x in node.inputs if x.data is not None]
    if not isinstance(op, Quantize | Quantized | Reinterpret) or len(arrays) < len(node.inputs) or op.symbols:
        return folded(node)
    (y,) = node.outputs
    return [labelled(op.evaluate(arrays, [y.type])[0], y.type.quantization, y.name)]


def is_table(node: Node) -> bool:
    """Whether a quantized node is a function of one 8-bit input."""
    op = node.op
    is_function = isinstance(op, Quantized) and isinstance(op.op, Elementwise) and not op.symbols and op.is_per_tensor
    return is_function and [x.dtype.itemsize for x in node.inputs] == [1]


def through_floats(node: Node) -> Value:
    """A quantized node, by way of real values."""
    op = node.op
    assert isinstance(op, Quantized)
    y: Value = op.op(*map(real, map(relabelled, node.inputs, op.inputs)))
    if op.output is None:
        return y
    y = Clip(low=op.low, high=op.high)(y) if np.isfinite([op.low, op.high]).any() else y
    return Quantize(dtype=op.dtype, quantization=op.output, rounding=op.rounding)(y)


def _is_kept(node: Node) -> bool:
    return isinstance(node.op, Builtin | Quantized) or calls.spelling_of(node.op) is not None


def _with_plain_filters(node: Node) -> Value | None:
    """A depthwise layer's few weights are unpacked now, since TFLite has them in an order that cuts across blocks."""
    if not (isinstance(node.op, Conv) and node.op.groups > 1 and node.inputs[1].shape[-1] == 1):
        return None
    x, weight, *bias = node.inputs
    factors = [it for blocks in inputs_of(weight, Reshape) for it in inputs_of(blocks, Mul)]
    if not factors or any((*inputs_of(it, Cast), it)[0].data is None for it in factors):
        return None
    y: Value = node.op(x, *fold_constants(Graph({}, {"": weight})).outputs.values(), *bias)
    return y


def _gelu(node: Node) -> Value | None:
    """Exporters write it as x * (1 + erf(x / sqrt(2))), with a half somewhere. TFLite has GELU, but no erf."""
    for factor, gate in itertools.permutations(node.inputs) if type(node.op) is Mul else ():
        for term, one in itertools.permutations(inputs_of(gate, Add), 2):
            scaled = next((scaling(it.node) for it in inputs_of(term, Erf) if it.node), None)
            if not (scaled and number_in(one) == 1 and math.isclose(scaled[1], math.sqrt(0.5), rel_tol=1e-6)):
                continue
            x, gain = (factor, 1) if factor is scaled[0] else (factor.node and scaling(factor.node)) or (None, 0)
            if x is scaled[0] and x.type == node.outputs[0].type:
                y: Value = Gelu()(x)
                return y if gain == 0.5 else y * (2 * gain)
    halved = scaling(node)
    doubled = halved and halved[0].node and scaling(halved[0].node)
    is_undone = halved and doubled and (halved[1], doubled[1]) == (0.5, 2) and inputs_of(doubled[0], Gelu)
    return doubled[0] if doubled and is_undone else None


def _opened(node: Node) -> Value | None:
    op = node.op
    if isinstance(op, Cast) and node.inputs[0].data is not None and node.inputs[0].dtype.name == "int4":
        return builtin("CAST", node.inputs, node.outputs[0].type) if op.dtype == FLOAT32 else None  # it stays small
    if isinstance(op, Quantized) and type(op.op) not in calls.in_integers and not is_table(node):
        return through_floats(node)
    return None


def _relabelled(node: Node) -> Value | None:
    """Readers move the plain integers of a quantized tensor. In a file, those should keep their quantization."""
    op = node.op
    if isinstance(op, Reinterpret):
        x = _source(node.inputs[0])
        return x if x.type.quantization == op.quantization else relabelled(x, op.quantization)
    if isinstance(op, Quantized | Dequantize):
        stated = op.inputs if isinstance(op, Quantized) else [op.quantization]
        inputs = tuple(map(reinterpreted, node.inputs, stated))
        return None if inputs == node.inputs else op(*inputs)
    if not (may_keep(op) or isinstance(op, Maximum | Minimum | Resample)):
        return None
    count = len(node.inputs) if isinstance(op, Concat | Pad | Maximum | Minimum) else 1
    moved, others = list(map(_source, node.inputs[:count])), node.inputs[count:]
    labels = {x.type.quantization for x in moved if x.data is None}
    if len(labels) != 1 or (label := labels.pop()) is None or label.axis is not None:
        return None
    inputs = (*(relabelled(x, label) for x in moved), *others)
    stated = tuple(x.type.quantization for x in inputs)
    return relabelled(Quantized(op=op, inputs=stated, dtype=moved[0].dtype.name, output=label)(*inputs), None)


def _source(x: Value) -> Value:
    return (*inputs_of(x, Reinterpret), x)[0]


def _with_labelled_ends(graph: Graph) -> Graph:
    """ONNX's integer inputs and outputs are plain. They get the quantization that the graph takes them to have."""
    labels: dict[Value, set[Quantization | None]] = {x: set() for x in graph.inputs.values() if not x.type.quantization}
    for node in graph.nodes:
        for x in labels.keys() & set(node.inputs):
            labels[x].add(node.op.quantization if isinstance(node.op, Reinterpret) else None)
    inputs = {
        x: Value(x.type.with_quantization(*found), x.name)
        for x, found in labels.items()
        if len(found) == 1 and None not in found and x not in graph.outputs.values()
    }
    graph = with_inputs(graph, inputs, lambda x: Reinterpret()(x))
    return graph.rebuilt({y: _source(y) for y in graph.outputs.values() if not y.type.quantization})


def with_inputs(graph: Graph, inputs: dict[Value, Value], restored: Callable[[Value], Value]) -> Graph:
    """With new inputs in the places of old ones. `restored` makes an old one of a new one."""
    found = {old: restored(new) for old, new in inputs.items()}
    for node in graph.nodes:
        if not found.keys().isdisjoint(node.inputs):
            results = node.with_inputs(found.get(x, x) for x in node.inputs).outputs
            found |= zip(node.outputs, results, strict=True)
    outputs, sizes = ({name: found.get(y, y) for name, y in it.items()} for it in (graph.outputs, graph.sizes))
    ins = {name: inputs.get(x, x) for name, x in graph.inputs.items()}
    return Graph(ins, outputs, graph.name, sizes, rules=graph.rules)
