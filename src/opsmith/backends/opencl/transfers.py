"""Takes a run's inputs to the device and its outputs back, in the way that suits the device's memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.backends.opencl import driver
from opsmith.backends.opencl.devices import Device, Limits
from opsmith.backends.opencl.memory import allocate
from opsmith.ir.types import Array


class Transfers:
    """Copies, for a device with memory of its own. The buffers last from run to run."""

    copies = True

    def __init__(self, device: Device, limits: Limits, count: int) -> None:
        self.device, self.limits = device, limits
        self.buffers = [allocate(device, limits, 0)] * count  # the inputs', then the outputs'
        self._room = [0] * count
        # An event of a copy waits for it when it is dropped, and a wrapped array must outlast the kernels.
        self.pending: list[Any] = []

    def send(self, queue: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._make_room((*inputs, *outputs))
        for buffer, array in zip(self.buffers, inputs, strict=False):
            if array.nbytes:
                self.pending.append(driver.library().enqueue_copy(queue, buffer, _bytes(array), is_blocking=False))

    def fetch(self, queue: Any, position: int, array: Array) -> None:
        self.read(queue, self.buffers[position], array)

    def read(self, queue: Any, buffer: Any, array: Array, offset: int = 0) -> None:
        if array.nbytes:
            copy = driver.library().enqueue_copy
            self.pending.append(copy(queue, _bytes(array), buffer, src_offset=offset, is_blocking=False))

    def conclude(self, queue: Any) -> None:
        """After the run's last command."""

    def deliver(self) -> None:
        """Once the queue is empty, if the run went well."""

    def release(self) -> None:
        """Once the queue is empty, however the run went."""
        self.pending.clear()

    def _make_room(self, arrays: Sequence[Array], flags: int = 0) -> None:
        for position, array in enumerate(arrays):
            if array.nbytes > self._room[position]:
                self.buffers[position] = allocate(self.device, self.limits, array.nbytes, flags)
                self._room[position] = array.nbytes


class MappedTransfers(Transfers):
    """For a GPU that shares the host's memory. It sees only pages that its driver has allocated: given an array's own,
    the driver would make such a buffer on each run and copy into it. So these buffers last, and are mapped."""

    def __init__(self, device: Device, limits: Limits, count: int) -> None:
        super().__init__(device, limits, count)
        self._mapped: dict[int, Array] = {}  # by position
        self._sent: list[int] = []
        self._wanted: list[tuple[int, Array]] = []

    def send(self, queue: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        cl = driver.library()
        if any(array.nbytes > room for array, room in zip((*inputs, *outputs), self._room, strict=True)):
            self._unmap(queue)
            self._make_room((*inputs, *outputs), cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR)
        self._sent = [position for position, array in enumerate(inputs) if array.nbytes]
        if self._map_inputs(queue):  # Only with larger sizes, or after a failure.
            queue.finish()
        for position in self._sent:
            self._mapped[position][: inputs[position].nbytes] = _bytes(inputs[position])
        self._unmap(queue)

    def fetch(self, queue: Any, position: int, array: Array) -> None:
        if array.nbytes:
            self._mapped[position] = _map(queue, self.buffers[position], driver.library().map_flags.READ, array.nbytes)
            self._wanted.append((position, array))

    def conclude(self, queue: Any) -> None:
        self._map_inputs(queue)  # for the next run, which then need not wait for that

    def deliver(self) -> None:
        for position, array in self._wanted:
            _bytes(array)[:] = self._mapped[position]

    def release(self) -> None:
        super().release()
        self._wanted.clear()

    def _map_inputs(self, queue: Any) -> bool:
        """Whether any had to be."""
        missing = [position for position in self._sent if position not in self._mapped]
        flags = driver.library().map_flags.WRITE_INVALIDATE_REGION
        for position in missing:
            self._mapped[position] = _map(queue, self.buffers[position], flags, self._room[position])
        return bool(missing)

    def _unmap(self, queue: Any) -> None:
        while self._mapped:
            _release(queue, self._mapped.popitem()[1])


class WrappedTransfers(Transfers):
    """For a processor: kernels work on the arrays themselves."""

    copies = False

    def __init__(self, device: Device, limits: Limits, count: int) -> None:
        super().__init__(device, limits, count)
        self._empty = list(self.buffers)

    def send(self, queue: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        cl, context = driver.library(), self.device.context
        writable, readable = (
            cl.mem_flags.USE_HOST_PTR | it for it in (cl.mem_flags.READ_WRITE, cl.mem_flags.READ_ONLY)
        )
        written = {}
        for position, array in enumerate(outputs, len(inputs)):
            if array.nbytes:
                self.buffers[position] = cl.Buffer(context, writable, hostbuf=_bytes(array))
                written[array.ctypes.data] = self.buffers[position]
        end = 0
        for start, position in sorted((x.ctypes.data, n) for n, x in enumerate(inputs) if x.nbytes):
            array = inputs[position]
            if start in written:  # state that grows in place
                self.buffers[position] = written[start]
                continue
            if start < end or not array.flags.aligned:  # OpenCL does not define buffers that overlap
                array = array.copy()
            end = max(end, start + array.nbytes)
            self.buffers[position] = cl.Buffer(context, readable, hostbuf=_bytes(array))

    def fetch(self, queue: Any, position: int, array: Array) -> None:
        if array.nbytes:
            _release(queue, _map(queue, self.buffers[position], driver.library().map_flags.READ, array.nbytes))

    def release(self) -> None:
        super().release()
        self.buffers[:] = self._empty


def transfers_for(limits: Limits, is_processor: bool) -> type[Transfers]:
    if not limits.shares_memory:
        return Transfers
    return WrappedTransfers if is_processor else MappedTransfers


def _map(queue: Any, buffer: Any, flags: int, nbytes: int) -> Array:
    mapped: Array = driver.library().enqueue_map_buffer(
        queue, buffer, flags, 0, (nbytes,), np.uint8, is_blocking=False
    )[0]
    return mapped


def _release(queue: Any, mapped: Any) -> None:
    mapped.base.release(queue)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
