"""Where a kernel's buffers come from."""

import functools
import math
from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import KernelError
from opsmith.ir.layout import Layout
from opsmith.ir.types import FLOAT64, INT64, DType, TensorType
from opsmith.lang.buffer import Buffer, Memory
from opsmith.lang.indices import Index, require_sizes
from opsmith.lang.program import Instruction, Operand, Packed, Scratch
from opsmith.lang.tracer import current
from opsmith.lang.values import supported

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
WORKERS = dims.symbol("\0workers")  # the thread count; no model's dimension can have this name
LOCAL_BYTES = 32 * 1024  # a thread's stack may be small


def operand(
    position: int,
    dtype: DType,
    layout: Layout,
    constant: bool = False,
    writable: bool = True,
    immediate: int | None = None,
) -> Buffer:
    """The `position`-th buffer that the kernel is called with. It is passed as the address of its first element."""
    if dtype == FLOAT64:
        current().default_float = FLOAT64
    locate = functools.partial(current().parameter, Operand(position), supported(dtype), 0)
    memory = Memory(locate, layout.reach(), position if constant else None, writable and not constant, immediate)
    return Buffer.over(memory, dtype, layout)


def packed(
    source: Buffer | Sequence[Buffer], shape: Sequence[int], fill: Callable[..., object], dtype: DTypeLike | None = None
) -> Buffer:
    """Constant inputs rearranged for this kernel. `fill(*originals, result)` runs once, on a result of zeros."""
    sources = [source] if isinstance(source, Buffer) else source
    positions = tuple(each.memory.constant for each in sources if each.memory.constant is not None)
    if not 0 < len(positions) == len(sources):
        raise KernelError("only a constant input can be packed; test `is_constant` first")
    element = sources[0].dtype if dtype is None else supported(dtype)
    parameter = Packed(positions, TensorType(element, shape), fill)
    return dense(lambda: current().parameter(parameter, element, 0), element, shape, writable=False)


def scratch(shape: Sequence[Dim], dtype: DTypeLike | None = None, *, private: bool = False) -> Buffer:
    """Uninitialised room in the arena. All tasks and grids share it; a `private` one lasts for one task only."""
    require_sizes(shape, "a scratch buffer's")
    tracer, type = current(), TensorType(supported(dtype), shape)
    private = private or tracer.pinned is not None
    per_line = tracer.target.alignment // type.dtype.itemsize
    share = dims.ceil_divide(type.size, per_line) * per_line

    def locate() -> Instruction:
        nbytes = share * type.dtype.itemsize * (WORKERS if private else 1)
        start = tracer.parameter(Scratch(nbytes), type.dtype, 0)
        if not private:
            return start
        offset = Index({tracer.pure("worker", INT64, 1): 1}) * share
        return tracer.pure("address", type.dtype, 0, (start, offset.value().instruction))

    return dense(locate, type.dtype, shape)


def local(shape: Sequence[int], dtype: DTypeLike | None = None) -> Buffer:
    """A small uninitialised array on the task's stack."""
    require_sizes(shape, "a local array's")
    element = supported(dtype)
    if not all(isinstance(size, int) for size in shape) or math.prod(shape) * element.itemsize > LOCAL_BYTES:
        raise KernelError(f"a local array has a constant size of at most {LOCAL_BYTES} bytes; use `lang.scratch`")
    start = current().effect("local", element, 0, (), math.prod(shape))
    return dense(lambda: start, element, shape)


def dense(locate: Callable[[], Instruction], dtype: DType, shape: Sequence[Dim], writable: bool = True) -> Buffer:
    layout = Layout.dense(shape)
    return Buffer.over(Memory(locate, layout.reach(), writable=writable), dtype, layout)
