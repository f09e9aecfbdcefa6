"""Puts a model's runs into the recording that is under way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opsmith.backends.interface import Program, Runner
from opsmith.ir.types import Array
from opsmith.runtime.signature import Signature
from opsmith.trace.outline import Outline
from opsmith.trace.recording.buffer import EXIT, INFERENCE
from opsmith.trace.recording.hooks import Subject, recordings
from opsmith.trace.recording.lanes import Probe

if TYPE_CHECKING:
    from opsmith.runtime.model import Model
    from opsmith.trace.recording.recorder import Recording


def outline_of(model: "Model", sizes: Mapping[str, int] | None = None) -> Outline:
    """What a recording would say of the model after a run at these values of its free dimensions."""
    return model._sessions.subject.outline.sized(sizes or {})


def subject_of(program: Program, signature: Signature, name: str) -> Subject:
    def outline() -> Outline:
        """Its ends get the model's names. Those that follow are its state."""
        whole = program.outline()
        tensors = list(whole.tensors)
        for numbers, names in (whole.outputs, signature.outputs), (whole.inputs, signature.inputs):
            for number, end in zip(numbers, names, strict=False):
                tensors[number] = tensors[number]._replace(name=end)
        inputs, outputs = whole.inputs[: len(signature.inputs)], whole.outputs[: len(signature.outputs)]
        return replace(whole, name=name, tensors=tensors, inputs=tuple(inputs), outputs=tuple(outputs))

    return Subject(outline)


class TracedRunner(Runner):
    """Stands in for a runner while a recording is under way."""

    def __init__(self, runner: Runner, subject: Subject) -> None:
        self.runner, self.subject = runner, subject

    def hold(self, stores: Sequence[Array]) -> bool:
        return self.runner.hold(stores)

    def resize(self, sizes: Mapping[str, int]) -> None:
        self.runner.resize(sizes)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        for recording in recordings[:1]:
            if probe := recording._probe(self.subject):
                try:
                    return self._traced(inputs, recording, probe)
                except BaseException:
                    self.runner.detach()  # Ctrl-C may have come just as it was to be detached.
                    raise
                finally:
                    probe.lane.catch_up()
        return self.runner.run(inputs)

    def _traced(self, inputs: Sequence[Array], recording: "Recording", probe: Probe) -> list[Array]:
        runner, lane, sizes = self.runner, probe.lane, recording._subjects.sizes
        with lane.lock:
            if probe.model not in sizes:  # A listener hears of the model before its first event.
                sizes[probe.model] = runner.known_sizes()
            marks_here, depth = False, lane.depth
            try:
                lane.depth += 1
                if marks_here := not runner.attach(probe, 0, is_whole=True) and not probe.functions:
                    probe.mark(INFERENCE)
                return runner.run(inputs)
            finally:
                lane.depth = depth  # before any call, where Ctrl-C could strike
                runner.detach()
                sizes[probe.model] = runner.known_sizes()
                if marks_here:
                    probe.mark(INFERENCE + EXIT)
                if lane.flush == "inference":
                    lane.write_out()
