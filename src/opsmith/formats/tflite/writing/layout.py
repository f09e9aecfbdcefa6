"""Makes a network channels-last from end to end, and finds what its remaining transposes stand for."""

import math
from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings.building import channels_first
from opsmith.formats.tflite.writing import kernels
from opsmith.formats.tflite.writing.builtins import builtin
from opsmith.formats.tflite.writing.integers import labelled
from opsmith.formats.tflite.writing.preparing import with_inputs
from opsmith.ir import dims
from opsmith.ir.graph import Graph, Node, Origin, Value, originating
from opsmith.ir.layout import Layout
from opsmith.ir.operator import Operator
from opsmith.ir.types import INT32, Array
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.matmul import MatMul
from opsmith.ops.quantized import Dequantize, FullyConnected, L2Normalize, TemperedSoftmax
from opsmith.ops.quantized.node import operator_of
from opsmith.ops.quantized.operations import Affine
from opsmith.ops.resize import Resize
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Reshape, Transpose
from opsmith.passes.layouts import Sinking, applied_like, only_moves_ones, reshaped, untransposed, viewed
from opsmith.passes.matching import inputs_of

_LAST, _FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
# For the six axes of a move between depth and space, where they lie in the source; and whether the result is NCHW.
_TO_SPACE = {(0, 1, 3, 2, 4, 5): False, (0, 2, 4, 3, 5, 1): True}
_TO_DEPTH = {(0, 1, 3, 2, 4, 5): False, (0, 4, 1, 5, 2, 3): True, (0, 4, 2, 5, 3, 1): True}


def laid_out(graph: Graph) -> Graph:
    sinking = Sinking(_accepts)
    return sinking.run(graph, lambda node: _pattern(node, sinking))


def with_channels_last(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> Graph:
    """Laid out, with these ends channels-last too if they were channels-first: that is, if it saves a transpose."""

    def trial(flipped: Sequence[str]) -> Graph:
        olds = [graph.inputs[name] for name in flipped]
        news = {x: Value(x.type.with_shape(x.shape[axis] for axis in _last(x.rank)), x.name) for x in olds}
        with originating(Origin("", "Transpose")):
            laid = laid_out(with_inputs(graph, news, channels_first))
            ends = {name: _without_last_transpose(y) if name in outputs else y for name, y in laid.outputs.items()}
        return Graph(laid.inputs, ends, laid.name, laid.sizes, rules=laid.rules)

    flipped = [name for name in inputs if graph.inputs[name].rank >= 3]
    best = trial(flipped)
    for name in list(flipped):
        if _cost(other := trial([it for it in flipped if it != name])) <= _cost(best):
            best = other
            flipped.remove(name)
    return best


def _last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _without_last_transpose(y: Value) -> Value:
    source, order = untransposed(y)
    if source is y or y.rank < 3 or not only_moves_ones(source.shape, [order[axis] for axis in _last(y.rank)]):
        return y
    return reshaped(source, tuple(y.shape[axis] for axis in _last(y.rank)))


def _cost(graph: Graph) -> tuple[int, int]:
    """The transposes that copy; then all of them, since with one channel none does."""
    moves = [(node.inputs[0].shape, op.order) for node in graph.nodes if isinstance(op := operator_of(node), Transpose)]
    return sum(not only_moves_ones(*move) for move in moves), len(moves)


def _accepts(op: Operator, x: Value) -> bool:
    if isinstance(op, Softmax):
        return all(size == 1 for size in x.shape[x.type.axis(op.axis) + 1 :])
    return not isinstance(op, Resize) or x.rank != 4 or op.shape[::3] == x.shape[::3]


def _pattern(node: Node, sinking: Sinking) -> Value | None:
    op, x = operator_of(node), node.inputs[0]
    if isinstance(op, MatMul | Affine | FullyConnected):
        return _dense_after_flatten(node, op)
    if isinstance(op, Resize) and x.rank == 4 and op.shape[:2] == x.shape[:2] and op.shape[3] != x.shape[3]:
        y = applied_like(node, op.permuted(_FIRST), [sinking.transposed(x, _LAST), *node.inputs[1:]])
        return sinking.transposed(y, _FIRST)
    if isinstance(op, TemperedSoftmax | L2Normalize) and (found := untransposed(x))[1][op.axis] == x.rank - 1:
        return sinking.transposed(applied_like(node, op.replace(axis=-1), [found[0]]), found[1])
    if not isinstance(op, Reshape) or viewed(node.outputs[0], Reshape) is None:
        return None
    source, order = untransposed(x)
    if only_moves_ones(source.shape, order):
        return None
    for pattern in _shuffle, _depth_to_space, _space_to_depth:
        if found_move := pattern(source, Layout.dense(source.shape).permuted(order), node.outputs[0].shape):
            y, is_first = found_move
            return sinking.transposed(y, (0, y.rank - 1, *range(1, y.rank - 1))) if is_first else y
    return None


def _picks(layout: Layout, count: int) -> Array | None:
    """If a layout is dense but for the order within its last `count` axes, where each of their elements lies."""
    lead, tail = layout.shape[:-count], layout.shape[-count:]
    if any(map(dims.symbols, tail + layout.strides[-count:])):
        return None
    sizes = list(map(dims.typical, tail))
    if Layout(lead, layout.strides[:-count]).strides != Layout.dense([*lead, math.prod(sizes)]).strides[:-1]:
        return None
    return np.tensordot(np.array(layout.strides[-count:]), np.indices(sizes), 1).ravel().astype(INT32)


def _picked(x: Value, picks: Array) -> Value:
    return x if (np.diff(picks) == 1).all() else Gather(axis=-1)(x, picks)


def _dense_after_flatten(node: Node, op: Operator) -> Value | None:
    """The weights change their order where they can, so that the features need not."""
    x, weight, *bias = node.inputs
    stored = (*inputs_of(weight, Dequantize), weight)[0]
    flattened, axis = viewed(x, Reshape), int(isinstance(op, FullyConnected))
    if flattened is None or weight.rank != 2:
        return None
    source, order = untransposed(flattened)
    counts = [n for n in range(1, source.rank + 1) if dims.product(flattened.shape[-n:]) == x.shape[-1]]
    if source is flattened or not counts:
        return None
    if (picks := _picks(Layout.dense(source.shape).permuted(order), counts[0])) is None:
        return None
    if stored.data is None or getattr(stored.type.quantization, "axis", None) == axis:  # as blocks of 4 bits are
        return applied_like(node, op, [_picked(reshaped(source, x.shape), picks), weight, *bias])
    moved = labelled(stored.data.take(np.argsort(picks), axis), stored.type.quantization, stored.name)
    moved = weight.node.op(moved) if weight.node else moved
    return applied_like(node, op, [reshaped(source, x.shape), moved, *bias])


def _shuffle(source: Value, layout: Layout, shape: dims.Shape) -> tuple[Value, bool] | None:
    """(batch, a, b, *space) that becomes (batch, a * b, *space), where the channels lie as (b, a)."""
    rank = len(layout.shape)
    if rank < 4 or shape != (layout.shape[0], layout.shape[1] * layout.shape[2], *layout.shape[3:]):
        return None
    if (picks := _picks(layout.permuted((0, *range(3, rank), 1, 2)), 2)) is None:
        return None
    return _picked(reshaped(source, (shape[0], *shape[2:], shape[1])), picks), True


def _depth_to_space(source: Value, layout: Layout, shape: dims.Shape) -> tuple[Value, bool] | None:
    for order, is_first in _TO_SPACE.items() if len(layout.shape) == 6 else ():
        batch, height, width, block, across, depth = (lying := layout.permuted(order)).shape
        result = (batch, height * block, width * block, depth)
        if block == across and shape == _as_given(result, is_first) and (picks := _picks(lying, 3)) is not None:
            x = _picked(reshaped(source, (batch, height, width, len(picks))), picks)
            return _blocks_moved("DEPTH_TO_SPACE", x, result, dims.typical(block)), is_first
    return None


def _space_to_depth(source: Value, layout: Layout, shape: dims.Shape) -> tuple[Value, bool] | None:
    for order, is_first in _TO_DEPTH.items() if len(layout.shape) == 6 else ():
        batch, height, block, width, across, depth = (lying := layout.permuted(order)).shape
        result, is_known = (batch, height, width, block * block * depth), not dims.symbols(block * depth)
        if block == across and is_known and lying == Layout.dense(lying.shape) and shape == _as_given(result, is_first):
            x = reshaped(source, (batch, height * block, width * block, depth))
            y = _blocks_moved("SPACE_TO_DEPTH", x, result, dims.typical(block))
            numbers = np.arange(dims.typical(result[3]), dtype=INT32).reshape(-1, dims.typical(depth))
            return _picked(y, (numbers.T if order[5] == 1 else numbers).ravel()), is_first
    return None


def _blocks_moved(kind: str, x: Value, shape: dims.Shape, block: int) -> Value:
    """For a type that has no such kernel, the rows of the blocks are cut out and joined."""
    if x.dtype.name in kernels.VERSIONS[kind]:
        return builtin(kind, [x], x.type.with_shape(shape), block_size=block)
    if kind == "DEPTH_TO_SPACE":
        length = x.shape[3] // block
        return reshaped(Concat(axis=2)(*(x[..., n * length : (n + 1) * length] for n in range(block))), shape)
    rows = (reshaped(x[:, n::block], (*shape[:3], shape[3] // block)) for n in range(block))
    y: Value = Concat(axis=3)(*rows)
    return y


def _as_given(shape: dims.Shape, is_first: bool) -> dims.Shape:
    return tuple(shape[axis] for axis in _FIRST) if is_first else shape
