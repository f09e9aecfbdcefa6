"""Every built-in operator passes `opsmith op check` on the device."""

import pytest

from opsmith.backends.opencl import OpenCLBackend
from opsmith.codegen import opencl_c
from opsmith.ir import registry
from opsmith.tools.checker.checking import check
from tests.backends.opencl.support import GPU

pytestmark = pytest.mark.usefixtures("opencl")


def assert_passes(name, facts=None):
    report = check(registry.built_in[name], quick=True, backend=OpenCLBackend(facts=facts))
    assert report.failure is None
    assert report.checks["opencl"].cases


@pytest.mark.sampled(0.015)
@pytest.mark.parametrize("name", sorted(registry.built_in))
def test_with_the_devices_own_schedules(name):
    assert_passes(name)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("name", ["argmax", "cumsum", "max_pool", "quantize", "rms_norm", "scatter_nd", "top_k"])
def test_with_a_gpus_schedules_and_no_doubles(name):
    assert_passes(name, GPU)


def test_code_that_does_not_build_is_a_failure_and_no_refusal(monkeypatch):
    monkeypatch.setattr(opencl_c, "module", lambda *_: "nonsense;")
    failure = check(registry.built_in["logical_not"], quick=True, backend=OpenCLBackend()).failure
    assert (failure.check, "failed to build" in failure.message) == ("opencl", True)
