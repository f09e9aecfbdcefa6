"""Finds softmax(q @ k) @ v, however an exporter has spelt it, and makes it one node.

Element-wise work between the first product and the softmax is kept as it stands, and done on each score inside the
kernel. So no spelling of a mask needs recognising, and each keeps its exact meaning.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opsmith.ir.dims import Shape
from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, is_float
from opsmith.ops.arithmetic import Add, Cast
from opsmith.ops.attention import Attention
from opsmith.ops.logic import Equal, LogicalNot, Where
from opsmith.ops.matmul import MatMul
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Expand, Reshape, Slice, Transpose
from opsmith.passes.matching import inputs_of, number_in, reshaped, scaling
from opsmith.passes.merging import MOST_STEPS
from opsmith.passes.rewriting import rewrite
from opsmith.passes.scores import FusedAttention

_LONGEST = 16  # nodes in any one stretch of the pattern; this bounds the recursion too


def fuse_attention(graph: Graph, is_formula: Callable[[Node], bool], is_tuned: Callable[[Node], bool]) -> Graph:
    """The functions tell which nodes the backend computes by their formula, and which by its attention kernel."""

    def is_step(node: Node) -> bool:
        return is_formula(node) and all(x.dtype.name != "float64" for x in (*node.inputs, *node.outputs))

    def rule(node: Node, readers: Counter[Value]) -> Value | None:
        if isinstance(node.op, Attention) and is_tuned(node):
            steps, lead = _Steps(is_step), node.inputs[0].shape[:-2]
            for mask in node.inputs[3:]:
                steps.add(Add(), [_SCORES, steps.operand(mask, lead)])
            return steps.attend(FusedAttention.like(node.op), node.inputs[:3], lead)
        if not _is_product(node) or _grows(node.inputs[0].shape[:-1], node.outputs[0].shape[:-1]):
            return None
        weighting = _weighting(node.inputs[0])
        scoring = weighting and _scoring(weighting[0].inputs[0], readers, is_step, _LONGEST)
        if not scoring:
            return None
        members = [*scoring, *weighting, node]
        inside = Counter(value for member in members for value in member.inputs)
        if any(readers[member.outputs[0]] != inside[member.outputs[0]] for member in members[:-1]):
            return None  # the scores must be stored anyway
        with originating(*(origin for member in members for origin in member.origins)):
            return _fused(scoring, any(isinstance(n.op, Where) for n in weighting), node, _Steps(is_step))

    return rewrite(graph, rule)


def _weighting(weights: Value) -> list[Node]:
    """The softmax that gives these weights, then the casts, reshapes and guard against NaN after it."""
    nodes: list[Node] = []
    while (node := weights.node) and len(nodes) < _LONGEST:
        nodes.append(node)
        if type(node.op) is Softmax:
            is_last = weights.type.axis(node.op.axis) == weights.rank - 1
            return list(dict.fromkeys(reversed(nodes))) if is_last and weights.dtype == FLOAT32 else []
        if _is_float_cast(node) or _regroups(node):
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
    while (node := values[-1].node) and _is_float_cast(node) and len(values) < _LONGEST:
        values.append(node.inputs[0])
    return values


def _scoring(scores: Value, readers: Counter[Value], is_step: Callable[[Node], bool], most: int) -> list[Node]:
    """The product that these scores come from, then the nodes that lead from it to them."""
    node = scores.node
    if not node or not most or readers[scores] != 1:
        return []
    if _is_product(node):
        return [node] if node.inputs[1].data is None else []  # weights are better packed
    if _regroups(node) or is_step(node):
        for source in node.inputs:
            is_whole = _regroups(node) or not _grows(source.shape, scores.shape)
            if is_whole and (earlier := _scoring(source, readers, is_step, most - 1)):
                return [*earlier, node]
    return []


def _fused(scoring: Sequence[Node], guarded: bool, last: Node, steps: "_Steps") -> Value:
    first, *between = scoring
    scores, result = first.outputs[0], last.outputs[0]
    q, k, v = _Source.of(first.inputs[0]), _Source.of(first.inputs[1], flipped=True), _Source.of(last.inputs[1])
    # Exporters merge the batch with the heads. Taking them apart again lets every operand stay where it lies.
    leads = [node.outputs[0].shape[:-2] for node in scoring]
    options = [*leads, *([q.base.shape[:-2]] if q.lead == leads[0] else []), (1,)]
    lead = max(options, key=lambda shape: (len(shape) - shape.count(1), min(len(shape), 2)))

    scale, current = q.factor * k.factor, _SCORES
    for node in between:
        if current == _SCORES and (scaled := scaling(node)):
            scale *= scaled[1]
        elif not isinstance(node.op, Reshape):
            own = node.outputs[0].shape[:-2]
            current = steps.add(node.op, [current if x is scores else steps.operand(x, own) for x in node.inputs])
        scores = node.outputs[0]

    keys, values = k.shared(leads[0], lead), v.shared(result.shape[:-2], lead)
    if keys is None or values is None or keys.shape[-3] != values.shape[-3]:
        keys, values = k.whole(leads[0], lead), v.whole(result.shape[:-2], lead)
    op = FusedAttention(scale=scale, masked_rows="nan", guarded=guarded)
    attended = reshaped(steps.attend(op, [q.whole(leads[0], lead), keys, values], lead), result.shape)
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
        for _ in range(_LONGEST):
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
        return self._upright(_regrouped(reshaped(self.base, (*self.lead, *self.base.shape[-2:])), own, lead))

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


_Reference = tuple[str, int]  # the scores, an operand or a step's result
_SCORES = ("scores", 0)


@dataclass
class _Steps:
    """The work on the scores. Each operand comes with the leading axes of the scores at the point where it joins."""

    is_step: Callable[[Node], bool]
    steps: list[tuple[Operator, Sequence[_Reference]]] = field(default_factory=list)
    operands: list[tuple[Value, Shape]] = field(default_factory=list)

    def add(self, op: Operator, inputs: Sequence[_Reference]) -> _Reference:
        self.steps.append((op, inputs))
        return "step", len(self.steps) - 1

    def operand(self, value: Value, own: Shape) -> _Reference:
        """A mask that is made from rows and columns is made in the kernel too, and so is never stored."""
        value = _unexpanded(value)
        if value.node and not _is_thin(value) and self._cost(value, MOST_STEPS - len(self.steps)) is not None:
            return self.add(value.node.op, [self.operand(x, own) for x in value.node.inputs])
        if (value, own) not in self.operands:
            self.operands.append((value, own))
        return "operand", self.operands.index((value, own))

    def attend(self, op: FusedAttention, inputs: Sequence[Value], lead: Shape) -> Value:
        starts = {"scores": 0, "operand": 1, "step": 1 + len(self.operands)}
        steps = tuple((step, tuple(starts[kind] + n for kind, n in given)) for step, given in self.steps)
        operands = [_aligned(value, own, lead) for value, own in self.operands]
        merged: Value = op.replace(steps=steps)(*inputs, *operands)
        return merged.swapaxes(-2, -3)

    def _cost(self, value: Value, most: int) -> int | None:
        """How many steps make a value from rows and columns, if so many can."""
        value, total = _unexpanded(value), 1
        if _is_thin(value):
            return 0
        if most < 1 or not value.node or not self.is_step(value.node):
            return None
        for source in value.node.inputs:
            if (cost := self._cost(source, most - total)) is None:
                return None
            total += cost
        return total


def _unexpanded(value: Value) -> Value:
    """What broadcasts to the same elements."""
    for _ in range(_LONGEST):
        if not (node := value.node) or not node.op.view:
            break
        op, source = node.op, node.inputs[0]
        is_whole_slice = type(op) is Slice and op.step == 1 and source.shape == value.shape
        if type(op) is Expand or is_whole_slice or (type(op) is Reshape and _bare(source.shape) == _bare(value.shape)):
            value = source
        else:
            break
    return value


def _aligned(operand: Value, own: Shape, lead: Shape) -> Value:
    """An operand that broadcasts against the leading axes `own`, as one that does against `lead`."""
    bare = reshaped(operand, _bare(operand.shape))
    return bare if bare.rank <= 2 or own == lead else _regrouped(bare, own, lead)


def _regrouped(x: Value, own: Shape, lead: Shape) -> Value:
    whole = Expand(shape=(*own, 1, 1))(x) if _grows(x.shape[:-2], own) else x
    return whole if own == lead else reshaped(whole, (*lead, *x.shape[-2:]))


def _bare(shape: Shape) -> Shape:
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]


def _is_thin(value: Value) -> bool:
    return value.rank < 2 or 1 in value.shape[-2:]


def _grows(shape: Shape, result: Shape) -> bool:
    return len(shape) != len(result) or any(a == 1 and b != 1 for a, b in zip(shape, result, strict=True))


def _is_product(node: Node) -> bool:
    return type(node.op) is MatMul and all(x.rank >= 2 and x.dtype == FLOAT32 for x in node.inputs)


def _is_float_cast(node: Node) -> bool:
    return type(node.op) is Cast and all(
        is_float(x.dtype) and x.dtype.itemsize > 1 for x in (*node.inputs, *node.outputs)
    )


def _regroups(node: Node) -> bool:
    """Whether the node only reshapes the axes before the last two."""
    matrix = node.outputs[0].shape[-2:]
    return type(node.op) is Reshape and len(matrix) == 2 and 0 not in matrix and node.inputs[0].shape[-2:] == matrix
