import time

import pytest

import opsmith
from opsmith.backends.opencl.launching import Launcher
from opsmith.tools.profile import summarize
from tests.backends.opencl.support import backend, layers
from tests.support import normal


@pytest.mark.usefixtures("opencl")
def test_layers_are_timed_by_the_device_and_lie_inside_the_inference(rng, monkeypatch):
    def dawdling(*arguments):
        time.sleep(0.02)
        return enqueue(*arguments)

    model, x, enqueue = opsmith.compile(layers(), backends=[backend()]), normal(rng, 8, 16), Launcher.enqueue
    model(x)
    monkeypatch.setattr(Launcher, "enqueue", dawdling)
    with opsmith.trace.record() as recording:
        model(x)
    times = [it.timestamp for it in recording.records() if it.name.startswith("zpl_")]
    assert (len(times), times) == (8, sorted(times))
    found = summarize(recording.records(), *recording.outlines.values()).layers
    assert [(it.names[0], it.backend) for it in found] == [(name, "opencl") for name in ("first", "second", "third")]
    assert [it.arena_bytes for it in found] == [512, 1024, 1024]
    # The host's delay comes before the layer, and is no part of it.
    assert times[1] - times[0] > 0.019e9
    assert all(it.seconds > 0 for it in found)
