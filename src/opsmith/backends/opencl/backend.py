"""What `opencl` takes, and how a graph gets onto the device."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import opsmith.backends.opencl.kernels  # noqa: F401  (they register themselves)
from opsmith.backends.cache import Cache
from opsmith.backends.generating import GeneratingBackend, checked_by_default
from opsmith.backends.interface import Refused
from opsmith.backends.lowering import Lowered, lower
from opsmith.backends.opencl import devices, driver, memory
from opsmith.backends.opencl.binaries import Library
from opsmith.backends.opencl.program import Built, DeviceProgram
from opsmith.backends.opencl.traces import DeviceTraces
from opsmith.backends.opencl.transfers import Transfers, transfers_for
from opsmith.backends.opencl.tuning import Tuning
from opsmith.ir import dims
from opsmith.ir.blame import blamed
from opsmith.ir.errors import Error, KernelError
from opsmith.ir.graph import Graph, Node, Origin, Value, listed
from opsmith.ir.types import FLOAT64, unbroadcast
from opsmith.lang.devices import Device as Facts

# In arithmetic operations that a processor could do meanwhile: to enqueue and wait, and to copy a byte to or fro.
_COST_OF_A_VISIT, _COST_OF_A_BYTE = 100_000, 4


class OpenCLBackend(GeneratingBackend):
    """`device` is a number, a kind such as "gpu", or a part of a name. `tuning` is a file from `opsmith tune`.

    With `float16`, float16 products are computed in float16 where the device can. With `checked`, kernels test
    the bounds of every load and store. `facts` and `limits` stand in for the device's own, to imitate a lesser one.
    """

    name = "opencl"
    _has_little_room = True

    def __init__(
        self,
        device: int | str | None = None,
        *,
        tuning: str | os.PathLike[str] | Tuning | None = None,
        float16: bool = False,
        checked: bool | None = None,
        facts: Facts | None = None,
        limits: devices.Limits | None = None,
    ) -> None:
        self.device = devices.choose(device)
        self.facts, self.limits = facts or self.device.facts, limits or self.device.limits
        if float16 and self.facts.halves:
            self.facts = replace(self.facts, half_arithmetic=True)
        self.target = self.facts.target()
        self.checked = checked_by_default() if checked is None else checked
        tuning = os.environ.get("OPSMITH_OPENCL_TUNING") or Tuning() if tuning is None else tuning
        if not isinstance(tuning, str | os.PathLike | Tuning):
            raise Error(f"tuning must be the path of a file, not {tuning!r}")
        self.tuning = tuning if isinstance(tuning, Tuning) else Tuning.read(Path(tuning), self.device.name)
        self.cache = Cache()
        self.library = Library(self.device, self.facts.exact_division and self.device.facts.exact_division)

    def hardware(self) -> str:
        return str(self.device)

    def refusal(self, node: Node) -> str | None:
        if not self.facts.doubles and any(value.dtype == FLOAT64 for value in (*node.inputs, *node.outputs)):
            return "the device has no float64"
        return self._lack_of_room(node) or super().refusal(node)

    def _lack_of_room(self, node: Node) -> str | None:
        sizes = (_nbytes(value) for value in (*node.inputs, *node.outputs) if value.dtype != object)
        return next(filter(None, (memory.too_large(nbytes, self.limits) for nbytes in sizes)), None)

    @property
    def _transfers(self) -> type[Transfers]:
        return transfers_for(self.limits, self.facts.is_processor)

    def _least_work(self, crossing_bytes: int) -> int:
        return _COST_OF_A_VISIT + self._transfers.copies * _COST_OF_A_BYTE * crossing_bytes

    def traces(self, facts: Facts | None = None) -> DeviceTraces:
        return DeviceTraces(facts or self.facts, self.limits, self.tuning, self.checked)

    def prepare(self, graph: Graph, threads: int) -> DeviceProgram:
        with blamed(refusals_pass=True):
            optimized, facts = self.optimize(graph), self.facts
        while True:
            with blamed(refusals_pass=True):
                lowered = lower(optimized, traces := self.traces(facts))
            self._refuse(traces.refusals)
            self._require_room(graph, lowered)
            built = self._build(lowered)
            # Only now does the driver tell how many work-items each kernel's registers leave room for.
            pairs = zip(lowered.plan.launches, traces.dispatches, strict=True)
            short = [
                (launch, most)
                for launch, dispatch in pairs
                for required, most in zip(dispatch.required, built[launch.kernel].groups, strict=True)
                if required and required > most
            ]
            if not short:
                break
            if (least := min(most for _, most in short)) >= facts.group_size:
                self._refuse((it.origins, f"its work-groups pass the device's limit of {most}") for it, most in short)
            facts = replace(facts, group_size=1 << least.bit_length() - 1)
        with self._refusing_all(), driver.calling("take the weights"):
            settings = self.device, self.limits, self._transfers, self.tuning, self.checked
            return DeviceProgram(graph, lowered, traces.dispatches, built, *settings)

    def preload(self, graphs: Iterable[Graph]) -> None:
        """Build the kernels of many small graphs as one program, for `prepare` to find. It leaves errors to that."""
        modules: dict[str, str] = {}
        for graph in graphs:
            with contextlib.suppress(Error):
                modules |= self.lower(graph).modules
        self.library.add(modules, self.cache)

    def _build(self, lowered: Lowered) -> dict[str, Built]:
        library, launches, most = self.library, lowered.plan.launches, self.limits.local_bytes
        library.add(lowered.modules, self.cache)
        self._refuse((it.origins, library.failures[it.kernel]) for it in launches if it.kernel in library.failures)
        with self._refusing_all(), driver.calling("load a kernel"):
            distinct = {it.kernel: it for it in launches}
            built = {name: Built.of(it, library.programs[name], self.device) for name, it in distinct.items()}
        self._refuse(
            (it.origins, f"its kernel needs {used:,} bytes of local memory, and the device has {most:,}")
            for it in launches
            if (used := built[it.kernel].local_bytes) > most
        )
        return built

    def _require_room(self, graph: Graph, lowered: Lowered) -> None:
        """For as much as is known before the inputs' sizes are."""

        def known(nbytes: dims.Dim) -> int:
            return nbytes if isinstance(nbytes, int) else 0

        ends = sum(known(value.type.nbytes) for value in (*graph.inputs.values(), *graph.outputs.values()))
        _, arena = memory.arrange(lowered.plan, self.limits, known)
        with self._refusing_all():
            memory.require_room(lowered.plan.weight_bytes + sum(arena) + ends, self.limits)

    @contextlib.contextmanager
    def _refusing_all(self) -> Iterator[None]:
        """Around a step whose failure no single node is to blame for."""
        try:
            yield
        except KernelError:
            raise
        except Error as error:
            raise Refused(str(error), self, [((), str(error))]) from None

    def _refuse(self, reasons: Iterable[tuple[Sequence[Origin], str]]) -> None:
        if found := list(reasons):
            raise Refused(f"{listed(found[0][0])}: {found[0][1]}", self, found)

    def _is_attention(self, node: Node) -> bool:
        return self._kernel(node) not in (None, type(node.op).kernel)


def _nbytes(value: Value) -> dims.Dim:
    return value.type.nbytes if value.data is None else unbroadcast(value.data).nbytes
