"""A plan whose kernels are built, and whose weights are on the device."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opsmith.backends import plan
from opsmith.backends.interface import Program
from opsmith.backends.lowering import Lowered
from opsmith.backends.opencl import driver
from opsmith.backends.opencl.devices import Device, Limits
from opsmith.backends.opencl.launching import Launcher
from opsmith.backends.opencl.memory import Weights
from opsmith.backends.opencl.runner import DeviceRunner
from opsmith.backends.opencl.traces import Dispatch
from opsmith.backends.opencl.transfers import Transfers
from opsmith.backends.opencl.tuning import Tuning
from opsmith.codegen.llvm_ir import stage_name
from opsmith.ir.graph import Graph
from opsmith.trace.outline import Outline


class Built(NamedTuple):
    """A kernel, and what the driver says of it."""

    program: Any
    groups: tuple[int, ...]  # the largest work-group that each stage can have
    local_bytes: int

    @classmethod
    def of(cls, launch: plan.Launch, program: Any, device: Device) -> "Built":
        cl = driver.library()
        kernels = [cl.Kernel(program, stage_name(launch.kernel, stage)) for stage in range(len(launch.tasks))]
        groups, local_bytes = (
            tuple(kernel.get_work_group_info(question, device.handle) for kernel in kernels)
            for question in (cl.kernel_work_group_info.WORK_GROUP_SIZE, cl.kernel_work_group_info.LOCAL_MEM_SIZE)
        )
        return cls(program, groups, max(local_bytes, default=0))


class DeviceProgram(Program):
    def __init__(
        self,
        graph: Graph,
        lowered: Lowered,
        dispatches: Sequence[Dispatch],
        built: Mapping[str, Built],
        device: Device,
        limits: Limits,
        transfers: type[Transfers],
        tuning: Tuning,
        is_poisoned: bool,
    ) -> None:
        self.plan, self.dispatches, self.built = lowered.plan, dispatches, built
        self.device, self.limits, self.clock, self.is_poisoned = device, limits, tuning.clock, is_poisoned
        self.transfers = transfers
        self.inputs, self.outputs = ([it.type for it in ends.values()] for ends in (graph.inputs, graph.outputs))
        # The blocks of the outputs whose shapes a run measures, by their positions among the inputs and outputs.
        self.late = {n: block for n, block in enumerate(self.plan.results, len(self.inputs)) if block is not None}
        self.labels = {step.number: n for n, step in enumerate(self.plan.steps) if isinstance(step, plan.Label)}
        self.weights = Weights(device, limits, lowered.weights)

    def runner(self) -> DeviceRunner:
        return DeviceRunner(self)

    def launchers(self, status: Any) -> dict[int, Launcher]:
        """New ones, by their positions in the plan: threads cannot share a kernel object."""
        launches = ((n, step) for n, step in enumerate(self.plan.steps) if isinstance(step, plan.Launch))
        found = {}
        for (position, launch), dispatch in zip(launches, self.dispatches, strict=True):
            built = self.built[launch.kernel]
            pairs = zip(dispatch.required, built.groups, strict=True)
            groups = [required or min(dispatch.preferred, most) for required, most in pairs]
            found[position] = Launcher(launch, dispatch, built.program, groups, status)
        return found

    def outline(self) -> Outline:
        return Outline.from_text(self.plan.notes.outline)

    def close(self) -> None:
        driver.drop(self, "weights", "built")
