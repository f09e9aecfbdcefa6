"""One launch of a plan, with kernel objects of its own, so that their arguments stay set from run to run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.backends.opencl import driver
from opsmith.backends.opencl.memory import Place
from opsmith.backends.opencl.traces import Dispatch
from opsmith.backends.plan import FIRST_INPUT, Argument, Launch
from opsmith.codegen.llvm_ir import stage_name
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error


class Launcher:
    def __init__(self, launch: Launch, dispatch: Dispatch, program: Any, groups: Sequence[int], status: Any) -> None:
        cl = driver.library()
        self.launch, self.dispatch, self.groups = launch, dispatch, groups
        self.kernels = [cl.Kernel(program, stage_name(launch.kernel, stage)) for stage in range(len(launch.tasks))]
        for kernel in self.kernels:
            kernel.set_arg(0, status)
        self.epoch = -1  # of the runner, when the arguments were set
        self._ends: list[tuple[int, int]] = []  # the arguments that are inputs or outputs, and which
        self._ranges: list[tuple[Any, tuple[int], tuple[int]]] = []

    def bind(self, evaluate: Callable[[Dim], int], place: Callable[[Argument], Place]) -> None:
        """For new sizes, or memory that has moved."""
        values: list[Any] = []
        self._ends, self._ranges = [], []
        for argument, is_memory in zip(self.launch.arguments, self.dispatch.is_memory, strict=True):
            if argument.base >= FIRST_INPUT:
                self._ends.append((2 + len(values), argument.base - FIRST_INPUT))
            if is_memory:
                buffer, offset = place(argument)
                values += buffer, _long(offset)
            else:
                values.append(_long(evaluate(argument.offset)))
        for kernel, tasks, group in zip(self.kernels, map(evaluate, self.launch.tasks), self.groups, strict=True):
            if tasks > 0:
                for index, value in enumerate((_long(tasks), *values), 1):
                    kernel.set_arg(index, value)
                self._ranges.append((kernel, (-(-tasks // group) * group,), (group,)))

    def enqueue(self, queue: Any, ends: Sequence[Any]) -> list[Any]:
        """`ends` are this run's buffers for the inputs and outputs. Gives an event for each stage that has work."""
        events, start = [], driver.library().enqueue_nd_range_kernel
        for kernel, items, group in self._ranges:
            for index, position in self._ends:
                kernel.set_arg(index, ends[position])
            events.append(start(queue, kernel, items, group))
        return events


def _long(value: int) -> np.int64:
    try:
        return np.int64(value)
    except OverflowError:
        raise Error("the tensors are too large to address") from None
