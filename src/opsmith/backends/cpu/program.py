"""Links a compiled graph into this process, and runs it with one native call."""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from opsmith.backends.cpu import pages, threads
from opsmith.backends.cpu.cache import Cache
from opsmith.backends.cpu.compiler import Compiled
from opsmith.backends.cpu.pages import address
from opsmith.backends.cpu.plan import ARENA, FIRST_INPUT, WEIGHTS, evaluator
from opsmith.backends.interface import Program, Runner
from opsmith.codegen import llvm
from opsmith.codegen.llvm_ir import stage_name
from opsmith.codegen.step_loop import FRAME_BASES, FRAME_COUNT, FRAME_FAILED, FRAME_POOL, FRAME_STEPS, STEP_WORDS
from opsmith.ir.errors import Error
from opsmith.ir.graph import listed
from opsmith.ir.types import Array, DType, TensorType
from opsmith.passes.memory import locate

_CYCLES_PER_PIECE = 4000  # less work than this is not worth handing to another thread


class NativeProgram(Program):
    def __init__(
        self, compiled: Compiled, input_count: int, output_types: list[TensorType], thread_count: int, poisoned: bool
    ) -> None:
        self.plan, self.weights = compiled.plan, compiled.weights
        self.input_count, self.output_types = input_count, output_types
        self.threads = thread_count if threads.AVAILABLE else 1
        self.poisoned = poisoned
        self.steps = [(launch, stage) for launch in self.plan.launches for stage in range(len(launch.tasks))]
        names = [stage_name(launch.kernel, stage) for launch, stage in self.steps]
        self.library = llvm.Library(compiled.objects.values(), set(names)) if names else None
        self.functions = [self.library.address(name) for name in names if self.library]
        self.step_loop = threads.load_step_loop(Cache())

    def runner(self) -> "NativeRunner":
        return NativeRunner(self)

    def close(self) -> None:
        # These are the only references. A traceback may keep the program itself for a long time.
        del self.weights, self.library


class NativeRunner(Runner):
    def __init__(self, program: NativeProgram) -> None:
        self.program = program
        self.frame = (ctypes.c_int64 * (FRAME_BASES + FIRST_INPUT + program.input_count + len(program.output_types)))()
        self.frame[FRAME_COUNT] = len(program.steps)
        self.frame[FRAME_BASES + WEIGHTS] = address(program.weights)
        self.frame_address = ctypes.addressof(self.frame)
        self.arena = pages.allocate(0)
        self.table = np.zeros(0, np.int64)
        self.outputs: list[tuple[tuple[int, ...], DType]] = []
        self.threads = 1

    def resize(self, sizes: Mapping[str, int]) -> None:
        program, evaluate = self.program, evaluator(sizes, self.program.threads)
        offsets, nbytes = locate(program.plan.slots, evaluate)
        if nbytes > len(self.arena):
            self.arena = pages.allocate(nbytes)
        self.frame[FRAME_BASES + ARENA] = address(self.arena)
        self.outputs = [(type.sized(sizes), type.dtype) for type in program.output_types]

        steps: list[int] = []
        words: list[int] = []
        for (launch, stage), function in zip(program.steps, program.functions, strict=True):
            if stage == 0:
                start = len(words)
                for argument in launch.arguments:
                    block = 0 if argument.block is None else offsets[argument.block]
                    words += [argument.base, block + evaluate(argument.offset)]
            tasks = evaluate(launch.tasks[stage])
            pieces = min(tasks, evaluate(launch.cycles) // len(launch.tasks) // _CYCLES_PER_PIECE)
            steps += [function, start, tasks, pieces]
        try:
            self.table = np.array(steps + words, np.int64)
        except OverflowError:
            raise Error("the tensors are too large to address") from None
        records = self.table[: len(steps)].reshape(-1, STEP_WORDS)
        records[:, 1] = address(self.table) + (len(steps) + records[:, 1]) * self.table.itemsize
        self.frame[FRAME_STEPS] = address(self.table)
        self.threads = program.threads if (records[:, 3] > 1).any() else 1

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.run_into(inputs, [np.empty(shape, dtype) for shape, dtype in self.outputs])

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        frame, count = self.frame, self.threads
        for position, array in enumerate((*inputs, *outputs), FRAME_BASES + FIRST_INPUT):
            frame[position] = address(array)
        frame[FRAME_POOL] = 0 if count == 1 else threads.pools.get(count) or threads.start_pool(count)
        if self.program.poisoned:
            # NaN, so that reading what was never written shows in the result.
            for array in (self.arena, *outputs):
                array.reshape(-1).view(np.uint8).fill(0xFF)
        if status := self.program.step_loop(self.frame_address):
            launch, _ = self.program.steps[frame[FRAME_FAILED]]
            raise Error(f"{listed(launch.origins)}: {launch.complaints[status - 1]}")
        return list(outputs)

    def close(self) -> None:
        # A later call fails in Python, and does not reach freed memory.
        del self.frame, self.arena, self.table
