"""Operators that take a part of a tensor, or add a border to it."""

import itertools
from collections.abc import Sequence

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.axes import Axes
from opsmith.formats.meanings.building import as_scalar, required, reshaped, scalar
from opsmith.formats.meanings.indexing import sliced, sliced_by_data
from opsmith.formats.onnx.operands import choice, entries, integers, late, sizes
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.layout import replaced
from opsmith.ir.measures import measured
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import normalize_axes
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.concat import Concat
from opsmith.ops.pad import Pad
from opsmith.ops.views import Slice

# Exporters write "to the end" as the largest int32 or int64, so a free axis is taken to be shorter than this.
_ENDLESS = 2**31 - 1


@translates("onnx", "Slice")
def slice_(node: SourceNode) -> Value:
    x, starts, ends = node.input(0), entries(node, "starts", 1, required=True), entries(node, "ends", 2, required=True)
    count, steps = len(starts), entries(node, "steps", 4) or [1] * len(starts)
    if not count == len(ends) == len(steps) == len(entries(node, "axes", 3) or starts):
        raise Error("starts, ends, axes and steps must be equally long")
    if (given := late(node, 3)) is not None:
        chosen, axes = Axes(given, x.rank), tuple(range(x.rank))
        starts, ends, steps = (
            shapes.entries(chosen.spread(_vector(values), default), "a bound")
            for values, default in ((starts, 0), (ends, 2**62), (steps, 1))
        )
    else:
        axes = normalize_axes(integers(node, "axes", 3) or range(count), x.rank)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if isinstance(start, Value) or isinstance(end, Value) or not isinstance(step, int):
            x = sliced_by_data(x, axis, *map(as_scalar, (start, end, step)))
            continue
        size = x.shape[axis]
        if not (_keeps_sign(start, size) and _keeps_sign(end, size)):
            if step < 0:
                x = sliced_by_data(x, axis, *map(as_scalar, (start, end, step)))
                continue
            start, end = _from_the_front(start, size), _from_the_front(end, size)
        if step < 0 and dims.typical(start) < 0 and start != -1:
            start = dims.maximum(start, -dims.maximum(size, 1))  # unlike in Python, it stops at the first element
        limit = size + 1 if isinstance(size, int) else _ENDLESS
        first, last, step = _clamped(start, limit), _clamped(end, limit), max(-limit, min(step, limit))
        ahead = limit if step > 0 else -limit
        x = sliced(x, axis, None if first == -ahead else first, None if last == ahead else last, step)
    return x


@translates("onnx", "Split")
def split(node: SourceNode) -> Results:
    x, count = node.input(0), node.output_count
    axis = x.type.axis(node.attribute("axis", 0))
    size, lengths = x.shape[axis], sizes(node, "split", 1)
    if node.attribute("num_outputs", count) != count:
        raise Error(f"num_outputs is {node.attribute('num_outputs')}, but there are {count} outputs")
    if not lengths:
        # From opset 18 the last part may be shorter.
        length = dims.ceil_divide(size, count)
        lengths = [length] * (count - 1) + [length if node.version < 18 else size - length * (count - 1)]
    complaint = f"axis {axis}, of size {size}, cannot be split into {count} outputs of sizes {dims.show(lengths)}"
    if len(lengths) != count or any(isinstance(length, int) and length < 0 for length in lengths):
        raise Error(complaint)
    edges: list[Dim] = list(itertools.accumulate(lengths, initial=0))
    conditions.require_equal(size, edges[-1], complaint)
    x = reshaped(x, replaced(x.shape, axis, edges[-1]))  # for a free size, this node checks the sum at run time
    return [sliced(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@translates("onnx", "Pad")
def pad(node: SourceNode) -> Results:
    mode = choice(node, "mode", ("constant", "edge", "reflect", "wrap"))
    x, flat, fill = node.input(0), entries(node, "pads", 1, required=True), node.optional(2)
    count = len(entries(node, "axes", 3)) or x.rank
    if len(flat) != 2 * count:
        raise Error(f"pads must be {2 * count} integers, but are {len(flat)}")
    if (given := late(node, 3)) is not None:
        chosen, axes = Axes(given, x.rank), tuple(range(x.rank))
        ends = (chosen.spread(_vector(half), 0) for half in (flat[:count], flat[count:]))
        flat = [entry for amounts in ends for entry in shapes.entries(amounts, "pads")]
    else:
        axes = normalize_axes(integers(node, "axes", 3) or range(x.rank), x.rank)
    if "value" in node.attributes:
        fill = constant(x.dtype.type(node.attribute("value")))

    pads: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, flat, flat[len(axes) :], strict=False):
        if isinstance(before, Value) or isinstance(after, Value):
            x, pads[axis] = _padded_by_data(x, axis, as_scalar(before), as_scalar(after))
            continue
        size = x.shape[axis]
        conditions.require_at_least(before + size + after, 0, f"the pads cut more from axis {axis} than it has")
        first, last = (0 if _only_pads(n) else dims.maximum(-n, 0) for n in (before, after))
        x = sliced(x, axis, first, None if last == 0 else dims.maximum(size - last, 0))
        # A cut that goes past the far end goes on into the padding there.
        before, after = before + first - dims.maximum(last - size, 0), after + last - dims.maximum(first - size, 0)
        pads[axis] = (dims.maximum(before, 0) if last != 0 else before, dims.maximum(after, 0) if first != 0 else after)
    if all(pair == (0, 0) for pair in pads):
        return x
    fills = [] if mode != "constant" or fill is None or fill.type.size == 0 else [scalar(fill, "the value to pad with")]
    return Pad(pads=tuple(pads), mode=mode)(x, *fills)  # type: ignore[arg-type]


def _only_pads(amount: Dim) -> bool:
    """Padding up to a multiple never cuts, though that cannot be proved here. `Pad` checks it when the model runs."""
    names, sizes = dims.symbols(amount), (1, 3, 16, 257, 2**20)
    samples = (dict.fromkeys(names, rest) | {name: size} for name in names for size in sizes for rest in sizes)
    return dims.typical(amount) >= 0 and all(dims.evaluate(amount, sample) >= 0 for sample in samples)


def _keeps_sign(position: Dim, size: Dim) -> bool:
    """`x[-n:]` is all of `x` when n is 0. That is given up only where it keeps the result's size simple."""
    may_vanish = isinstance(position, Expr) and dims.typical(position) < 0 and not dims.is_nonnegative(-position - 1)
    return dims.keeps_sign(position) and (not may_vanish or dims.is_nonnegative(size + position))


def _from_the_front(position: Dim, size: Dim) -> Dim:
    """For a bound that counts from either end, depending on the free sizes."""
    is_negative = dims.minimum(dims.maximum(-position, 0), 1)
    return position if _keeps_sign(position, size) else dims.maximum(position + size * is_negative, 0)


def _vector(scalars: Sequence[Dim | Value]) -> Value:
    return Concat(axis=0)(*(as_scalar(entry).reshape(1) for entry in scalars))


def _padded_by_data(x: Value, axis: int, before: Value, after: Value) -> tuple[Value, tuple[Dim, Dim]]:
    """`x` with what negative pads cut gone, and the pads that are left."""
    size = as_scalar(x.shape[axis])
    first, last = Maximum()(-before, 0), Maximum()(-after, 0)
    x = required(x, shapes.size(before + size + after >= 0), f"the pads cut more from axis {axis} than it has")
    x = Slice(axis=axis, start=measured(first), stop=measured(Maximum()(size - last, 0)))(x)
    before, after = before + first - Maximum()(last - size, 0), after + last - Maximum()(first - size, 0)
    return x, (measured(Maximum()(before, 0)), measured(Maximum()(after, 0)))


def _clamped(position: Dim, limit: int) -> Dim:
    return max(-limit, min(position, limit)) if isinstance(position, int) else position
