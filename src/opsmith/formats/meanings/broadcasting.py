"""Broadcasting where a free size may turn out to be 1.

An operator takes two sizes that are spelt differently to be equal, and only a constant 1 stretches. In a file, any 1
does, so operands are stretched first. That costs a kernel its constant stride along the axis. So it is left out for
sizes that are plainly meant to be equal, such as those of a feature map and of the upsampled one below it.
"""

import functools
from collections.abc import Iterator, Sequence

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr, Shape
from opsmith.ir.graph import Node, Value
from opsmith.ops.attention import Attention
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.stretch import Stretch


def common_shape(*shapes: Shape) -> Shape:
    """What these broadcast to."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = _common(result[axis], size)
    return tuple(result)


def stretched(x: Value, shape: Sequence[Dim]) -> Value:
    """`x`, ready to broadcast to `shape`."""
    pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
    wanted = tuple(size if _may_stretch(own, size) else own for own, size in pairs)
    return x if wanted == x.shape else Stretch(shape=wanted)(x)


def aligned(values: Sequence[Value], own_axes: int = 0) -> list[Value]:
    """Values that are ready to broadcast against each other, apart from each one's last `own_axes`."""
    ends = [max(x.rank - own_axes, 0) for x in values]
    shape = common_shape(*(x.shape[:end] for x, end in zip(values, ends, strict=True)))
    return [stretched(x, (*shape, *x.shape[end:])) for x, end in zip(values, ends, strict=True)]


def loosened(node: Node) -> list[Node]:
    """A node that a translation has made, after any that stretch its operands to the shape that it has chosen."""
    inputs = list(node.inputs)
    if node.conditions and isinstance(node.op, Elementwise):
        inputs = [stretched(x, node.outputs[0].shape) for x in inputs]
    elif node.conditions and isinstance(node.op, Attention) and len(inputs) > 3:
        inputs[3] = stretched(inputs[3], (*node.outputs[0].shape[:-1], inputs[1].shape[-2]))
    stretches = [x.node for x in inputs if x.node and x not in node.inputs]
    return [*stretches, node.with_inputs(inputs) if stretches else node]


def _common(a: Dim, b: Dim) -> Dim:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    first, second = dims.broadcast_from(a), dims.broadcast_from(b)
    if isinstance(a, int) or first >= second or (_is_thin(b) and not _is_thin(a)):
        return a
    if isinstance(b, int) or second >= first or (_is_thin(a) and not _is_thin(b)):
        return b
    if _is_given(a) != _is_given(b):
        given, derived = (a, b) if _is_given(a) else (b, a)
        if dims.symbols(a).isdisjoint(dims.symbols(b)):
            return derived
        if _agree(a, b):
            return given
    elif not _is_given(a) and _agree(a, b):
        return a
    return functools.reduce(dims.unless_one, sorted(first | second, key=str))


def _may_stretch(own: Dim, size: Dim) -> bool:
    if isinstance(own, int) or own == size:
        return False
    is_independent = _is_given(own) and dims.symbols(own).isdisjoint(dims.symbols(size))
    return is_independent or dims.broadcast_from(own) < dims.broadcast_from(size) or not _agree(own, size)


def _is_given(size: Dim) -> bool:
    """Whether it is an input's dimension or a measured one, or what several of those broadcast to."""
    return all(isinstance(part, Expr) and part.name for part in dims.broadcast_from(size))


def _is_thin(size: Dim) -> bool:
    """Whether it looks like the length of `x[:1]`."""
    return all(value <= 1 for value in _samples(size))


def _agree(a: Dim, b: Dim) -> bool:
    return any(first == second > 1 for first, second in zip(_samples(a), _samples(b), strict=True))


def _samples(size: Dim) -> Iterator[int]:
    """Its values at a few sizes. They only choose what may stretch: the rest is checked when the model runs."""
    yield dims.typical(size)
    for number in 2, 16, 4096:
        yield dims.evaluate(size, dict.fromkeys(dims.symbols(size), number))
