"""Traces a function of buffers, and runs it through either printer with no backend in between."""

import ctypes
import functools

import numpy as np

from opsmith.codegen import llvm, llvm_ir, opencl_c
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.layout import Layout
from opsmith.ir.types import TensorType
from opsmith.lang import program, storage
from opsmith.lang.devices import Device
from opsmith.lang.targets import TARGETS
from opsmith.lang.tracer import tracing

PROCESSOR = Device(True, 8, 2, 4096, 0, doubles=True)
DISCRETE = Device(False, 1, 8, 256, 32768, doubles=True)  # a GPU with local memory
MOBILE = Device(False, 4, 4, 64, 0)  # one with neither that nor doubles

_SLACK = 64  # bytes before each OpenCL buffer's first element, so that offsets are put to use


def trace(body, types, target, checked=True, constants=(), chosen=None):
    """`body(*buffers)` gets a dense buffer for each of `types`. `constants` are the positions that it may pack."""
    with tracing(target, checked, chosen) as kernel:
        body(*(storage.operand(n, t.dtype, Layout.dense(t.shape), n in constants) for n, t in enumerate(types)))
    return kernel


class _Launcher:
    def run(self, body, *arrays, types=None, **options):
        """Run `body` on buffers that stand for `arrays`, which it changes in place. `types` may have free sizes."""
        types = types or [TensorType.of(array) for array in arrays]
        self.compile(trace(body, types, self.target, **options), types)(*arrays)

    def compile(self, kernel, types):
        launch = self._build(kernel)

        def call(*arrays):
            pairs = (pair for t, a in zip(types, arrays, strict=True) for pair in zip(t.shape, a.shape, strict=True))
            sizes = {str(dim): size for dim, size in pairs}
            tasks = [dims.evaluate(stage.tasks, sizes) for stage in kernel.stages]
            sizes[storage.WORKERS.name] = max(tasks)
            if status := launch(tasks, [_argument(parameter, arrays, sizes) for parameter in kernel.parameters]):
                raise Error(kernel.complaints[status - 1])

        return call


def _argument(parameter, arrays, sizes):
    match parameter:
        case program.Size(dim):
            return dims.evaluate(dim, sizes)
        case program.Scratch(nbytes):
            return np.full(dims.evaluate(nbytes, sizes), 0xFF, np.uint8)
        case program.Packed(positions, type, fill):
            fill(*(arrays[position] for position in positions), packed := np.zeros(type.shape, type.dtype))
            return packed
    assert arrays[parameter.position].flags.c_contiguous
    return arrays[parameter.position]


class Native(_Launcher):
    """Calls the stages on the arrays where they lie."""

    def __init__(self, target):
        self.target = TARGETS[target]

    def _build(self, kernel):
        names = [llvm_ir.stage_name("test", stage) for stage in range(len(kernel.stages))]
        library = llvm.Library([llvm.compile_object(llvm_ir.module(kernel, "test", self.target), self.target)], names)
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3)

        def launch(tasks, arguments):
            bases = np.zeros(1, np.int64)
            words = np.array([(0, a if isinstance(a, int) else a.ctypes.data) for a in arguments], np.int64)
            for name, count in zip(names, tasks, strict=True):
                if status := signature(library.address(name))(bases.ctypes.data, words.ctypes.data, 0, count, 0):
                    return status
            return 0

        return launch


class OpenCL(_Launcher):
    """`device` gives the facts to trace for, which need not be those of the device behind `queue`."""

    def __init__(self, queue, device):
        self.queue = queue
        self.target = device.target()

    def _build(self, kernel):
        import pyopencl as cl

        options = ["-cl-std=CL1.2", "-cl-denorms-are-zero", "-w"]
        if self.queue.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        built = cl.Program(self.queue.context, opencl_c.module(kernel, "test", self.target)).build(options)
        stages = [cl.Kernel(built, llvm_ir.stage_name("test", stage)) for stage in range(len(kernel.stages))]
        allocate = functools.partial(cl.Buffer, self.queue.context, cl.mem_flags.COPY_HOST_PTR)

        def launch(tasks, arguments):
            status, given, copies = np.zeros(1, np.int32), [], []
            for argument in arguments:
                if isinstance(argument, int):
                    given.append(np.int64(argument))
                else:
                    copies.append((argument, allocate(hostbuf=bytes(_SLACK) + argument.tobytes())))
                    given += [copies[-1][1], np.int64(_SLACK)]
            reported = allocate(hostbuf=status)
            for stage, traced, count in zip(stages, kernel.stages, tasks, strict=True):
                # Some work-items too many where that is allowed; and one group size, as PoCL compiles again for each.
                if total := count if traced.group else count // 2 * 2 + 2:
                    stage(self.queue, (total,), (traced.group or 1,), reported, np.int64(count), *given)
            for array, buffer in copies:
                if array.size:
                    cl.enqueue_copy(self.queue, array, buffer, src_offset=_SLACK)
            cl.enqueue_copy(self.queue, status, reported)
            return int(status[0])

        return launch
