"""Makes the quantized graph, once it is settled how each tensor is stored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opsmith.ir.control import Control
from opsmith.ir.graph import Graph, Node, Value, constant, originating
from opsmith.ir.types import FLOAT32, Array, TensorType
from opsmith.ops.arithmetic import Div, Mul
from opsmith.ops.quantized import Quantize, quantized, real
from opsmith.ops.quantized.operations import Affine, FullyConnected
from opsmith.quantization import traits
from opsmith.quantization.layers import Layer, layers_of
from opsmith.quantization.naming import Followed
from opsmith.quantization.placement import Placement
from opsmith.quantization.preparing import prepared
from opsmith.quantization.schemes import Encoding
from opsmith.quantization.weights import Storage, corrected_bias, rounded, summed_bias, summed_weight

_SMALLEST_TABLE = 1024  # elements. What is not a layer's weight may be a list of exact numbers, so must be worth it.


@dataclass(frozen=True)
class Plan:
    graph: Followed
    storage: Storage  # of weights, unless they are among the `exceptions`
    exceptions: Mapping[Value, Storage] = field(default_factory=dict)  # by weight, or an If's or Loop's first output
    encodings: Mapping[Value, Encoding] = field(default_factory=dict)  # of the tensors that are rounded
    placement: Placement | None = None  # without one, only weights change
    ends: Collection[str] = ()  # the inputs and outputs that become integers
    means: Mapping[Value, Array] = field(default_factory=dict)  # of the layers' inputs, to correct their biases
    sizes: Mapping[str, int] = field(default_factory=dict)  # typical ones

    def storage_of(self, weight: Value) -> Storage:
        return self.exceptions.get(weight, self.storage)

    def storing(self, weight: Value, dtype: str) -> "Plan":
        return replace(self, exceptions={**self.exceptions, weight: replace(self.storage, dtype=dtype)})


def stored_weights(node: Node) -> dict[int, int]:
    """Those of `traits.weights` that are made smaller."""
    is_product = traits.role(node.op) == "product"
    weights = traits.weights(node).items()
    return {n: axis for n, axis in weights if is_product or node.inputs[n].data.size >= _SMALLEST_TABLE}  # type: ignore[union-attr]


def built(plan: Plan, source: Graph) -> Graph:
    return _Builder(plan).graph().finished(source)


def _without_division(node: Node) -> Node:
    """Integers multiply far better than they divide."""
    if type(node.op) is Div and (divisor := node.inputs[1]).data is not None and (abs(divisor.data) > 1e-30).all():
        return Node(Mul(), [node.inputs[0], constant(1 / divisor.data, divisor.name)])
    return node


class _Builder:
    """Each operator is applied to real values, and `quantized` finds the integer node in that."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._layers, placement = plan, layers_of(plan.graph), plan.placement
        self._nodes, self._fused = (placement.nodes, placement.fused) if placement else ({}, {})
        self._made = {y for y in placement.made if y in plan.encodings} if placement else set()
        self._floats: dict[Value, Value] = {}  # what float nodes read
        self._integers: dict[Value, Value] = {}
        self._stored: dict[tuple[Value, int], Value] = {}

    def graph(self) -> Followed:
        plan, graph = self._plan, self._plan.graph
        inputs = {name: self._input(name, value) for name, value in graph.inputs.items()}
        for node in graph.nodes:
            with originating(*node.origins):
                self._add(node)
        outputs = {}
        for name, value in graph.outputs.items():
            with originating(*(value.node.origins if value.node else ())):
                is_integer = name in plan.ends and value in plan.encodings
                outputs[name] = self._integer(value) if is_integer else self._float(value)
        result = Graph(inputs, outputs, graph.name, {name: self._float(it) for name, it in graph.sizes.items()})
        result.rules = graph.rules
        results = self._floats | {value: self._integers[value] for value in self._made}
        return Followed.like(result, {name: results[it] for name, it in graph.tensors.items() if it in results})

    def _input(self, name: str, value: Value) -> Value:
        encoding = self._plan.encodings.get(value) if name in self._plan.ends else None
        if encoding is None:
            return self._floats.setdefault(value, Value(value.type, value.name))
        type = TensorType(encoding.dtype, value.shape, encoding.quantization)
        return self._integers.setdefault(value, Value(type, value.name))

    def _add(self, node: Node) -> None:
        y = node.outputs[0]
        last = self._fused.get(y, y)
        output = self._plan.encodings[last] if last in self._made else None
        results: Sequence[Value]
        if node in self._layers:
            results = [self._product(self._layers[node], is_rounded=output is not None)]
        elif output:
            node = _without_division(node)
            results = node.with_inputs([self._operand(node, x, output) for x in node.inputs]).outputs
        elif node in self._nodes and y.dtype != FLOAT32:  # positions or truths
            results = [quantized(node.with_inputs(map(self._float, node.inputs)).outputs[0], y.dtype, None)]
        else:
            axes = stored_weights(node)
            inputs = [self._weight(x, axes[n]) if n in axes else self._float(x) for n, x in enumerate(node.inputs)]
            op = node.op
            if isinstance(op, Control):  # samples do not reach inside, so only its weights shrink
                op = op.with_graphs(lambda graph: built(Plan(prepared(graph), self._plan.storage_of(y)), graph))
            results = Node(op, inputs).outputs
        if output and y is last:
            self._integers[y] = quantized(results[0], output.dtype, output.quantization)
        else:
            self._floats |= zip(node.outputs, results, strict=True)

    def _product(self, layer: Layer, is_rounded: bool) -> Value:
        plan, source = self._plan, layer.node.inputs[1]
        storage, given = plan.storage_of(source), plan.encodings.get(layer.x) if layer.node in self._nodes else None
        x = real(self._integer(layer.x)) if given else self._float(layer.x)
        summed = given if is_rounded and storage.dtype != "float32" else None
        weight = summed_weight(layer, storage, summed) if summed else self._weight(source, layer.axis)
        data = corrected_bias(layer, weight, plan.means.get(layer.x), plan.sizes)
        if summed:
            biases = [] if data is None else [real(summed_bias(data, weight, storage, summed, layer.bias_name))]
            if isinstance(layer.biased_op, Affine):  # as a dense layer, which rounds as other runtimes' do
                return FullyConnected()(x, real(weight.T), *biases)
            return layer.applied(x, real(weight), *biases)
        bias = None if data is None else constant(data, layer.bias_name)
        if bias is not None and isinstance(layer.biased_op, Affine):
            return x @ weight + bias
        return layer.applied(x, weight, bias)

    def _operand(self, node: Node, x: Value, output: Encoding) -> Value:
        """An input of an integer node."""
        keeps = traits.role(node.op) == "keep"
        if x.data is not None and x.dtype == FLOAT32:
            own = output.grid.covering(float(x.data.min(initial=0)), float(x.data.max(initial=0)))
            return real(rounded(x.data, output.dtype, output.quantization if keeps else own, x.name))
        if x not in self._plan.encodings:
            return self._float(x)
        y = real(self._integer(x))
        return real(quantized(y, output.dtype, output.quantization)) if keeps else y

    def _float(self, value: Value) -> Value:
        if value not in self._floats:
            self._floats[value] = value if value.data is not None else real(self._integers[value])
        return self._floats[value]

    def _integer(self, value: Value) -> Value:
        if value not in self._integers:
            encoding = self._plan.encodings[value]
            rounder = Quantize(dtype=encoding.dtype, quantization=encoding.quantization)
            self._integers[value] = Node(rounder, [self._float(value)]).outputs[0]
        return self._integers[value]

    def _weight(self, weight: Value, axis: int) -> Value:
        if (weight, axis) not in self._stored:
            self._stored[weight, axis] = self._plan.storage_of(weight).stored(weight, axis)
        return self._stored[weight, axis]
