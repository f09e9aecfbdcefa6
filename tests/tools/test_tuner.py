import numpy as np
import pytest

import opsmith
from opsmith import lang
from opsmith.backends import named
from opsmith.backends.opencl import OpenCLBackend
from opsmith.backends.opencl.timeline import Timeline
from opsmith.ir.errors import UnsupportedError
from opsmith.tools.tuner import tune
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


def test_each_choice_is_tried_with_the_best_of_those_before(monkeypatch):
    def durations(timeline):
        (chosen,) = backend.tuning.kernels.values() or [{}]
        tried.append(chosen)
        time = {"quick": 500, "slow": 2000}.get(chosen.get("way"), 1000) - 5 * chosen.get("other", 0)
        return [(position, time) for position, _ in measured(timeline)]

    backend, tried, measured = OpenCLBackend(), [], Timeline.durations
    monkeypatch.setattr(Timeline, "durations", durations)
    (found,) = tune(graph_of(Choosy(), X), backend, [named("cpu")], lambda _: {"x0": X}, 1, 1).values()
    assert (found.settings, found.default_seconds, found.seconds) == ({"way": "quick"}, 1e-6, 5e-7)
    assert {"way": "quick", "other": 2} in tried  # which gains too little
    assert any("work_group" in it for it in tried)
