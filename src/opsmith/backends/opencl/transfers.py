"""Takes a run's inputs to the device and its outputs back. Nothing here waits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.backends.opencl import driver
from opsmith.backends.opencl.devices import Device, Limits
from opsmith.backends.opencl.memory import allocate
from opsmith.ir.types import Array


class Transfers:
    """Copies, for a device with memory of its own. The buffers last from run to run."""

    def __init__(self, device: Device, limits: Limits, count: int) -> None:
        self.device, self.limits = device, limits
        self.buffers = [allocate(device, limits, 0)] * count  # the inputs', then the outputs'
        self._room = [0] * count
        # An event of a copy waits for it when it is dropped, and a wrapped array must outlast the kernels.
        self.pending: list[Any] = []

    def send(self, queue: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        for position, array in enumerate((*inputs, *outputs)):
            if array.nbytes > self._room[position]:
                self.buffers[position] = allocate(self.device, self.limits, array.nbytes)
                self._room[position] = array.nbytes
        for buffer, array in zip(self.buffers, inputs, strict=False):
            if array.nbytes:
                self.pending.append(driver.library().enqueue_copy(queue, buffer, _bytes(array), is_blocking=False))

    def fetch(self, queue: Any, position: int, array: Array) -> None:
        self.read(queue, self.buffers[position], array)

    def read(self, queue: Any, buffer: Any, array: Array, offset: int = 0) -> None:
        if array.nbytes:
            copy = driver.library().enqueue_copy
            self.pending.append(copy(queue, _bytes(array), buffer, src_offset=offset, is_blocking=False))

    def release(self) -> None:
        """Once the queue is empty."""
        self.pending.clear()


class SharedTransfers(Transfers):
    """For a device that shares the host's memory: kernels work on the arrays themselves, and outputs are mapped."""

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
            cl = driver.library()
            mapped, _ = cl.enqueue_map_buffer(
                queue, self.buffers[position], cl.map_flags.READ, 0, (array.nbytes,), np.uint8, is_blocking=False
            )
            mapped.base.release(queue)

    def release(self) -> None:
        super().release()
        self.buffers[:] = self._empty


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
