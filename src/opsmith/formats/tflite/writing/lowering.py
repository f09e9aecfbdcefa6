"""Turns every node into builtin operators, by its spelling or else by the nearest thing that has one."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

import opsmith.formats.tflite.writing.spellings  # noqa: F401 (importing registers them)
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.tflite.writing import calls
from opsmith.formats.tflite.writing.builtins import Builtin, stored_weights
from opsmith.formats.tflite.writing.integers import INT8, INT16, UINT8, per_tensor, requantized, retyped
from opsmith.formats.tflite.writing.preparing import folded_labelled, is_table, through_floats
from opsmith.formats.tflite.writing.sizes import SizeTensors
from opsmith.formats.tflite.writing.spellings.elementwise import clamped, looked_up
from opsmith.ir import dims, measures
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Earlier, Graph, Node, Origin, Results, Value, ancestors, as_results, originating
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, FLOAT32, INT32, INT64, DType, TensorType, is_float
from opsmith.ops.bits import Bitwise
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.pool import AveragePool
from opsmith.ops.quantized import Quantized, real
from opsmith.ops.quantized.conversion import relabelled
from opsmith.ops.quantized.node import operator_of
from opsmith.ops.quantized.operations import Identity
from opsmith.ops.resize import Resize
from opsmith.ops.views import Expand
from opsmith.passes.composition import composition
from opsmith.passes.layouts import applied_like

_DEEPEST = 48
_USUAL_AXES = 4  # every kernel takes so many
Attempt = Callable[[], Results]


class Lowering:
    """One for a whole model. A node that cannot be spelt stays as it is, and `refusal` has the reason."""

    def __init__(self, prefers_int8: bool) -> None:
        self._refused: dict[tuple[Operator, tuple[Origin, ...]], str] = {}
        self.narrowed: list[Node] = []  # computed in 32 bits, not 64
        self._prefers_int8, self._depth = prefers_int8, 0

    def spelt(self, graph: Graph, inputs: Sequence[Value], sizes: SizeTensors) -> list[Value]:
        sizes.see(inputs)
        known = dict(zip(graph.inputs.values(), inputs, strict=True))
        return self._all(graph.nodes, known, list(graph.outputs.values()), sizes)

    def refusal(self, node: Node) -> UnsupportedError:
        return UnsupportedError(self._refused.get((node.op, node.origins), ""))

    def _all(
        self, nodes: Sequence[Node], known: dict[Value, Value], outputs: Sequence[Value], sizes: SizeTensors
    ) -> list[Value]:
        for node in nodes:
            inputs = tuple(known.get(x, x) for x in node.inputs)
            with originating(*node.origins):
                results = self._one(node if inputs == node.inputs else Node(node.op, inputs), sizes)
            for old, new in zip(node.outputs, results, strict=True):
                known[old] = new
                if new.node:
                    new.name = new.name or old.name
            _note_sizes(node, known, sizes)
        return [known.get(y, y) for y in outputs]

    def _one(self, node: Node, sizes: SizeTensors) -> Sequence[Value]:
        if isinstance(node.op, Builtin):
            return node.outputs
        if (constants := folded_labelled(node)) is not None:
            return constants
        if self._depth == _DEEPEST:
            raise Error(f"{node.label}: {node.op.kind} is composed of itself")
        sizes.see(x for x in node.inputs if x.type.size != 0)
        reasons = []
        for attempt in self._attempts(node, sizes):
            earlier = Earlier()
            try:
                results = as_results(attempt())
            except UnsupportedError as error:
                reasons.append(str(error))
                continue
            self._depth += 1
            spelt = self._all(ancestors(results, earlier, {}), {}, results, sizes)
            self._depth -= 1
            return spelt
        self._refused[node.op, node.origins] = next(filter(None, reasons), "")
        return node.outputs

    def _attempts(self, node: Node, sizes: SizeTensors) -> Iterator[Attempt]:
        """The best first."""
        op, call = node.op, calls.Call([y.type for y in node.outputs], sizes, self.spelt)
        if isinstance(op, Quantized):
            if type(op.op) in calls.in_integers:
                yield from (partial(self._in_integers, node, dtype, sizes) for dtype in self._integer_types(node))
            if is_table(node):
                yield partial(looked_up, op, *node.inputs)
            yield partial(_with_fewer_axes, node)
            yield partial(through_floats, node)
            return
        if op.view and node.inputs[0].data is None and (weights := stored_weights(node.inputs[0])) is not None:
            yield partial(_moved_weights, node, weights)
        if spelling := calls.spelling_of(op):
            yield partial(spelling, op, call, *node.inputs)
            yield partial(_with_fewer_axes, node)
            if not isinstance(op, Bitwise):
                yield partial(self._in_32_bits, spelling, node, sizes)
        if op.compose:
            yield lambda: list(composition(node).outputs.values())

    def _integer_types(self, node: Node) -> list[DType]:
        """Those in which a quantized node can be computed with no loss."""
        own = [x.dtype for x in (*node.inputs[:1], *node.outputs, *node.inputs) if _is_activation(x)]
        if not own or set(own) - {INT8, UINT8, INT16}:
            return []
        op = operator_of(node)
        rounds_by_sign = isinstance(op, AveragePool) or (isinstance(op, Resize) and op.mode == "linear")
        is_signed = own[0] == INT8 or (self._prefers_int8 and not rounds_by_sign)
        return [INT16] if INT16 in own else [INT8, UINT8] if is_signed else [UINT8, INT8]

    def _in_integers(self, node: Node, dtype: DType, sizes: SizeTensors) -> Value:
        op = node.op
        assert isinstance(op, Quantized)
        inputs = list(map(relabelled, node.inputs, op.inputs))
        for x in filter(_is_activation, (*inputs, *node.outputs)):
            per_tensor(x)
        if not isinstance(op.op, Identity):  # which goes straight to its output's type
            inputs = [requantized(x, retyped(x.type, dtype)) if _is_activation(x) else x for x in inputs]
        wanted = node.outputs[0].type
        call = calls.Call([retyped(wanted, dtype)], sizes, self.spelt, not op.scales_in_floats)
        (y,) = as_results(calls.in_integers[type(op.op)](op.op, call, *inputs))
        if op.output is None:
            return y
        y = requantized(y, call.type if dtype.itemsize == 1 else wanted)
        return requantized(clamped(y, op.low, op.high, op.rounding), wanted)

    def _in_32_bits(self, spelling: Callable[..., Results], node: Node, sizes: SizeTensors) -> Results:
        """For an element type that has no kernel."""
        given = [x.dtype for x in node.inputs]
        dtype = node.outputs[0].dtype if node.outputs[0].dtype in given or not given else given[0]
        if _usual(dtype) == dtype or node.op.takes_quantized:
            raise UnsupportedError("")
        try:
            wide = Node(node.op, [cast(x, _usual(dtype)) if x.dtype == dtype else x for x in node.inputs])
        except Error:  # the operator is about that very type
            raise UnsupportedError("") from None
        call = calls.Call([y.type for y in wide.outputs], sizes, self.spelt)
        results = as_results(spelling(node.op, call, *wide.inputs))
        if dtype.itemsize == 8:
            self.narrowed.append(node)
        return [cast(y, old.dtype) for y, old in zip(results, node.outputs, strict=True)]


def _usual(dtype: DType) -> DType:
    return FLOAT32 if is_float(dtype) else INT64 if dtype == np.uint32 else dtype if dtype == np.uint64 else INT32


def _is_activation(x: Value) -> bool:
    return x.data is None and x.type.quantization is not None


def _with_fewer_axes(node: Node) -> Value:
    """For an element-wise node: neighbouring axes that broadcast alike become one, or else all do, once repeated."""
    op, y, inputs = operator_of(node), node.outputs[0], node.inputs
    if not isinstance(op, Elementwise) or y.rank <= _USUAL_AXES or getattr(y.type.quantization, "axis", None):
        raise UnsupportedError("")
    shapes = [(1,) * (y.rank - x.rank) + x.shape for x in inputs]
    axes = (axis for axis in range(y.rank) if y.shape[axis] != 1)
    runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: [shape[axis] == 1 for shape in shapes])]
    if len(runs) > _USUAL_AXES:
        inputs, shapes, runs = tuple(map(Expand(shape=y.shape), inputs)), [y.shape] * len(inputs), [[*range(y.rank)]]
    merged = ([dims.product(shape[axis] for axis in run) for run in runs] for shape in shapes)
    return reshaped(applied_like(node, op, list(map(reshaped, inputs, merged))), y.shape)


def _moved_weights(node: Node, weights: Value) -> Value:
    """Weights are rearranged while they are integers."""
    if node.op.symbols or (moved := node.op(weights)).data is None:
        raise UnsupportedError("")
    return real(moved)


def _note_sizes(node: Node, known: Mapping[Value, Value], sizes: SizeTensors) -> None:
    """Where an output is only there for its shape, a spelling gives the size itself in its place."""
    for name, y in measures.measuring_outputs(node).items():
        if y.type == TensorType(BOOL, (name, 0)) and known[y].dtype == INT32:
            sizes.known[dims.symbol(name)] = known[y]
        else:
            sizes.see([known[y]])
