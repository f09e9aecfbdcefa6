"""Collects the element-wise work on attention's scores, and finds the smallest form of each mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opsmith.ir.dims import Shape
from opsmith.ir.graph import Node, Value
from opsmith.ir.operator import Operator
from opsmith.ops.stretch import Stretch
from opsmith.ops.views import Expand, Reshape, Slice
from opsmith.passes.matching import reshaped
from opsmith.passes.merging import MOST_STEPS
from opsmith.passes.scores import FusedAttention

LONGEST = 16  # nodes in any one part of a pattern; this bounds the recursion too

_Reference = tuple[str, int]  # the scores, an operand or a step's result
SCORES = ("scores", 0)


@dataclass
class ScoreSteps:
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
        matrix = inputs[0].shape[-2], inputs[1].shape[-2]
        operands = [_aligned(stretched(value, (*own, *matrix)), own, lead) for value, own in self.operands]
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
    for _ in range(LONGEST):
        if not (node := value.node) or not node.op.view:
            break
        op, source = node.op, node.inputs[0]
        is_whole_slice = type(op) is Slice and op.step == 1 and source.shape == value.shape
        only_pads = type(op) is Reshape and _bare(source.shape) == _bare(value.shape)
        if not (type(op) in (Expand, Stretch) or is_whole_slice or only_pads):
            break
        value = source
    return value


def _aligned(operand: Value, own: Shape, lead: Shape) -> Value:
    """An operand that broadcasts against the leading axes `own`, as one that does against `lead`."""
    bare = reshaped(operand, _bare(operand.shape))
    return bare if bare.rank <= 2 or own == lead else regrouped(bare, own, lead)


def stretched(x: Value, shape: Shape) -> Value:
    """`x`, with each free size that may be 1 made the size in `shape`."""
    sizes = zip(x.shape[::-1], (*shape[::-1], *[1] * x.rank), strict=False)
    wanted = tuple(own if isinstance(own, int) or size == 1 else size for own, size in sizes)[::-1]
    return x if wanted == x.shape else Stretch(shape=wanted)(x)


def regrouped(x: Value, own: Shape, lead: Shape) -> Value:
    whole = Expand(shape=(*own, 1, 1))(x) if grows(x.shape[:-2], own) else x
    return whole if own == lead else reshaped(whole, (*lead, *x.shape[-2:]))


def _bare(shape: Shape) -> Shape:
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]


def _is_thin(value: Value) -> bool:
    return value.rank < 2 or 1 in value.shape[-2:]


def grows(shape: Shape, result: Shape) -> bool:
    return len(shape) != len(result) or any(a == 1 and b != 1 for a, b in zip(shape, result, strict=True))
