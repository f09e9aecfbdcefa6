"""Links a compiled graph into this process, and runs it with one native call."""

import contextlib
import ctypes
import math
import os
from collections.abc import Mapping, Sequence

import numpy as np

from opsmith.backends import plan
from opsmith.backends.cache import Cache
from opsmith.backends.cpu import pages, threads, tracing
from opsmith.backends.cpu.assembly import TOO_LARGE, assemble
from opsmith.backends.cpu.compiler import Compiled
from opsmith.backends.cpu.marking import Marked, marked
from opsmith.backends.cpu.pages import address
from opsmith.backends.interface import Program, Runner
from opsmith.backends.plan import ARENA, FIRST_INPUT, WEIGHTS
from opsmith.codegen import llvm
from opsmith.codegen.llvm_ir import stage_name
from opsmith.codegen.step_loop.layout import (
    CONTEXT_WORDS,
    FRAME_AT,
    FRAME_BASES,
    FRAME_CODE,
    FRAME_POOL,
    FRAME_WORDS,
    MARKED,
    OVERFLOW,
    PAUSED,
    PAUSED_OUTSIDE_LOOPS,
)
from opsmith.ir import deadlines
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import listed
from opsmith.ir.measures import NEGATIVE
from opsmith.ir.types import Array, DType, TensorType
from opsmith.lang.storage import WORKERS
from opsmith.trace.outline import Outline
from opsmith.trace.recording.hooks import preparations
from opsmith.trace.recording.lanes import Probe

_WORKERS = WORKERS.name


class NativeProgram(Program):
    def __init__(
        self, compiled: Compiled, input_count: int, output_types: list[TensorType], thread_count: int, poisoned: bool
    ) -> None:
        self.weights = compiled.weights
        self.dtypes = [type.dtype for type in output_types]
        self.first_heap = FIRST_INPUT + input_count + len(output_types)
        self.threads = thread_count
        self.poisoned = poisoned
        heaps = dict(compiled.plan.heaps)
        self.late = {
            position: heaps[block] for position, block in enumerate(compiled.plan.results) if block is not None
        }
        names = {stage_name(it.kernel, stage) for it in compiled.plan.launches for stage in range(len(it.tasks))}
        self.library = library = llvm.Library(compiled.objects.values(), names) if names else None
        self.assembled = assemble(
            compiled.plan,
            [type.shape for type in output_types],
            self.first_heap,
            lambda kernel, stage: library.address(stage_name(kernel, stage)) if library else 0,
        )
        self.step_loop = threads.load_step_loop(Cache())
        self.plan = compiled.plan
        self.marked: dict[tuple[int, bool, bool], Marked] = {}
        preparations.add(tracing.clock)

    def runner(self) -> "NativeRunner":
        return NativeRunner(self)

    def outline(self) -> Outline:
        return Outline.from_text(self.plan.notes.outline)

    def close(self) -> None:
        # These are the only references. A traceback may keep the program itself for a long time.
        del self.weights, self.library


class NativeRunner(Runner):
    def __init__(self, program: NativeProgram) -> None:
        self.program, assembled = program, program.assembled
        self.words = (ctypes.c_int64 * len(assembled.words)).from_buffer_copy(assembled.words.data)
        self.words[assembled.ticket] = int.from_bytes(os.urandom(7))
        self.arena = pages.allocate(0)
        self.heaps = [self.arena] * len(assembled.capacities)
        frame = np.zeros(FRAME_BASES + program.first_heap + len(self.heaps), np.int64)
        self.frame = frame.data  # the quickest to assign to
        self.frame[FRAME_CODE], self.frame[FRAME_WORDS] = address(assembled.code), ctypes.addressof(self.words)
        self.frame[FRAME_BASES + WEIGHTS] = address(program.weights)
        self.frame_address = address(frame)
        self.outputs: list[tuple[tuple[int, ...], DType]] = []
        self.threads = 1
        self.code = self.frame[FRAME_CODE]  # the plain instructions
        self.marked: Marked | None = None  # the last that it ran, whose words it still has
        self.probe: Probe | None = None
        self.held = 0  # how many of the inputs, and of the outputs, lie in a session's memory

    def hold(self, stores: Sequence[Array]) -> bool:
        self.held, end = len(stores), FRAME_BASES + self.program.first_heap
        for position, store in enumerate(stores, end - self.held):
            self.frame[position] = self.frame[position - len(self.program.dtypes)] = address(store)
        return True

    def resize(self, sizes: Mapping[str, int]) -> None:
        program, assembled, words = self.program, self.program.assembled, self.words
        for name, position in assembled.free.items():
            size = words[position] = program.threads if name == _WORKERS else sizes[name]
            if size != words[position]:
                raise Error(TOO_LARGE)
        self.frame[FRAME_POOL] = 0
        self._execute(0)
        if words[assembled.arena_bytes] > len(self.arena):
            outgrown, self.arena = len(self.arena), np.empty(0, np.uint8)  # so that the two are never held at once
            self.arena = _larger(outgrown, words[assembled.arena_bytes])
        self.frame[FRAME_BASES + ARENA] = address(self.arena)
        dtypes = program.dtypes[: len(program.dtypes) - self.held]
        self.outputs = [((0,) if n in program.late else self._shape(n), it) for n, it in enumerate(dtypes)]
        self.threads = program.threads if words[assembled.most_pieces] > 1 else 1

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = []  # plain loops, here and below: a comprehension or an iterator shows in a small model's time
        for shape, dtype in self.outputs:
            outputs.append(np.empty(shape, dtype))
        return self.run_into(inputs, outputs)

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        program, frame, count = self.program, self.frame, self.threads
        position = FRAME_BASES + FIRST_INPUT
        for array in inputs:
            frame[position] = address(array)
            position += 1
        position += self.held
        for array in outputs:
            frame[position] = address(array)
            position += 1
        frame[FRAME_POOL] = 0 if count == 1 else threads.pools.get(count) or threads.start_pool(count)
        if program.poisoned:
            # NaN, so that reading what was never written shows in the result.
            given = set(map(address, inputs))
            for array in (self.arena, *self.heaps, *(y for y in outputs if address(y) not in given)):
                array.reshape(-1).view(np.uint8).fill(0xFF)
        self._execute(program.assembled.start)
        results = [*outputs]
        if not program.late:
            return results
        for position, heap in program.late.items():
            shape, dtype = self._shape(position), program.dtypes[position]
            results[position] = self.heaps[heap][: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape).copy()
        return results

    def attach(self, probe: Probe, first: int, is_whole: bool) -> bool:
        program, key = self.program, (first, is_whole, probe.functions)
        if not (found := program.marked.get(key)):
            with tracing.setting_up(probe):
                found = program.marked.setdefault(key, marked(program.plan, program.assembled, *key))
        if found is not self.marked:
            words = (ctypes.c_int64 * len(found.assembled.words)).from_buffer_copy(found.assembled.words.data)
            ctypes.memmove(words, self.words, program.assembled.words.nbytes)
            self.marked, self.words, self.frame[FRAME_WORDS] = found, words, ctypes.addressof(words)
        at = found.context
        self.words[at : at + CONTEXT_WORDS] = [probe.lane.buffer.address, tracing.clock(), probe.model, probe.thread]
        self.probe, self.frame[FRAME_CODE], self.frame[FRAME_AT] = probe, found.address, 0
        return is_whole

    def detach(self) -> None:
        self.probe, self.frame[FRAME_CODE] = None, self.code

    def known_sizes(self) -> Mapping[str, int]:
        return {name: self.words[position] for name, position in self.program.assembled.symbols.items()}

    def close(self) -> None:
        # A later call fails in Python, and does not reach freed memory.
        del self.frame, self.arena, self.heaps, self.words

    def _shape(self, output: int) -> tuple[int, ...]:
        return tuple([self.words[position] for position in self.program.assembled.shapes[output]])

    def _execute(self, start: int) -> None:
        """The loop comes back early for more memory, and now and then in a long run, so that Ctrl-C is heard."""
        try:
            while status := self.program.step_loop(self.frame_address, start):
                start = self.frame[FRAME_AT]
                if status == MARKED and self.probe:
                    self.probe.lane.write_out()
                    start += 1
                elif status == PAUSED:
                    deadlines.check()
                elif status != PAUSED_OUTSIDE_LOOPS:
                    self._attend(start, status)
        except BaseException:
            if self.probe and self.marked:
                tracing.leave_all(self.marked.assembled, self.words[:], self.frame[FRAME_AT], self.probe)
            raise

    def _attend(self, instruction: int, status: int) -> None:
        assembled = self.marked.assembled if self.probe and self.marked else self.program.assembled
        step = assembled.steps[instruction]
        if isinstance(step, plan.Launch):
            raise Error(f"{listed(step.origins)}: {TOO_LARGE if status == OVERFLOW else step.complaints[status - 1]}")
        with located(step.label if isinstance(step, plan.Load | plan.Require | plan.Reserve) else ""):
            if status == OVERFLOW:
                raise Error(TOO_LARGE)
            first, second = assembled.code[instruction, 2:].tolist()
            left, right = self.words[first], self.words[second]
            if isinstance(step, plan.Require):
                raise Error(step.condition.failure_at(left, right))
            if isinstance(step, plan.Load):
                raise Error(f"{NEGATIVE}: {left}")
            number = assembled.capacities.index(first)
            heap = _larger(len(self.heaps[number]), right)
            heap[:left] = self.heaps[number][:left]
            self.heaps[number], self.frame[FRAME_BASES + self.program.first_heap + number] = heap, address(heap)
            self.words[first] = len(heap)


def _larger(outgrown: int, nbytes: int) -> Array:
    """Twice as large if possible, so that rising sizes seldom need new pages. Those left untouched cost nothing."""
    if (generous := min(2 * outgrown, nbytes + (1 << 30))) > nbytes:
        with contextlib.suppress(Error):
            return pages.allocate(generous)
    return pages.allocate(nbytes)
