"""Pieces of graph for translations that compute with positions."""

from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import as_scalar, cast, required, reshaped, transposed
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.types import INT32, INT64, DType, is_float
from opsmith.ops.arithmetic import Maximum, Minimum, Sign
from opsmith.ops.concat import Concat
from opsmith.ops.cumulative import CumSum
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal, Where
from opsmith.ops.nonzero import NonZero
from opsmith.ops.reduce import Min, Sum
from opsmith.ops.scatter import ScatterElements
from opsmith.ops.sizes import Arange, Sizes
from opsmith.ops.sorting import RowOrder, TopK
from opsmith.ops.views import Expand, Slice


def positions(x: Value, axis: int) -> Value:
    """Where each element of `x` lies along `axis`, in a shape that broadcasts against `x`."""
    size = x.shape[axis]
    return reshaped(Arange(length=size)(), (size, *[1] * (x.rank - 1 - x.type.axis(axis))))


def forwards(indices: Value) -> Value:
    """A negative index does not count from the end, so it is put out of every range."""
    if indices.dtype.kind != "i":
        raise Error(f"indices must be signed integers, not {indices.type}")
    indices = cast(indices, INT32) if indices.dtype.itemsize < 4 else indices
    return Where()(indices < 0, np.iinfo(indices.dtype).max, indices)


def filled(shape: Shape, number: int, dtype: DType) -> Value:
    return Expand(shape=shape)(constant(np.array(number, dtype)))


def sliced(x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Value:
    if step == 1 and start in (0, None) and stop in (x.shape[axis], None):
        return x
    return Slice(axis=axis, start=start, stop=stop, step=step)(x)


def sliced_by_data(x: Value, axis: int, start: Value, end: Value, step: Value) -> Value:
    size, backwards = as_scalar(x.shape[axis]), (step < 0).astype(INT64)
    x = required(x, shapes.size(~Equal()(step, 0)), "a slice's step cannot be 0")

    def within(position: Value, lowest: Value | int) -> Value:
        return Minimum()(Maximum()(Where()(position < 0, position + size, position), lowest), size - backwards)

    first, last, step = within(start, 0), within(end, -backwards), Minimum()(Maximum()(step, -size - 1), size + 1)
    count = Maximum()((last - first + step - Sign()(step)) / step, 0)
    return Gather(axis=axis)(x, Arange(length=measured(count))() * step + first)


def true_positions(mask: Value) -> Value:
    return NonZero(count=measured(Sum()(cast(reshaped(mask, (mask.type.size,)), INT64))))(mask)


def distinct(x: Value, axis: int, *, in_order: bool) -> tuple[Value, Value, Value, Value]:
    """As `np.unique` with all its results. They are sorted, or else come as they first appear."""
    size, others = x.shape[axis], [other for other in range(x.rank) if other != axis]
    rows = reshaped(transposed(x, (axis, *others)), (size, dims.product(x.shape[other] for other in others)))
    order = RowOrder()(rows)
    steps = positions(order, 0)
    own, previous = Gather()(rows, order), Gather()(rows, Gather()(order, steps - 1))
    same = Equal()(own, previous)
    if is_float(x.dtype):
        same = same | ~(Equal()(own, own) | Equal()(previous, previous))  # all NaNs are one value
    opens_run = ~Min(axes=(1,))(same) | Equal()(steps, 0)

    starts = true_positions(opens_run)[0]
    counts = reshaped(Concat(axis=0)(starts, Sizes(values=(size,))())[1:], starts.shape) - starts
    firsts, runs = Gather()(order, starts), CumSum()(cast(opens_run, INT64)) - 1
    if not in_order:
        firsts, arrival = TopK(k=firsts.shape[0], largest=False)(firsts)
        counts, runs = Gather()(counts, arrival), Gather()(_placed(positions(arrival, 0), arrival), runs)
    return Gather(axis=axis)(x, firsts), firsts, _placed(runs, order), counts


def _placed(values: Value, order: Value) -> Value:
    """Undoes gathering by the permutation `order`."""
    return ScatterElements()(values, order, values)


def tiled(x: Value, repeats: Sequence[Dim]) -> Value:
    if len(repeats) != x.rank:
        raise Error(f"repeats must be {x.rank} integers, not {dims.show(repeats)}")
    single: list[Dim] = []
    repeated: list[Dim] = []
    for count, size in zip(repeats, x.shape, strict=True):
        single += [size] if count == 1 else [1, size]
        repeated += [size] if count == 1 else [count, size]
    if single == repeated:
        return x
    y = Expand(shape=tuple(repeated))(reshaped(x, single))
    return reshaped(y, (count * size for count, size in zip(repeats, x.shape, strict=True)))
