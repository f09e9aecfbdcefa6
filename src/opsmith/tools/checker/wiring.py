"""Graphs around a node that leave its meaning alone, but change what its kernel meets."""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith import lang
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, STORABLE, Array, TensorType
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.concat import Concat
from opsmith.ops.logic import LogicalOr
from opsmith.ops.quantized import reinterpreted
from opsmith.ops.views import Slice, Transpose
from opsmith.passes.composition import composition

Wiring = Callable[[Node], Sequence[Value]]


class Copy(Operator, register=False):
    """No pass sees through it, so its result lies in working memory, in the order of its own axes."""

    dtypes = STORABLE

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def kernel(self, y: lang.Buffer, x: lang.Buffer) -> None:
        lang.copy(y, x)


def alone(node: Node) -> Sequence[Value]:
    return node.outputs


def composed(node: Node) -> Sequence[Value]:
    return list(composition(node).outputs.values())


def untuned(node: Node) -> Sequence[Value]:
    """Tuned kernels belong to one class, so a subclass has only its portable kernel."""
    cls = type(node.op)
    plain = type(cls.__name__, (cls,), {}, name=cls.function_name, register=False)
    return Node(plain(**vars(node.op)), node.inputs).outputs


def overwriting(node: Node) -> Sequence[Value]:
    """Inputs and outputs in working memory, where a result can take the place of an operand."""
    return [Copy()(y) for y in node.with_inputs(map(Copy(), node.inputs)).outputs]


def with_epilogue(node: Node) -> Sequence[Value]:
    """The epilogue's operand lies where the result goes, so storing an element twice shows."""
    larger = LogicalOr() if node.outputs[0].dtype == BOOL else Maximum()
    twins = zip(node.outputs, node.with_inputs(node.inputs).outputs, strict=True)
    return [Copy()(larger(y, Copy()(twin))) for y, twin in twins]


def transposed(node: Node) -> Sequence[Value]:
    def stored_transposed(x: Value) -> Value:
        turn = Transpose(order=tuple(reversed(range(x.rank))))
        return turn(Copy()(turn(x)))

    return node.with_inputs(map(stored_transposed, node.inputs)).outputs


def backwards(node: Node) -> Sequence[Value]:
    flip = Slice(axis=-1, step=-1)
    return node.with_inputs(flip(Copy()(flip(x))) if x.rank else x for x in node.inputs).outputs


def joined(node: Node) -> Sequence[Value]:
    """Outputs with gaps between their rows, as the parts of a concatenation have."""

    def inside(y: Value) -> Value:
        margin = constant(np.zeros((*y.type.sized({})[:-1], 1), y.dtype))
        return Slice(axis=-1, start=1)(Concat(axis=-1)(margin, reinterpreted(y, None)))

    return [inside(y) if y.rank else y for y in node.with_inputs(map(Copy(), node.inputs)).outputs]
