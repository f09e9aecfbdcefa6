"""Which tensor of one model is which of the other. Rewrites keep the source's names, so those decide."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Origin, Value, ancestors
from opsmith.ir.names import RESCALED
from opsmith.ir.types import TensorType, is_float
from opsmith.ops.arithmetic import Cast
from opsmith.ops.conv import Convolution
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized.conversion import Dequantize, Quantize, Reinterpret
from opsmith.ops.quantized.node import Quantized, operator_of
from opsmith.ops.quantized.operations import Affine, FullyConnected, Identity
from opsmith.ops.views import Reshape, Transpose
from opsmith.tools.summary import is_real


@dataclass(frozen=True)
class Pair:
    a: Value
    b: Value
    tensor: str  # A's name for it
    nodes: tuple[Origin, ...]  # A's, since the pairs before this one
    rescaled_axis: int | None  # of `b`, if each position along it has a factor of its own


class Tensors:
    """A graph's computed tensors. Those that are one another in another layout or precision share a `root`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.root = {value: value for value in graph.inputs.values()}
        self._readers: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for value in node.inputs:
                self._readers[value].append(node)
            if any(value in self.root for value in node.inputs):
                source = self.root.get(node.inputs[0]) if _only_restates(node) else None
                # Plain integers that are given a scale become something else.
                is_same = source is not None and (is_real(source) or not is_real(node.outputs[0]))
                self.root |= {value: source if source is not None and is_same else value for value in node.outputs}

    def named(self) -> dict[str, Value]:
        return {value.name: root for value, root in self.root.items() if value.name and root.node}

    def descended(self) -> dict[str, Value]:
        """By a source node's output: the last tensor that stands for that node, whatever it is called now."""
        return {
            origin.tensors[0]: root
            for value, root in self.root.items()
            if value.node and len(value.node.outputs) == 1 and root.node
            for origin in value.node.origins
            if len(origin.tensors) == 1
        }

    def rounded(self, value: Value) -> Value:
        """`value` as the next layer gets it: after the rounding, if that is all that reads it."""
        match self._readers[value]:
            case [node] if isinstance(operator_of(node), Quantize | Cast | Identity) and _only_restates(node):
                return node.outputs[0]
        return value

    def real_type(self, end: Value) -> TensorType:
        """That of an input or output. ONNX states its quantization in the node beside it, and not in its type."""
        if end.dtype.kind not in "iu" or end.type.quantization:
            return end.type
        if end.node and isinstance(end.node.op, Reinterpret):
            return end.node.inputs[0].type
        for node in self._readers[end]:
            if isinstance(node.op, Reinterpret | Dequantize):
                return end.type.with_quantization(node.op.quantization)
        return end.type


def pair_ends(role: str, a: Mapping[str, Value], b: Mapping[str, Value]) -> dict[str, str]:
    """B's name for each of A's inputs or outputs that it has: the same one, or else the one in the same place."""
    same = {name: name for name in a if name in b}
    if len(a) == len(b):
        others = iter(name for name in b if name not in same)
        return {name: name if name in same else next(others) for name in a}
    if not same or (role == "inputs" and len(same) < len(b)):
        raise Error(f"the models' {role} do not match: one has {list(a)}, and the other {list(b)}")
    return same


def pair_layers(a: Tensors, b: Tensors, outputs: Mapping[str, str]) -> list[Pair]:
    """In A's order. Where one model has merged several of the other's nodes, the last of those is the match."""
    found = [keys for side in (a, b) for keys in (side.named(), side.descended())]
    rescaled = {root for keys in found for key, root in keys.items() if RESCALED in key}
    named_a, descended_a, named_b, descended_b = map(_unmarked, found)
    keys_a, keys_b = descended_a | named_a, descended_b | named_b
    order = {value: position for side in (a, b) for position, value in enumerate(side.root)}

    def firmness(key: str) -> tuple[int, ...]:
        return (key in named_a and key in named_b), order[keys_a[key]], order[keys_b[key]]

    offers = [(key, keys_a[key], keys_b[key]) for key in sorted(keys_a.keys() & keys_b.keys(), key=firmness)]
    for name, other in outputs.items():
        x, y = a.root.get(a.graph.outputs[name]), b.root.get(b.graph.outputs[other])
        if x is not None and y is not None and x.node and y.node:
            offers.append((name, x, y))
    matches: dict[Value, tuple[str, Value]] = {}
    taken = set()
    for key, x, y in reversed(offers):
        if x not in matches and y not in taken and _may_match(x, y):
            matches[x] = key, y
            taken.add(y)

    given = {*matches, *a.graph.inputs.values(), *(state.before for state in a.graph.state.values())}
    own_names = {root: name for name, root in reversed(named_a.items())}
    return [
        Pair(
            a.rounded(x),
            b.rounded(y),
            own_names.get(x, key),
            tuple(dict.fromkeys(_source_nodes(a, x, given))),
            _channel_axis(y) if rescaled & {x, y} and a.graph is not b.graph and y.rank else None,
        )
        for x, (key, y) in sorted(matches.items(), key=lambda match: order[match[0]])
    ]


def _unmarked(keys: Mapping[str, Value]) -> dict[str, Value]:
    """A tensor that is there as it was comes before a rescaled copy of it."""
    return {key.replace(RESCALED, ""): keys.get(key.replace(RESCALED, ""), root) for key, root in keys.items()}


def _may_match(x: Value, y: Value) -> bool:
    """A name may have gone to something else."""
    if not type(x.type) is type(y.type) is TensorType or is_real(x) != is_real(y):
        return False
    sizes = x.type.size, y.type.size
    return sizes[0] == sizes[1] or not all(isinstance(size, int) for size in sizes)


def _source_nodes(side: Tensors, root: Value, given: set[Value]) -> Iterator[Origin]:
    assert root.node
    for node in (*ancestors([value for value in root.node.inputs if value in side.root], given, {}), root.node):
        if side.root.get(node.outputs[0]) is node.outputs[0]:
            yield from node.origins


def _channel_axis(value: Value) -> int:
    """Where the last axis of the product before it has gone."""
    places = list(range(value.rank))
    while (node := value.node) and not isinstance(
        op := operator_of(node), Convolution | MatMul | Affine | FullyConnected
    ):
        if isinstance(op, Transpose):
            places = [places[op.order.index(axis)] for axis in range(value.rank)]
        if not (sources := [x for x in node.inputs if x.rank == value.rank and x.node]):
            break
        value = sources[0]
    return places[-1]


def _only_restates(node: Node) -> bool:
    op = operator_of(node)
    if isinstance(op, Cast):
        return is_float(node.inputs[0].dtype) and is_float(node.outputs[0].dtype)
    if isinstance(node.op, Quantized) and (node.op.low, node.op.high) != (Quantized.low, Quantized.high):
        return False
    if isinstance(op, Identity) and _clips(node.inputs[0].type, node.outputs[0].type):
        return False
    return isinstance(op, Reshape | Transpose | Quantize | Dequantize | Reinterpret | Identity)


def _clips(before: TensorType, after: TensorType) -> bool:
    """Writers spell a relu or a clip as a change to a narrower range."""
    if not (before.quantization and after.quantization) or {before.quantization.axis, after.quantization.axis} != {
        None
    }:
        return False
    (low, high), (new_low, new_high) = (
        [it.scale * (end - it.zero_point) for end in (np.iinfo(dtype).min, np.iinfo(dtype).max)]
        for it, dtype in ((before.quantization, before.dtype), (after.quantization, after.dtype))
    )
    return max(new_low - low, high - new_high) > max(before.quantization.scale, after.quantization.scale)
