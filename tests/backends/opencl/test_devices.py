import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import opsmith
from opsmith.backends.catalogue import named
from opsmith.backends.opencl import OpenCLBackend, devices, driver
from tests.support import graph_of

X = np.arange(3, dtype=np.float32)


def handle(real, **changes):
    """A device that differs from a real one."""

    class Handle(SimpleNamespace):
        def __getattr__(self, name):
            return getattr(real.handle, name)

    return Handle(**changes)


@pytest.fixture
def several(opencl, monkeypatch):
    gpu = driver.library().device_type.GPU
    handles = [
        handle(opencl, name="Some CPU", type=driver.library().device_type.CPU),
        handle(opencl, name="Old GPU", type=gpu, version="OpenCL 1.1 old"),
        handle(opencl, name="Mali-G78", type=gpu, extensions="cl_khr_fp16", max_work_item_sizes=[128, 4, 4]),
        handle(opencl, name="Other GPU 4090", type=gpu),
        handle(opencl, name="QUALCOMM Adreno(TM)", type=gpu, version="OpenCL 2.0 Adreno(TM) 640"),
    ]
    monkeypatch.setattr(devices, "_found", lambda: [devices.Device(*it) for it in enumerate(handles)])
    monkeypatch.setattr(devices.Device, "context", None)


@pytest.mark.parametrize(
    ("wanted", "number"),
    [(None, 2), (0, 0), ("3", 3), ("cpu", 0), ("GPU", 2), ("other", 3), ("4090", 3), ("(TM) 640", 4)],
)
def test_a_device_is_chosen_by_option_name_or_environment(several, monkeypatch, wanted, number):
    assert OpenCLBackend(wanted).device.number == number
    if wanted is not None:
        assert named(f"opencl:{wanted}").device.number == named(f"GpuAcc:{wanted}").device.number == number
        monkeypatch.setenv(devices.VARIABLE, str(wanted))
        assert (named("opencl").device.number, OpenCLBackend("mali").device.number) == (number, 2)


def test_facts_come_from_the_device(several):
    facts = OpenCLBackend("mali", float16=True).facts
    assert (facts.is_processor, facts.doubles, facts.half_arithmetic, facts.group_size) == (False, False, True, 128)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("opencl:1", "Old GPU .* cannot be used: it has OpenCL 1.1 old, and 1.2 is needed"),
        ("opencl:radeon", "no OpenCL device matches 'radeon'; there are opencl:0, Some CPU"),
        ("opencl:7", "no OpenCL device matches '7'"),
    ],
)
def test_without_the_device_the_next_backend_is_used(several, name, reason):
    with pytest.warns(opsmith.FallbackWarning, match=f"'opencl' is unavailable, so the next one is used: {reason}"):
        assert opsmith.compile(graph_of(lambda x: -x, X), backends=[name, "cpu"])(X).tolist() == [0, -1, -2]
    with pytest.raises(opsmith.Error, match=f"no backend in the list is available:\n  opencl: {reason}"):
        opsmith.compile(graph_of(lambda x: -x, X), backends=[name])


@pytest.mark.parametrize(
    ("changes", "flaw"),
    [
        ({"compiler_available": False}, "it has no compiler"),
        ({"profile": "EMBEDDED_PROFILE", "extensions": ""}, "it has no 64-bit integers"),
        ({"endian_little": sys.byteorder != "little"}, "its byte order is not the host's"),
    ],
)
def test_flaws(opencl, changes, flaw):
    assert devices.Device(0, handle(opencl, **changes)).flaw == flaw


@pytest.mark.parametrize("wanted", [1.0, True, ["gpu"]])
def test_a_device_is_a_number_or_text(wanted):
    with pytest.raises(opsmith.Error, match="given by its number, its kind or a part of its name"):
        OpenCLBackend(wanted)


def test_a_broken_driver_hides_no_other(opencl, monkeypatch):
    def broken():
        return cl.Buffer(opencl.context, cl.mem_flags.READ_WRITE, 0)

    cl = driver.library()
    platforms = [SimpleNamespace(name="Stale", get_devices=broken), opencl.handle.platform]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    with pytest.warns(UserWarning, match="may be missing, since the driver 'Stale' failed: .*INVALID_BUFFER_SIZE"):
        assert opencl.name in [device.name for device in devices._found.__wrapped__()]
    del platforms[1]
    with pytest.raises(opsmith.Error, match="found no device: Stale; the driver 'Stale' failed"):
        devices._found.__wrapped__()


def test_a_program_that_does_not_ask_for_it_loads_none_of_it(opencl):
    code = (
        "import sys, numpy as np, opsmith\n"
        "builder = opsmith.GraphBuilder('g')\n"
        "builder.output('y', -builder.input('x', 'float32', (3,)))\n"
        "opsmith.ops.relu(opsmith.compile(builder.build())(np.ones(3, np.float32)))\n"
        "import opsmith.cli.main, opsmith.cli.run, opsmith.cli.inspect, opsmith.cli.tune, opsmith.cli.backends\n"
        "print([name for name in sys.modules if 'opencl' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120) == "[]\n"


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.delenv(devices.VARIABLE)
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.setattr(driver, "library", driver.library.__wrapped__)
    assert named("opencl").reason == "it needs pyopencl: pip install 'opsmith[opencl]'"


@pytest.mark.parametrize(
    ("variable", "reason"),
    [("OCL_ICD_VENDORS", "no OpenCL driver is installed"), ("POCL_DEVICES", "the OpenCL drivers found no device")],
)
def test_no_driver_or_no_device(opencl, tmp_path, variable, reason):
    if variable == "POCL_DEVICES" and any("Portable" not in it.platform for it in devices.devices()):
        pytest.skip("only PoCL's devices can be hidden")
    code = "from opsmith.backends.catalogue import named; print(named('opencl').reason)"
    environment = os.environ | {variable: str(tmp_path)}
    assert reason in subprocess.check_output([sys.executable, "-c", code], env=environment, text=True, timeout=60)
