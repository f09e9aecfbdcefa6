"""Walks a plan, enqueuing its steps. It waits at the end, and otherwise only for a size that the device measures."""

import math
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opsmith.backends import plan
from opsmith.backends.interface import Runner
from opsmith.backends.opencl import driver
from opsmith.backends.opencl.launching import Launcher
from opsmith.backends.opencl.memory import Arena, Place, require_buffer
from opsmith.backends.opencl.status import Status
from opsmith.backends.opencl.timeline import Timeline
from opsmith.ir import deadlines, dims
from opsmith.ir.errors import Error, located
from opsmith.ir.measures import NEGATIVE
from opsmith.ir.types import Array
from opsmith.passes.memory import aligned
from opsmith.trace.recording.lanes import Probe

if TYPE_CHECKING:
    from opsmith.backends.opencl.program import DeviceProgram

_MOST_TURNS_AHEAD = 256  # of loops: the queue's memory stays bounded, and Ctrl-C has little to wait for
_STEPS_IN_A_BATCH = 24  # A driver may hold commands back until a flush, and its GPU would idle while Python enqueues.


class _Sizes(dims.Memo):
    def __missing__(self, name: str) -> int:
        """A run-time size that has not been measured yet."""
        return 0


class DeviceRunner(Runner):
    def __init__(self, program: "DeviceProgram") -> None:
        self.program, self.plan = program, program.plan
        device, limits = program.device, program.limits
        with driver.calling("set up a run"):
            self.queues = {False: device.queue()}  # by whether they are timed
            self.queue = self.queues[False]
            self.status = Status(device)
            self.arena = Arena(device, limits, self.plan)
            self.transfers = program.transfers(device, limits, len(program.inputs) + len(program.outputs))
            self.launchers = program.launchers(self.status.word)
        self.sizes = _Sizes({})
        self.evaluate = dims.evaluator(self.sizes)
        self.epoch = 0  # counts the changes of sizes and of memory
        self.shapes: list[tuple[int, ...]] = []  # of the inputs, then the outputs
        self.is_clean = False  # the last run ended well: the status is 0, and the queue empty
        self.stores: list[weakref.ref[Array]] = []
        self.probe: Probe | None = None
        self.first = 0
        self.timeline: Timeline | None = None

    def hold(self, stores: Sequence[Array]) -> bool:
        self.stores = list(map(weakref.ref, stores))
        return True

    def resize(self, sizes: Mapping[str, int]) -> None:
        program, types = self.program, (*self.program.inputs, *self.program.outputs)
        self._assign({**sizes, str(dims.TICKET): int.from_bytes(os.urandom(7))})
        self.shapes = [(0,) if n in program.late else it.sized(self.sizes) for n, it in enumerate(types)]
        ends = [math.prod(shape) * type.dtype.itemsize for shape, type in zip(self.shapes, types, strict=True)]
        with driver.calling("allocate memory"), located(f"on {program.device.name}, at these sizes"):
            require_buffer(max(ends, default=0), program.limits)
            self.arena.resize(self.evaluate, self.plan.weight_bytes + sum(ends))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        types, count, held = self.program.outputs, len(self.program.inputs), len(self.stores)
        fresh = zip(types[: len(types) - held], self.shapes[count:], strict=False)
        outputs = [np.empty(shape, type.dtype) for type, shape in fresh]
        if not held:
            return self.run_into(inputs, outputs)
        results = self.run_into([*inputs, *self._held(self.shapes[:count])], [*outputs, *self._held(self.shapes)])
        return results[:-held]

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        with driver.calling("run the model"):
            self._begin()
            try:
                self.transfers.send(self.queue, inputs, outputs)
                if self.program.is_poisoned:
                    self._poison(inputs, outputs)
                self._walk()
                results = [self._fetch(position, array) for position, array in enumerate(outputs, len(inputs))]
                self.transfers.conclude(self.queue)
                self._wait()
                self.transfers.deliver()
                self.is_clean = True
            finally:
                if not self.is_clean:  # The device may still be at work on the arrays.
                    self.queue.finish()
                self.transfers.release()
                self._report()
        return results

    def attach(self, probe: Probe, first: int, is_whole: bool) -> bool:
        self.probe, self.first = None if probe.functions else probe, first
        return False

    def detach(self) -> None:
        self.probe = None

    def known_sizes(self) -> Mapping[str, int]:
        return dict(self.sizes)

    def close(self) -> None:
        driver.drop(self, "launchers", "transfers", "arena", "status", "queue", "queues", "timeline")

    def _held(self, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        """The part of each store that these end with."""
        stores = (store for reference in self.stores if (store := reference()) is not None)
        return [store[: shape[0]] for store, shape in zip(stores, shapes[-len(self.stores) :], strict=True)]

    def _begin(self) -> None:
        was_clean, self.is_clean = self.is_clean, False
        if not was_clean:  # A second Ctrl-C may have cut the tidying short.
            self.queue.finish()
            self.transfers.release()
        is_timed = bool(self.probe or self.program.clock)
        if is_timed not in self.queues:
            self.queues[is_timed] = self.program.device.queue(is_timed)
        self.queue = self.queues[is_timed]
        self.timeline = Timeline() if is_timed else None
        if not was_clean:
            self.status.reset(self.queue)

    def _walk(self) -> None:
        steps, evaluate, position, turns = self.plan.steps, self.evaluate, 0, 0
        while position < len(steps):
            events = []
            match step := steps[position]:
                case plan.Launch():
                    events = self._launch(self.launchers[position])
                case plan.Copy(destination, source, nbytes):
                    events = self._copy(self._place(destination), self._place(source), evaluate(nbytes))
                case plan.Load():
                    self._load(step)
                case plan.Assign(sizes):
                    self._assign({name: evaluate(size) for name, size in sizes})
                case plan.Require(label, condition):
                    if failure := condition.failure(self.sizes):
                        self._wait()  # A launch before it may have failed first.
                        raise Error(f"{label}: {failure}")
                case plan.Reserve(block, nbytes, label):
                    with located(label):
                        self.epoch += self.arena.reserve(self.queue, block, evaluate(nbytes))
                case plan.Jump(label, left, right) if not evaluate(left) < evaluate(right):
                    if self.program.labels[label] < position and (turns := turns + 1) % _MOST_TURNS_AHEAD == 0:
                        self._wait()
                    deadlines.check()
                    position = self.program.labels[label]
            if self.timeline:
                self.timeline.add(position, events)
            position += 1
            if position % _STEPS_IN_A_BATCH == 0:
                self.queue.flush()

    def _launch(self, launcher: Launcher) -> list[Any]:
        if launcher.epoch != self.epoch:
            launcher.bind(self.evaluate, self._place)
            launcher.epoch = self.epoch
        events = launcher.enqueue(self.queue, self.transfers.buffers)
        self.status.follow(self.queue, launcher.launch, events)
        return events

    def _copy(self, destination: Place, source: Place, nbytes: int) -> list[Any]:
        if nbytes <= 0 or (destination[0] is source[0] and destination[1] == source[1]):
            return []
        offsets = {"dst_offset": destination[1], "src_offset": source[1]}
        return [driver.library().enqueue_copy(self.queue, destination[0], source[0], byte_count=nbytes, **offsets)]

    def _load(self, step: plan.Load) -> None:
        (buffer, offset), size = self._place(step.source), np.empty(1, np.int64)
        self.transfers.read(self.queue, buffer, size, offset)
        self._wait()
        if size[0] < 0:
            raise Error(f"{step.label}: {NEGATIVE}: {size[0]}")
        self._assign({step.name: int(size[0])})

    def _assign(self, sizes: Mapping[str, int]) -> None:
        self.epoch += 1
        self.sizes.update(sizes)

    def _place(self, argument: plan.Argument) -> Place:
        offset = self.evaluate(argument.offset)
        if argument.block is not None:
            return self.arena.place(argument.block, offset)
        if argument.base == plan.WEIGHTS:
            return self.program.weights.place(offset)
        return self.transfers.buffers[argument.base - plan.FIRST_INPUT], offset

    def _fetch(self, position: int, array: Array) -> Array:
        if position not in self.program.late:
            self.transfers.fetch(self.queue, position, array)
            return array
        type = self.program.outputs[position - len(self.program.inputs)]
        result = np.empty(type.sized(self.sizes), type.dtype)
        self.transfers.read(self.queue, self.arena.place(self.program.late[position], 0)[0], result)
        return result

    def _wait(self) -> None:
        self.status.wait(self.queue)
        self.transfers.pending.clear()

    def _poison(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """NaN, so that reading what was never written shows in the result."""
        ends = self.transfers.buffers
        results = [it for it in ends[len(inputs) :] if not any(it is given for given in ends[: len(inputs)])]
        for buffer in (*self.arena.buffers, *self.arena.heaps.values(), *results):
            driver.library().enqueue_fill_buffer(self.queue, buffer, np.uint8(0xFF), 0, buffer.size)

    def _report(self) -> None:
        timeline, self.timeline = self.timeline, None
        if timeline and self.probe:
            planned = {slot.block: aligned(max(self.evaluate(slot.nbytes), 0)) for slot in self.plan.slots}
            rooms = planned | {block: self.arena.place(block, 0)[0].size for block, _ in self.plan.heaps}
            timeline.record(self.probe, self.first, self.plan, rooms.__getitem__)
        if timeline and self.program.clock:
            for position, nanoseconds in timeline.durations():
                if position in self.launchers:
                    self.program.clock(self.launchers[position].dispatch.key, nanoseconds)
