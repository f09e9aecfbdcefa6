"""Questions that patterns ask of values, and reshaping that leaves nothing in their way."""

from opsmith.ir.dims import Shape
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, unbroadcast
from opsmith.ops.arithmetic import Div, Mul
from opsmith.ops.views import Reshape

_WIDEST_FACTOR = 1e6  # factors this near to 1 can change places in a product, and it will not overflow for that


def inputs_of(value: Value, kind: type[Operator]) -> tuple[Value, ...]:
    """The inputs of the node that makes a value, if its operator is of this kind; otherwise none."""
    return value.node.inputs if value.node and type(value.node.op) is kind else ()


def number_in(value: Value) -> float | None:
    """The one number that fills a constant."""
    if value.data is None or (data := unbroadcast(value.data)).size != 1:
        return None
    return float(data.item())


def scaling(node: Node) -> tuple[Value, float] | None:
    """x and c, if the node is x * c or x / (1 / c) for an ordinary number c."""
    if type(node.op) not in (Mul, Div) or node.outputs[0].dtype != FLOAT32:
        return None
    for x, other in [node.inputs, node.inputs[::-1]] if isinstance(node.op, Mul) else [node.inputs]:
        number = number_in(other)
        if number and 1 / _WIDEST_FACTOR < abs(number) < _WIDEST_FACTOR and x.type == node.outputs[0].type:
            return x, number if isinstance(node.op, Mul) else 1 / number
    return None


def reshaped(x: Value, shape: Shape) -> Value:
    """One reshape in place of two, which may spare a copy; and none if it would change nothing."""
    if x.data is not None and all(isinstance(size, int) for size in shape):
        return x if x.shape == shape else constant(Reshape(shape=shape).reference(x.data))
    x = x if x.shape == shape else (*inputs_of(x, Reshape), x)[0]
    return x if x.shape == shape else Reshape(shape=shape)(x)
