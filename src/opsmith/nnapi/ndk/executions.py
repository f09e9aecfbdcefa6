"""Executions. Clients make one for each inference, so each argument is checked once, as it is set, and never copied."""

import math
import time
from concurrent.futures import Future
from typing import Any

from opsmith.ir.errors import Error
from opsmith.nnapi.arguments import stretch
from opsmith.nnapi.background import in_background, wait_for
from opsmith.nnapi.buffers import Buffer
from opsmith.nnapi.ends import Bound, Dimensions, End
from opsmith.nnapi.ndk import pointers
from opsmith.nnapi.ndk.compilations import Burst, Compilation, end_at, timeout_seconds
from opsmith.nnapi.ndk.events import Event, fenced
from opsmith.nnapi.ndk.memories import Memory
from opsmith.nnapi.ndk.results import Code, CodedError, bad_state
from opsmith.nnapi.ndk.table import exported, find_all, freed
from opsmith.nnapi.prepared import DEFAULT_LOOP_TIMEOUT, LONGEST_LOOP_TIMEOUT, Timing
from opsmith.nnapi.status import DriverError, OutputShape

DURATIONS = ("DURATION_ON_HARDWARE", "DURATION_IN_DRIVER", "FENCED_DURATION_ON_HARDWARE", "FENCED_DURATION_IN_DRIVER")
_NO_DURATION = 2**64 - 1


class Execution:
    measure = is_padded = is_reusable = has_started = is_running = False
    timeout, loop_timeout = math.inf, DEFAULT_LOOP_TIMEOUT
    shapes: tuple[OutputShape, ...] = ()
    timing: Timing | None = None
    waited = 0.0  # for dependencies

    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation
        self.prepared = prepared = compilation.finished()
        self.inputs: list[Any] = [None] * len(prepared._inputs)
        self.outputs: list[Any] = [None] * len(prepared._outputs)

    def check_open(self) -> None:
        if self.has_started:
            raise bad_state("the execution has started, so it cannot change")

    def set(self, is_output: bool, index: int, type: int, pool: Any, offset: int = 0, length: int = 0) -> None:
        """`pool` is None for an omitted argument."""
        self.check_open()
        ends, bound = (self.prepared._outputs, self.outputs) if is_output else (self.prepared._inputs, self.inputs)
        end = end_at(ends, index)
        dimensions = _dimensions(end, type) if type else end.dimensions
        if bound[index] is not None:
            raise bad_state(f"{end.label} is already set")
        if pool is None:
            bound[index] = Bound()
        elif isinstance(pool, Buffer):
            bound[index] = pool._bind(end, offset, length, dimensions)
        else:
            memory, needed = stretch(pool, offset, length, end.label), end.nbytes(dimensions)
            if not length or length < needed or (0 < needed < length and not self.is_padded):
                raise end.misfit(dimensions, length)
            bound[index] = end.bind(memory[:needed] if 0 < needed < length else memory, dimensions)

    def set_address(self, is_output: bool, index: int, type: int, address: int, length: int) -> None:
        """Most clients give the same buffers each time, and those are bound only once."""
        ends, bound = (self.prepared._outputs, self.outputs) if is_output else (self.prepared._inputs, self.inputs)
        key = address, length, self.is_padded, type and pointers.operand_type(type)
        is_free = not self.has_started and 0 <= index < len(ends) and bound[index] is None
        if is_free and (last := ends[index].last).key == key:
            bound[index] = last
            return
        space = pointers.WRITABLE if is_output else pointers.READABLE
        self.set(is_output, index, type, pointers.buffer(address, length, space), 0, length)
        bound[index].key = key
        ends[index].last = bound[index]

    def begin(self) -> float:
        """Gives the deadline."""
        for what, bound in ("input", self.inputs), ("output", self.outputs):
            for index, argument in enumerate(bound):
                if argument is None:
                    raise Error(f"{what} {index} is not set")
        if self.is_running or (self.has_started and not self.is_reusable):
            raise bad_state("the execution is running" if self.is_running else "the execution is not reusable")
        self.has_started = self.is_running = True
        self.shapes, self.timing, self.waited = (), None, 0.0
        return time.monotonic() + self.timeout

    def run(self, deadline: float, after: list[Future[Any]] | None = None, timeout: float = math.inf) -> None:
        try:
            if after is not None:
                started = time.monotonic()
                wait_for(after, deadline)
                self.waited, deadline = time.monotonic() - started, min(deadline, time.monotonic() + timeout)
            result = self.prepared._execute(self.inputs, self.outputs, self.measure, deadline, self.loop_timeout)
            self.shapes, self.timing = result
        except DriverError as error:
            self.shapes = error.output_shapes
            raise
        finally:
            self.is_running = False

    def start(self, after: list[Future[Any]] | None = None, timeout: float = math.inf) -> Future[None]:
        deadline = self.begin()
        try:
            return in_background(lambda: self.run(deadline, after, timeout), may_never_end=bool(after))
        except DriverError:
            self.is_running = False
            raise

    def shape(self, index: int) -> OutputShape:
        if not self.shapes or self.is_running:
            raise bad_state("the execution has not completed, or has failed")
        end_at(self.prepared._outputs, index)
        return self.shapes[index]


def _dimensions(end: End, type: int) -> Dimensions:
    code, dimensions, scale, zero_point = pointers.operand_type(type)
    operand = end.operand
    if code != operand.type or scale != operand.scale or zero_point != operand.zero_point:
        raise Error(
            f"{end.label} has type {operand.type:d}, scale {operand.scale:g} and zero point {operand.zero_point}, "
            f"but was given {code}, {scale:g} and {zero_point}"
        )
    if end.dimensions and not dimensions:
        raise Error(f"{end.label} is {end}, but was given no dimensions")
    return end.narrowed(dimensions)


_ARGUMENT = "Execution* execution, int32_t index, const OperandType*? type"


@exported(f"Execution_setInput({_ARGUMENT}, const void*? buffer, size_t length)")
def set_input(execution: Execution, index: int, type: int, buffer: int, length: int) -> None:
    execution.set_address(False, index, type, buffer, length)


@exported(f"Execution_setOutput({_ARGUMENT}, void*? buffer, size_t length)")
def set_output(execution: Execution, index: int, type: int, buffer: int, length: int) -> None:
    execution.set_address(True, index, type, buffer, length)


@exported(f"Execution_setInputFromMemory({_ARGUMENT}, const Memory* memory, size_t offset, size_t length)")
def set_input_from_memory(execution: Execution, index: int, type: int, memory: Memory, *stretch: int) -> None:
    execution.set(False, index, type, memory.pool, *stretch)


@exported(f"Execution_setOutputFromMemory({_ARGUMENT}, const Memory* memory, size_t offset, size_t length)")
def set_output_from_memory(execution: Execution, index: int, type: int, memory: Memory, *stretch: int) -> None:
    execution.set(True, index, type, memory.pool, *stretch)


@exported("Execution_setMeasureTiming(Execution* execution, bool measure)")
def set_measure(execution: Execution, measure: int) -> None:
    execution.compilation.check_names_device()
    execution.check_open()
    execution.measure = bool(measure)


@exported("Execution_setTimeout(Execution* execution, uint64_t duration)")
def set_timeout(execution: Execution, duration: int) -> None:
    execution.compilation.check_names_device()
    execution.check_open()
    execution.timeout = timeout_seconds(duration)


@exported("Execution_setLoopTimeout(Execution* execution, uint64_t duration)")
def set_loop_timeout(execution: Execution, duration: int) -> None:
    execution.check_open()
    execution.loop_timeout = min(duration / 1e9, LONGEST_LOOP_TIMEOUT)


@exported("Execution_setReusable(Execution* execution, bool reusable)")
def set_reusable(execution: Execution, reusable: int) -> None:
    execution.check_open()
    execution.is_reusable = bool(reusable)


@exported("Execution_enableInputAndOutputPadding(Execution* execution, bool enable)")
def enable_padding(execution: Execution, enable: int) -> None:
    execution.check_open()
    if any(execution.inputs) or any(execution.outputs):
        raise bad_state("padding must be chosen before any input or output is set")
    execution.is_padded = bool(enable)


@exported("Execution_compute(Execution* execution)")
def compute(execution: Execution) -> None:
    execution.run(execution.begin())


@exported("Execution_burstCompute(Execution* execution, Burst* burst)")
def burst_compute(execution: Execution, burst: Burst) -> None:
    if burst.prepared is not execution.prepared:
        raise Error("the burst and the execution belong to different compilations")
    if not burst.lock.acquire(blocking=False):
        raise bad_state("the burst is running another execution")
    try:
        compute(execution)
    finally:
        burst.lock.release()


@exported("Execution_startCompute(Execution* execution) -> Event* event")
def start(execution: Execution) -> Event:
    return Event(execution.start())


@exported(
    "Execution_startComputeWithDependencies"
    "(Execution* execution, const Event* const*? dependencies, uint32_t numDependencies, uint64_t duration)"
    " -> Event* event"
)
def start_after(execution: Execution, dependencies: int, count: int, duration: int) -> Event:
    if count and not dependencies:
        raise CodedError(Code.UNEXPECTED_NULL, f"the list of {count} dependencies is null")
    after = [event.future for event in find_all(dependencies, count, "Event")]
    if duration:
        execution.compilation.check_names_device()
    for end, bound in zip(execution.prepared._outputs, execution.outputs, strict=True):
        if bound and (bound.memory or bound.buffer) and not end.nbytes(bound.dimensions):
            raise Error(f"with dependencies, {end.label} needs all its dimensions, but has {list(bound.dimensions)}")
    return fenced(lambda: execution.start(after, timeout_seconds(duration)))


@exported("Execution_getOutputOperandRank(Execution* execution, int32_t index, uint32_t* rank)")
def output_rank(execution: Execution, index: int, rank: int) -> int:
    dimensions, is_sufficient = execution.shape(index)
    pointers.store("I", rank, len(dimensions))
    return 0 if is_sufficient else Code.OUTPUT_INSUFFICIENT_SIZE


@exported("Execution_getOutputOperandDimensions(Execution* execution, int32_t index, uint32_t* dimensions)")
def output_dimensions(execution: Execution, index: int, place: int) -> int:
    dimensions, is_sufficient = execution.shape(index)
    if not dimensions:
        raise Error(f"output {index} is a scalar")
    pointers.store("I", place, *dimensions)
    return 0 if is_sufficient else Code.OUTPUT_INSUFFICIENT_SIZE


@exported("Execution_getDuration(const Execution* execution, int32_t durationCode, uint64_t* duration)")
def duration(execution: Execution, code: int, place: int) -> None:
    if not 0 <= code < len(DURATIONS):
        raise Error(f"the duration code must be from 0 to {len(DURATIONS) - 1}, but is {code}")
    pointers.store("Q", place, _NO_DURATION)
    if (timing := execution.timing) is None or execution.is_running:
        raise bad_state("the execution was not measured, has not completed, or has failed")
    seconds = timing.on_device, timing.in_driver + execution.waited, *timing
    pointers.store("Q", place, round(seconds[code] * 1e9))


exported("Execution_create(Compilation* compilation) -> Execution* execution")(Execution)
freed("Execution", "execution")
