import numpy as np
import pytest

import opsmith
from opsmith import lang
from opsmith.backends.catalogue import named
from opsmith.backends.opencl import OpenCLBackend
from opsmith.backends.opencl.timeline import Timeline
from opsmith.ir.errors import UnsupportedError
from opsmith.tools.tuner import tune
from tests.backends.opencl import support
from tests.support import graph_of

pytestmark = pytest.mark.usefixtures("opencl")
X = np.arange(8, dtype=np.float32)


class Choosy(opsmith.Operator, register=False):
    def infer(self, x):
        return x

    def reference(self, x):
        return x

    def kernel(self, y, x):
        if lang.choose("way", ["usual", "impossible", "quick", "slow"]) == "impossible" and lang.target().device:
            raise UnsupportedError("not that way")
        lang.choose("other", [1, 2])
        lang.copy(y, x)


@pytest.fixture
def tuned(monkeypatch):
    """Tunes `Choosy`, whose time is a function of its settings."""

    def run(nanoseconds):
        def durations(timeline):
            (chosen,) = backend.tuning.kernels.values() or [{}]
            return [(position, nanoseconds(chosen)) for position, _ in measured(timeline)]

        backend, measured = OpenCLBackend(), Timeline.durations
        backend.library = support.backend().library
        monkeypatch.setattr(Timeline, "durations", durations)
        (found,) = tune(graph_of(Choosy(), X), backend, [named("cpu")], lambda _: {"x0": X}, 1, 1).values()
        return found.settings, found.default_seconds, found.seconds

    return run


def test_each_choice_is_tried_with_the_best_of_those_before(tuned):
    def nanoseconds(chosen):
        tried.append(chosen)
        return {"quick": 500, "slow": 2000}.get(chosen.get("way"), 1000) - 5 * chosen.get("other", 0)

    tried = []
    assert tuned(nanoseconds) == ({"way": "quick"}, 1e-6, 5e-7)
    assert {"way": "quick", "other": 2} in tried  # which gains too little
    assert any("work_group" in it for it in tried)


def test_a_candidate_that_fails_when_launched_only_loses(tuned):
    def nanoseconds(chosen):
        if chosen.get("way") == "quick":
            raise opsmith.Error("OUT_OF_RESOURCES")
        return 500 if "other" in chosen else 1000

    assert tuned(nanoseconds) == ({"other": 2}, 1e-6, 5e-7)


def test_a_device_that_only_warms_up_keeps_its_defaults(tuned):
    times = iter([2000, 2000])
    assert tuned(lambda _: next(times, 1000)) == ({}, 1e-6, 1e-6)
