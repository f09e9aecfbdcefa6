"""Learns, with the one wait, whether a run's kernels ended well, and if not then which node is to blame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.backends.opencl import driver
from opsmith.backends.opencl.devices import Device
from opsmith.backends.plan import Launch
from opsmith.ir.errors import Error
from opsmith.ir.graph import listed

_WORD = np.dtype(np.int32)
_LOG_ENTRIES = 1024


class Status:
    """Kernels share one word, which a failed check sets. After each launch that checks something, the device copies
    the word into a log: a read into the host's memory there would stall a GPU."""

    def __init__(self, device: Device) -> None:
        cl = driver.library()
        self.word, self._log = (
            cl.Buffer(device.context, cl.mem_flags.READ_WRITE, count * _WORD.itemsize) for count in (1, _LOG_ENTRIES)
        )
        self._started: list[tuple[Launch, Sequence[Any]]] = []  # since the last wait, with their events
        self._logged: list[Launch] = []

    def reset(self, queue: Any) -> None:
        self._started, self._logged = [], []
        driver.library().enqueue_fill_buffer(queue, self.word, _WORD.type(0), 0, _WORD.itemsize)

    def follow(self, queue: Any, launch: Launch, events: Sequence[Any]) -> None:
        self._started.append((launch, events))
        if launch.complaints and events:
            offset = len(self._logged) * _WORD.itemsize
            driver.library().enqueue_copy(queue, self._log, self.word, byte_count=_WORD.itemsize, dst_offset=offset)
            self._logged.append(launch)
            if len(self._logged) == _LOG_ENTRIES:
                self.wait(queue)

    def wait(self, queue: Any) -> None:
        """Until the queue is empty. It raises the first failure."""
        started, logged, self._started, self._logged = self._started, self._logged, [], []
        words = np.empty(len(logged), _WORD)
        # Dropping a read's event would wait for it.
        _reading = logged and driver.library().enqueue_copy(queue, words, self._log, is_blocking=False)
        queue.finish()
        # After a fault or a watchdog's timeout, `finish` may still succeed. Only the event tells.
        for launch, events in started:
            for event in events:
                if (code := event.command_execution_status) < 0:
                    raise Error(f"{listed(launch.origins)}: the device aborted its kernel, with OpenCL error {code}")
        for launch, word in zip(logged, words, strict=True):
            if word:
                raise Error(f"{listed(launch.origins)}: {launch.complaints[word - 1]}")
