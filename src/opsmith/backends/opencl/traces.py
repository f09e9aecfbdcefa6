"""Traces kernels for a device: with their tuned choices, and with an eye on its limits."""

from dataclasses import replace
from typing import NamedTuple

from opsmith.backends.opencl.devices import Limits
from opsmith.backends.opencl.memory import too_large
from opsmith.backends.opencl.tuning import WORK_GROUP, Settings, Tuning
from opsmith.backends.traces import Traces
from opsmith.codegen import opencl_c
from opsmith.ir import dims
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Origin, listed
from opsmith.lang import program
from opsmith.lang.devices import Device as Facts
from opsmith.lang.storage import WORKERS
from opsmith.passes.buffers import Call

# Work-group sizes, the default first. On a processor a work-item is already a stretch of vector code.
_GROUPS_ON_GPUS, _GROUPS_ON_PROCESSORS = (64, 32, 128, 256), (1, 8)


class Dispatch(NamedTuple):
    """What a launch needs beside the plan's step."""

    key: str  # in a tuning file
    required: tuple[int | None, ...]  # for each stage, the work-group size, unless any will do
    preferred: int
    is_memory: tuple[bool, ...]  # for each parameter


class DeviceTraces(Traces):
    """It goes on after a call that the device cannot make, so that all such calls are found at once."""

    def __init__(self, facts: Facts, limits: Limits, tuning: Tuning, checked: bool) -> None:
        super().__init__("opencl", facts.target(), checked, opencl_c.module)
        self.limits, self.tuning = limits, tuning
        groups = _GROUPS_ON_PROCESSORS if facts.is_processor else _GROUPS_ON_GPUS
        self.groups = tuple(dict.fromkeys(min(size, facts.group_size) for size in groups))
        self.dispatches: list[Dispatch] = []  # one for each of the plan's launches
        self.refusals: list[tuple[tuple[Origin, ...], str]] = []

    def of(self, call: Call) -> tuple[str, program.Kernel]:
        try:
            name, kernel = super().of(call)
        except UnsupportedError as error:
            self.refusals.append((call.origins, str(error).removeprefix(f"{listed(call.origins)}: ")))
            return "refused_", program.Kernel()
        kernel = replace(kernel, parameters=[_with_workers(it, kernel) for it in kernel.parameters])
        if reason := self._past_limits(call, kernel):
            self.refusals.append((call.origins, reason))

        key, required = self._key(call), tuple(stage.group for stage in kernel.stages)
        self.tuning.offer(key, {**kernel.choices, **({WORK_GROUP: self.groups} if None in required else {})})
        wanted = self._chosen(call).get(WORK_GROUP)
        preferred = next((size for size in self.groups if size == wanted), self.groups[0])
        is_memory = tuple(not isinstance(it, program.Size) for it in kernel.parameters)
        self.dispatches.append(Dispatch(key, required, preferred, is_memory))
        return name, kernel

    def _chosen(self, call: Call) -> Settings:
        return self.tuning.kernels.get(self._key(call), {})

    def _key(self, call: Call) -> str:
        """It says nothing of the code, so a tuning file outlasts a release."""
        _, op, count = self.implementation(call.node)
        inputs, outputs = (
            " ".join(f"{it.dtype}{dims.show(it.layout.shape).replace(' ', '')}" for it in operands)
            for operands in (call.inputs[:count], call.outputs)
        )
        return f"{type(op).__name__ if op else 'Copy'} {inputs} -> {outputs}"

    def _past_limits(self, call: Call, kernel: program.Kernel) -> str | None:
        operands, limits = (*call.inputs, *call.outputs), self.limits
        argument_bytes = 16  # the status and the number of tasks
        for it in kernel.parameters:
            argument_bytes += 8
            if isinstance(it, program.Size):
                continue
            argument_bytes += max(limits.pointer_bytes, 8)  # the offset after a narrower pointer is aligned
            if isinstance(it, program.Operand):
                nbytes = operands[it.position].storage.nbytes
            else:
                nbytes = it.type.nbytes if isinstance(it, program.Packed) else it.nbytes
            if reason := too_large(nbytes, limits):
                return reason
        if argument_bytes > (most := limits.argument_bytes):
            return f"its kernel has {argument_bytes:,} bytes of arguments, and the device takes {most:,}"
        return None


def _with_workers(parameter: program.Parameter, kernel: program.Kernel) -> program.Parameter:
    """Each work-item is a worker, and has its own share of private scratch."""
    if not isinstance(parameter, program.Scratch) or WORKERS.name not in dims.symbols(parameter.nbytes):
        return parameter
    most: dims.Dim = 0
    for stage in kernel.stages:
        most = dims.maximum(most, stage.tasks)
    return program.Scratch(parameter.nbytes // WORKERS * most)
