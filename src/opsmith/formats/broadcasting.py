"""Broadcasting where a free size may turn out to be 1.

An operator takes two sizes that are spelt differently to be equal, and only a constant 1 stretches. In a file, any 1
does. So a size that is given from outside, or measured, is made to stretch first. One that is derived, such as a
convolution's output, is not: it would cost the kernels their constant strides for a case that nobody means.
"""

import functools
from collections.abc import Sequence

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.graph import Value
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


def _common(a: Dim, b: Dim) -> Dim:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    first, second = dims.broadcast_symbols(a), dims.broadcast_symbols(b)
    if first and second:
        return functools.reduce(dims.unless_one, map(dims.symbol, sorted(first | second)))  # type: ignore[arg-type]
    if dims.symbols(a) & dims.symbols(b):  # one is made from the other, so they are meant to be equal
        return b if second else a
    return b if first or isinstance(b, int) else a


def _may_stretch(own: Dim, size: Dim) -> bool:
    given = dims.broadcast_symbols(own)
    return (
        own != size and bool(given) and (given.isdisjoint(dims.symbols(size)) or given < dims.broadcast_symbols(size))
    )
