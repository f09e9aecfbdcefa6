"""Runs a chain of layers a line at a time, so that the wide tensors between them never leave the cache.

A task takes a band of the last layer's lines. For each, it first has the earlier layers make the lines that are still
missing. A layer's result is a ring of as many lines as are wanted at once, but has the shape of the whole tensor, so
each layer's ordinary kernel serves unchanged. Only the lines where two bands meet are computed twice.
"""

from collections.abc import Callable, Sequence
from typing import Any

from opsmith import lang
from opsmith.backends.cpu.kernels.conv import conv
from opsmith.backends.cpu.kernels.depthwise import depthwise
from opsmith.backends.cpu.kernels.few_outputs import few_outputs
from opsmith.backends.cpu.kernels.integer_conv import integer_conv
from opsmith.backends.cpu.kernels.integer_depthwise import integer_depthwise
from opsmith.backends.cpu.kernels.integer_depthwise_dots import depthwise_by_dots, depthwise_by_split_dots
from opsmith.backends.tuned import tuned
from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape
from opsmith.ir.layout import inverse
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType
from opsmith.lang import Buffer, Index
from opsmith.lang.buffer import as_ring
from opsmith.lang.control import inline
from opsmith.lang.storage import WORKERS
from opsmith.ops.pool import AveragePool, MaxPool, Pool
from opsmith.ops.windows import Axis, Windowed, is_pointwise
from opsmith.passes.fusion import Fused
from opsmith.passes.merging import Merged

_THINNEST_BAND = 14  # lines

PRODUCTS = (conv, integer_conv)  # each is given one line as a tensor of its own
# The grid of each of these starts with the image and the line.
_SLIDING = (
    *(depthwise, few_outputs, integer_depthwise, depthwise_by_dots, depthwise_by_split_dots),
    *(MaxPool.kernel, AveragePool.kernel),
)
KERNELS: dict[str, Callable[..., None]] = {kernel.__qualname__: kernel for kernel in (*PRODUCTS, *_SLIDING)}


class Chain(Merged, register=False):
    """Layers over (batch, height, width, channels). Each one's first operand is the result of the one before."""

    kernels: tuple[str, ...]
    wants_rows: bool  # the first layer's kernel does

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        types = self.all_types(inputs)
        steps = enumerate(self.steps, len(inputs))
        return sum(op.flops([types[n] for n in operands], [types[own]]) for own, (op, operands) in steps)


def head_of(op: Operator) -> Any:
    return op.head if isinstance(op, Fused) else op


def axes_of(op: Operator, shapes: Sequence[Shape]) -> list[Axis]:
    """The path of a layer's window, given the shapes of its inputs."""
    head: Windowed = head_of(op)
    return head.window_axes(shapes[0], head.window if isinstance(head, Pool) else shapes[1][1:-1])


def lines_wanted(downs: Sequence[Axis]) -> list[int]:
    """How many lines of each layer's result go into one line of the last layer's."""
    counts = [1]
    for down in downs[:0:-1]:
        counts.insert(0, (counts[0] - 1) * down.stride + down.reach)
    return counts


@tuned("cpu", Chain, rows=lambda op, *_: (0,) * op.wants_rows)
def chain(op: Chain, y: Buffer, *inputs: Buffer) -> None:
    types = op.all_types([TensorType(x.dtype, x.shape) for x in inputs])
    paths = [axes_of(step, [types[n].shape for n in operands]) for step, operands in op.steps]
    downs, height = [axes[0] for axes in paths], y.shape[1]
    # A lone thread takes one band. Others take several each, to even out, unless that would make them thin.
    each = dims.minimum(dims.maximum(height // (_THINNEST_BAND * WORKERS), 1), dims.minimum(2 * WORKERS - 1, 4))
    bands = dims.minimum(each * WORKERS, height)
    for image, band in lang.grid(y.shape[0], bands):
        buffers = [*inputs, *map(_ring, types[len(inputs) : -1], lines_wanted(downs)), y]
        top, bottom = (end * height // bands for end in (band, band + 1))
        done = [lang.var(start.value()) for start in _starts(downs, top)]
        for last in lang.loop(top, bottom):
            for number, end in enumerate(_ends(downs, last + 1)):
                (step, operands), kernel = op.steps[number], KERNELS[op.kernels[number]]
                for line in lang.loop(lang.index(done[number].value), end):
                    own = [buffers[n] for n in operands]
                    _compute(kernel, step, buffers[len(inputs) + number], own, paths[number], image, line)
                done[number].value = end.value()


def _starts(downs: Sequence[Axis], line: Index) -> list[Index]:
    """For each layer, the first line that this one of the last layer needs."""
    starts = [line]
    for down in downs[:0:-1]:
        starts.insert(0, down.source(starts[0], 0).max(0))
    return starts


def _ends(downs: Sequence[Axis], end: Index) -> list[Index]:
    ends = [end]
    for down in downs[:0:-1]:
        ends.insert(0, (down.source(ends[0] - 1, down.taps - 1) + 1).min(down.size))
    return ends


def _ring(type: TensorType, lines: int) -> Buffer:
    _, height, *line = type.shape
    return as_ring(lang.scratch((lines, *line), type.dtype, private=True), height).broadcast(type.shape)


def _compute(
    kernel: Callable[..., None], op: Any, y: Buffer, inputs: list[Buffer], axes: list[Axis], image: Index, line: Index
) -> None:
    if isinstance(op, Fused):
        op, y, inputs = op.head, op.attach(y, inputs[op.head_inputs :]), inputs[: op.head_inputs]
    if kernel not in PRODUCTS:
        with inline(image, line):
            kernel(op, y, *inputs)
        return
    x, *others = inputs
    with inline():
        window = _alone(x.at(image, line)) if is_pointwise(axes) else _window(x.at(image), axes, line)
        kernel(op.replace(pads=()), _alone(y.at(image, line)), window, *others)


def _alone(line: Buffer) -> Buffer:
    return line.grouped(0, 0, 1, 1)


def _window(image: Buffer, axes: Sequence[Axis], line: Index) -> Buffer:
    """A copy of what one line of a float convolution reads, padding included. Planes stay planes."""
    down, across = axes
    order = (0, 1, 2) if image.stride(2) == 1 else (0, 2, 1)
    shape = down.reach, across.before + across.size + across.after, image.shape[2]
    window = lang.scratch([shape[axis] for axis in order]).permuted(inverse(order))
    for tap in lang.loop(down.taps):
        source, cells = down.source(line, tap), window.at(tap * down.dilation)
        for start, size in (0, across.before), (across.before + across.size, across.after):
            lang.apply(lambda: 0.0, cells.sliced(0, start, size))
        inside = cells.sliced(0, across.before, across.size)
        with lang.when(source.within(down.size)):
            lang.copy(inside, image.at(source))
        with lang.when(~source.within(down.size)):
            lang.apply(lambda: 0.0, inside)
    return window.grouped(0, 1, 1, 1)
