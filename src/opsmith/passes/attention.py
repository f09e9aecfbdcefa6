"""Finds softmax(q @ k) @ v, however an exporter has spelt it, and makes it one node.

Element-wise work between the first product and the softmax is kept as it stands, and done on each score inside the
kernel. So no spelling of a mask needs recognising, and each keeps its exact meaning.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from opsmith.ir.dims import Shape
from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ir.types import FLOAT32, is_float, unbroadcast
from opsmith.ops.arithmetic import Add, Cast
from opsmith.ops.attention import Attention
from opsmith.ops.logic import Equal, LogicalNot, Where
from opsmith.ops.matmul import MatMul
from opsmith.ops.softmax import Softmax
from opsmith.ops.stretch import Stretch
from opsmith.ops.views import Expand, Reshape, Transpose
from opsmith.passes.masks import LONGEST, SCORES, ScoreSteps, grows, regrouped, stretched
from opsmith.passes.matching import inputs_of, number_in, reshaped, scaling
from opsmith.passes.rewriting import rewrite
from opsmith.passes.scores import FusedAttention


def fuse_attention(graph: Graph, is_formula: Callable[[Node], bool], is_tuned: Callable[[Node], bool]) -> Graph:
    """The functions tell which nodes the backend computes by their formula, and which by its attention kernel."""

    def is_step(node: Node) -> bool:
        return is_formula(node) and all(x.dtype.name != "float64" for x in (*node.inputs, *node.outputs))

    def rule(node: Node, readers: Counter[Value]) -> Value | None:
        if isinstance(node.op, Attention) and is_tuned(node):
            steps, lead = ScoreSteps(is_step), node.inputs[0].shape[:-2]
            for mask in filterfalse(_is_zero, node.inputs[3:]):
                steps.add(Add(), [SCORES, steps.operand(mask, lead)])
            return steps.attend(FusedAttention.like(node.op), node.inputs[:3], lead)
        if not _is_product(node) or grows(node.inputs[0].shape[:-1], node.outputs[0].shape[:-1]):
            return None
        weighting = _weighting(node.inputs[0])
        scoring = weighting and _scoring(weighting[0].inputs[0], readers, is_step, LONGEST)
        if not scoring:
            return None
        members = [*scoring, *weighting, node]
        inside = Counter(value for member in members for value in member.inputs)
        if any(readers[member.outputs[0]] != inside[member.outputs[0]] for member in members[:-1]):
            return None  # the scores must be stored anyway
        if any(map(_regroups, members)) and any(map(_stretches_batch, members)):
            return None
        with originating(*(origin for member in members for origin in member.origins)):
            return _fused(scoring, weighting, node, ScoreSteps(is_step))

    return rewrite(graph, rule)


def _weighting(weights: Value) -> list[Node]:
    """The softmax that gives these weights, then the casts, reshapes and guard against NaN after it."""
    nodes: list[Node] = []
    while (node := weights.node) and len(nodes) < LONGEST:
        nodes.append(node)
        if type(node.op) is Softmax:
            is_last = weights.type.axis(node.op.axis) == weights.rank - 1
            return list(dict.fromkeys(reversed(nodes))) if is_last and weights.dtype == FLOAT32 else []
        if _is_float_cast(node) or _regroups(node) or (type(node.op) is Stretch and _keeps_matrices(node)):
            weights = node.inputs[0]
        elif test := _nan_test(node):
            nodes += test
            weights = node.inputs[2]
        else:
            return []
    return []


def _nan_test(node: Node) -> list[Node]:
    """If the node is `where(not x == x, 0, x)`, those that make its condition."""
    if type(node.op) is not Where or number_in(node.inputs[1]) != 0 or node.outputs[0].shape != node.inputs[2].shape:
        return []
    negated = inputs_of(node.inputs[0], LogicalNot)
    compared = inputs_of(negated[0], Equal) if negated else ()
    if not compared or compared[0] is not compared[1]:
        return []
    tested, kept = _casts(compared[0]), _casts(node.inputs[2])
    return [x.node for x in (node.inputs[0], *negated, *tested[:-1]) if x.node] if tested[-1] is kept[-1] else []


def _casts(value: Value) -> list[Value]:
    """A value, and those that it was cast from."""
    values = [value]
    while (node := values[-1].node) and _is_float_cast(node) and len(values) < LONGEST:
        values.append(node.inputs[0])
    return values


def _scoring(scores: Value, readers: Counter[Value], is_step: Callable[[Node], bool], most: int) -> list[Node]:
    """The product that these scores come from, then the nodes that lead from it to them."""
    node = scores.node
    if not node or not most or readers[scores] != 1:
        return []
    if _is_product(node):
        return [node] if node.inputs[1].data is None else []  # weights are better packed
    if _regroups(node) or type(node.op) is Stretch or is_step(node):
        for source in node.inputs:
            is_whole = _regroups(node) or not grows(source.shape, scores.shape)
            if is_whole and (earlier := _scoring(source, readers, is_step, most - 1)):
                return [*earlier, node]
    return []


def _fused(scoring: Sequence[Node], weighting: Sequence[Node], last: Node, steps: ScoreSteps) -> Value:
    first, *between = scoring
    scores, result = first.outputs[0], last.outputs[0]
    q, k, v = _Source.of(first.inputs[0]), _Source.of(first.inputs[1], flipped=True), _Source.of(last.inputs[1])
    start, end = scores.shape[:-2], result.shape[:-2]
    # Exporters merge the batch with the heads. Taking them apart again lets every operand stay where it lies.
    options = [*(node.outputs[0].shape[:-2] for node in scoring), q.base.shape[:-2] if q.lead == start else (), (1,)]
    lead = early = max(options, key=lambda shape: (len(shape) - shape.count(1), min(len(shape), 2)))
    if widens := any(map(_stretches_batch, (*scoring, *weighting))):
        early, lead = start, end

    scale, current = q.factor * k.factor, SCORES
    for node in between:
        if current == SCORES and (scaled := scaling(node)):
            scale *= scaled[1]
        elif not (node.op.view or (type(node.op) is Add and any(map(_is_zero, node.inputs)))):
            own = lead if widens else node.outputs[0].shape[:-2]
            current = steps.add(node.op, [current if x is scores else steps.operand(x, own) for x in node.inputs])
        scores = node.outputs[0]

    queries, keys, values = q.whole(start, early), k.shared(start, early), v.shared(end, lead)
    if keys is None or values is None or keys.shape[-3] != values.shape[-3]:
        keys, values = k.whole(start, early), v.whole(end, lead)
    if any(type(node.op) is Stretch for node in (*scoring, *weighting)):
        queries = stretched(queries, (*lead, scores.shape[-2], 1))
        keys = stretched(keys, (*values.shape[:-2], scores.shape[-1], 1))
    op = FusedAttention(scale=scale, masked_rows="nan", guarded=any(type(node.op) is Where for node in weighting))
    attended = reshaped(steps.attend(op, [queries, keys, values], lead), result.shape)
    return attended if v.factor == 1 else attended * v.factor


@dataclass(frozen=True)
class _Source:
    """Queries, keys or values, traced back through scaling and through views that keep each matrix whole."""

    base: Value
    lead: Shape  # of the product's operand
    factor: float
    flipped: bool

    @classmethod
    def of(cls, operand: Value, flipped: bool = False) -> "_Source":
        base, factor = operand, 1.0
        for _ in range(LONGEST):
            node, swap = base.node, (*range(base.rank - 2), base.rank - 1, base.rank - 2)
            if node and (scaled := scaling(node)):
                base, factor = scaled[0], factor * scaled[1]
            elif node and (_regroups(node) or node.op == Transpose(order=swap)):
                base, flipped = node.inputs[0], flipped != isinstance(node.op, Transpose)
            else:
                break
        return cls(base, operand.shape[:-2], factor, flipped)

    def whole(self, own: Shape, lead: Shape) -> Value:
        """With `lead` for its leading axes, where the product has `own`."""
        return self._upright(regrouped(reshaped(self.base, (*self.lead, *self.base.shape[-2:])), own, lead))

    def shared(self, own: Shape, lead: Shape) -> Value | None:
        """As `whole`, but with each head once, if it only repeats its heads."""
        repeated = inputs_of(self.base, Expand)
        if not repeated or self.base.rank < 4 or self.lead != own:
            return None
        *batch, heads, copies, positions, size = self.base.shape
        if repeated[0].shape != (*batch, heads, 1, positions, size) or (*batch, heads * copies) != lead:
            return None
        return self._upright(reshaped(repeated[0], (*batch, heads, positions, size)))

    def _upright(self, x: Value) -> Value:
        return x.swapaxes(-1, -2) if self.flipped else x


def _is_zero(mask: Value) -> bool:
    """As exporters leave it in a model that masks nothing."""
    return mask.data is not None and is_float(mask.dtype) and not unbroadcast(mask.data).any()


def _is_product(node: Node) -> bool:
    return type(node.op) is MatMul and all(x.rank >= 2 and x.dtype == FLOAT32 for x in node.inputs)


def _is_float_cast(node: Node) -> bool:
    return type(node.op) is Cast and all(
        is_float(x.dtype) and x.dtype.itemsize > 1 for x in (*node.inputs, *node.outputs)
    )


def _regroups(node: Node) -> bool:
    """Whether the node only reshapes the axes before the last two."""
    return type(node.op) is Reshape and _keeps_matrices(node)


def _stretches_batch(node: Node) -> bool:
    return type(node.op) is Stretch and node.inputs[0].shape[:-2] != node.outputs[0].shape[:-2]


def _keeps_matrices(node: Node) -> bool:
    matrix = node.outputs[0].shape[-2:]
    return len(matrix) == 2 and 0 not in matrix and node.inputs[0].shape[-2:] == matrix
