"""A device's buffers: the weights, and a runner's arena."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.backends.interface import OutOfRoom
from opsmith.backends.lowering import Weight
from opsmith.backends.opencl import driver
from opsmith.backends.opencl.devices import Device, Limits
from opsmith.backends.plan import Plan
from opsmith.ir.dims import Dim
from opsmith.passes.memory import Block, locate, plan_heaps

Place = tuple[Any, int]  # a buffer, and an offset in bytes


def too_large(nbytes: Dim, limits: Limits) -> str | None:
    """None also while the size is not known."""
    if isinstance(nbytes, int) and nbytes > limits.buffer_bytes:
        return f"it needs a buffer of {nbytes:,} bytes, and the device's largest has {limits.buffer_bytes:,}"
    return None


def require_buffer(nbytes: int, limits: Limits) -> None:
    if reason := too_large(nbytes, limits):
        raise OutOfRoom(reason)


def require_room(nbytes: int, limits: Limits) -> None:
    if nbytes > limits.memory_bytes:
        raise OutOfRoom(f"the model needs {nbytes:,} bytes of memory, and the device has {limits.memory_bytes:,}")


def allocate(device: Device, limits: Limits, nbytes: int, flags: int = 0) -> Any:
    """There are no empty buffers."""
    require_buffer(nbytes, limits)
    cl = driver.library()
    return cl.Buffer(device.context, flags or cl.mem_flags.READ_WRITE, max(nbytes, 1))


class Weights:
    """In as few buffers as the device allows. Each is mapped, so that weights are packed straight into it."""

    def __init__(self, device: Device, limits: Limits, weights: Sequence[Weight]) -> None:
        banks: list[list[Weight]] = []
        for weight in weights:
            if not banks or weight.end - banks[-1][0].offset > limits.buffer_bytes:
                banks.append([])
            banks[-1].append(weight)
        self.starts = [bank[0].offset for bank in banks]
        self.buffers = []
        cl, queue = driver.library(), device.queue()
        flags = cl.mem_flags.READ_ONLY | (cl.mem_flags.ALLOC_HOST_PTR if limits.shares_memory else 0)
        for start, bank in zip(self.starts, banks, strict=True):
            self.buffers.append(buffer := allocate(device, limits, bank[-1].end - start, flags))
            memory, _ = cl.enqueue_map_buffer(
                queue, buffer, cl.map_flags.WRITE_INVALIDATE_REGION, 0, (buffer.size,), np.uint8
            )
            try:
                memory.fill(0)
                for weight in bank:
                    weight.pack(memory[weight.offset - start : weight.end - start])
            finally:
                memory.base.release(queue)
                queue.finish()

    def place(self, offset: int) -> Place:
        bank = max(bisect.bisect_right(self.starts, offset) - 1, 0)
        return self.buffers[bank], offset - self.starts[bank]


def arrange(plan: Plan, limits: Limits, evaluate: Callable[[Dim], int]) -> tuple[dict[int, tuple[int, int]], list[int]]:
    """For each block of the arena, the number of its buffer and its offset; and the buffers' sizes.

    An arena that is too large for one buffer is cut into several, each shared by blocks that are alive in turn.
    """

    def size(nbytes: Dim) -> int:
        return max(evaluate(nbytes), 0)  # In a branch that will not be taken, it may be negative.

    offsets, total = locate(plan.slots, size)
    if total <= limits.buffer_bytes:
        return {block: (0, offset) for block, offset in offsets.items()}, [total]
    spans = plan.notes.usage().lifetimes
    numbers = plan_heaps({slot.block: Block(size(slot.nbytes), *spans[slot.block]) for slot in plan.slots})
    sizes = [0] * len(set(numbers.values()))
    for slot in plan.slots:
        sizes[numbers[slot.block]] = max(sizes[numbers[slot.block]], size(slot.nbytes))
    return {block: (number, 0) for block, number in numbers.items()}, sizes


class Arena:
    """The planned blocks, and the heaps of those whose sizes a run measures."""

    def __init__(self, device: Device, limits: Limits, plan: Plan) -> None:
        self.device, self.limits, self.plan = device, limits, plan
        self.heap_of = dict(plan.heaps)
        self.heaps = {heap: allocate(device, limits, 0) for heap in self.heap_of.values()}
        self.buffers: list[Any] = []
        self.places: dict[int, tuple[int, int]] = {}

    def resize(self, evaluate: Callable[[Dim], int], other_bytes: int) -> None:
        self.places, sizes = arrange(self.plan, self.limits, evaluate)
        require_buffer(max(sizes), self.limits)
        require_room(sum(sizes) + other_bytes, self.limits)
        if len(sizes) != len(self.buffers) or any(n > it.size for n, it in zip(sizes, self.buffers, strict=True)):
            self.buffers = []  # so that the old and the new are never there at once
            self.buffers = [allocate(self.device, self.limits, nbytes) for nbytes in sizes]

    def reserve(self, queue: Any, block: int, nbytes: int) -> bool:
        """Whether the block's heap had to move. What it holds stays."""
        old = self.heaps[self.heap_of[block]]
        if nbytes <= old.size:
            return False
        new = allocate(self.device, self.limits, max(nbytes, min(2 * old.size, self.limits.buffer_bytes)))
        driver.library().enqueue_copy(queue, new, old, byte_count=old.size)
        self.heaps[self.heap_of[block]] = new
        return True

    def place(self, block: int, offset: int) -> Place:
        if block in self.heap_of:
            return self.heaps[self.heap_of[block]], offset
        number, start = self.places[block]
        return self.buffers[number], start + offset
