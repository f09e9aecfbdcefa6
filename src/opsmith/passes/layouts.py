"""Sinks transposes for a format in which each one is a copy.

`transposes.py` serves kernels that take any strides, and stops early. This goes on through reshapes, quantized nodes
and operators that drop axes, but never where that would add a transpose.
"""

from collections.abc import Callable, Container, Sequence

from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.graph import Graph, Node, Value, constant
from opsmith.ir.layout import Layout, inverse, memory_order
from opsmith.ir.operator import Operator
from opsmith.ops.gather import Gather
from opsmith.ops.quantized import Dequantize, Quantize, Quantized
from opsmith.ops.quantized.conversion import Reinterpret
from opsmith.ops.quantized.node import operator_of
from opsmith.ops.reduce import ArgExtreme, Reduction
from opsmith.ops.views import Reshape, Transpose
from opsmith.passes.matching import inputs_of
from opsmith.passes.rewriting import rewrite

Order = tuple[int, ...]


def applied_like(node: Node, op: Operator, inputs: Sequence[Value]) -> Value:
    """`op`, rounded and clipped as this node is."""
    if isinstance(node.op, Quantized):
        stated = tuple(x.type.quantization or old for x, old in zip(inputs, node.op.inputs, strict=True))
        op = node.op.replace(op=op, inputs=stated)
    return Node(op, inputs).outputs[0]


def viewed(x: Value, kind: type[Operator]) -> Value | None:
    """The tensor that `x` is a mere view of, by an operator of this kind."""
    if x.node is None or type(operator_of(x.node)) is not kind:
        return None
    source, op = x.node.inputs[0], x.node.op
    if isinstance(op, Quantized) and (op.low, op.high) != (Quantized.low, Quantized.high):
        return None
    return source if (source.dtype, source.type.quantization) == (x.dtype, x.type.quantization) else None


def untransposed(x: Value) -> tuple[Value, Order]:
    """A tensor, and the order that makes `x` of it."""
    if _has_one_scale(x) and (source := viewed(x, Transpose)) is not None and x.node:
        return source, operator_of(x.node).order  # type: ignore[attr-defined]
    return x, tuple(range(x.rank))


def only_moves_ones(shape: Shape, order: Sequence[int]) -> bool:
    """Whether this transpose is no more than a reshape."""
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


def reshaped(x: Value, shape: Shape) -> Value:
    if x.data is not None and not x.type.quantization and not any(map(dims.symbols, shape)):
        return constant(Reshape(shape=shape).reference(x.data), x.name)
    source = viewed(x, Reshape) if _has_one_scale(x) else None
    x = x if source is None or x.shape == shape else source
    return x if x.shape == shape else Reshape(shape=shape)(x)


class Sinking:
    """`accepts(op, x)` says whether the format has an operator as it would be once a transpose had passed it."""

    def __init__(self, accepts: Callable[[Operator, Value], bool]) -> None:
        self._accepts = accepts
        self._made: dict[tuple[Value, Order], Value] = {}

    def run(self, graph: Graph, pattern: Callable[[Node], Value | None] = lambda _: None) -> Graph:
        """A format's own `pattern` sees each node first."""

        def rule(node: Node, _: object) -> Value | None:
            if len(node.outputs) != 1 or not all(map(_has_one_scale, node.outputs)) or not node.inputs:
                return None
            if (y := pattern(node)) is None and (y := self._sunk(node)) is None:
                return None
            source = untransposed(y)[0]
            source.name = source.name or node.outputs[0].name
            return y

        return rewrite(graph, rule)

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        source, order = _merged(x, order)
        if order == tuple(range(len(order))):
            return source
        if source.data is not None and not source.type.quantization:
            return constant(source.data.transpose(order), source.name)
        if (source, order) not in self._made:
            self._made[source, order] = Transpose(order=order)(source)
        return self._made[source, order]

    def _sunk(self, node: Node) -> Value | None:
        op, x, y = operator_of(node), node.inputs[0], node.outputs[0]
        if isinstance(op, Transpose):
            return None if viewed(y, Transpose) is None else self.transposed(x, op.order)
        if isinstance(op, Reshape):
            return None if viewed(y, Reshape) is None else self._reshaped(x, y.shape)
        is_pointwise = isinstance(op, Quantize | Dequantize | Reinterpret) and _has_one_scale(x)
        if (is_pointwise or op.in_place) and len(node.inputs) == 1:
            flattened = viewed(x, Reshape)
            if flattened is not None and untransposed(flattened)[0] is not flattened:  # a dense layer may follow
                source, order = untransposed(flattened)
                return reshaped(self.transposed(applied_like(node, op, [source]), order), y.shape)
        moved = node.inputs if op.aligned_inputs else node.inputs[:1]
        rank = max(x.rank for x in moved)
        leaders = [(x, *untransposed(x)) for x in moved if x.rank == rank and untransposed(x)[0] is not x]
        if not leaders:
            return None
        _, source, order = min(leaders, key=lambda it: (only_moves_ones(it[1].shape, it[2]), it[0].shape != y.shape))
        new, after = (op, order) if is_pointwise else _permuted(op, order, node.inputs)
        if new is None or not self._accepts(new, source):
            return None
        padded = [reshaped(x, (1,) * (rank - x.rank) + x.shape) for x in moved]
        made = () if only_moves_ones(source.shape, order) else self._made  # for a mere reshape, nothing is to move
        if not all(_is_free(x, inverse(order), made) for x in padded):
            return None
        inputs = [
            x if x.rank == 0 else self.transposed(it, inverse(order)) for x, it in zip(moved, padded, strict=True)
        ]
        return self.transposed(applied_like(node, new, [*inputs, *node.inputs[len(moved) :]]), after)

    def _reshaped(self, x: Value, shape: Shape) -> Value:
        """Axes that are split, or that are merged in the order in which they lie, can be so before the transpose."""
        inner = viewed(x, Reshape)
        x = x if inner is None else inner
        source, order = untransposed(x)
        if source is x or x.shape == shape or 0 in shape:
            return reshaped(x, shape)
        if (layout := Layout.dense(source.shape).permuted(order).reshaped(shape)) is not None:
            lying = _lying(layout)
            if Layout.dense(stored := [shape[axis] for axis in lying]).permuted(inverse(lying)) == layout:
                return self.transposed(reshaped(source, tuple(stored)), inverse(lying))
        return reshaped(x, shape)


def _is_free(x: Value, order: Order, made: Container[tuple[Value, Order]]) -> bool:
    """Whether transposing it leaves no more transposes than there are."""
    source, order = _merged(x, order)
    is_weight = (*inputs_of(source, Dequantize), source)[0].data is not None
    return is_weight or source is not x or (source, order) in made or only_moves_ones(source.shape, order)


def _has_one_scale(x: Value) -> bool:
    return x.type.quantization is None or x.type.quantization.axis is None


def _merged(x: Value, order: Sequence[int]) -> tuple[Value, Order]:
    source, first = untransposed(x)
    return source, tuple(first[axis] for axis in order)


def _lying(layout: Layout) -> list[int]:
    """The axes, outermost first. One of size 1 could lie anywhere, and goes where a height or a batch would."""
    axes = [axis for axis in memory_order(layout.strides) if layout.shape[axis] != 1]
    wide = sorted(axes)
    for axis in (axis for axis, size in enumerate(layout.shape) if size == 1):
        following = next((other for other in wide if other > axis), None)
        axes.insert(0 if axis == 0 else axes.index(axis - 1) + 1 if following is None else axes.index(following), axis)
    return axes


def _permuted(op: Operator, order: Order, inputs: Sequence[Value]) -> tuple[Operator | None, Order]:
    """`op.permuted`, and the order that its result is still to be given, which is shorter if it drops axes."""
    rank = len(order)
    if isinstance(op, Reduction) and not op.keepdims:
        gone = [order[axis] for axis in op.reduced_axes(rank)]
        return op.replace(axes=sorted(gone)), _without(order, gone)
    if isinstance(op, ArgExtreme) and not op.keepdims:
        return op.replace(axis=order[op.axis]), _without(order, [order[op.axis]])
    if isinstance(op, Gather) and inputs[1].rank <= 1:
        return op.replace(axis=order[op.axis]), order if inputs[1].rank else _without(order, [order[op.axis]])
    return op.permuted(order), order


def _without(order: Order, gone: Sequence[int]) -> Order:
    return tuple(axis - sum(other < axis for other in gone) for axis in order if axis not in gone)
