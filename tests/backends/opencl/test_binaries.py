import copy

import pytest

from opsmith.backends.cache import Cache
from opsmith.backends.opencl.binaries import Library

MODULES = {name: f"__kernel void {name}(__global int *x) {{ *x = 1; }}" for name in ("one", "two")}


@pytest.fixture
def builds(opencl, tmp_path, monkeypatch):
    """What each build starts from."""
    monkeypatch.setenv("OPSMITH_CACHE", str(tmp_path))
    seen, program = [], Library._program
    monkeypatch.setattr(Library, "_program", lambda *it: seen.append(("source", "binary")[len(it) - 2]) or program(*it))
    return seen


def built(device):
    library = Library(device, exact_division=False)
    library.add(MODULES, Cache())
    assert (sorted(library.programs["one"].kernel_names.split(";")), library.failures) == (["one", "two"], {})


def test_a_binary_is_kept_for_its_device_and_driver(opencl, builds):
    updated = copy.copy(opencl)
    updated.identity += ".1"
    for device in opencl, opencl, updated, updated:
        built(device)
    assert builds == ["source", "binary", "source", "binary"]


def test_a_binary_that_is_damaged_or_refused_is_built_again(opencl, builds, tmp_path):
    built(opencl)
    (entry,) = (tmp_path / "code").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    built(opencl)
    Cache().write(entry.name, b"sound, but of another driver" * 9)
    built(opencl)
    built(opencl)
    assert builds == ["source", "source", "binary", "source", "binary"]


def test_a_compiler_that_builds_nothing_is_not_asked_about_each_kernel(opencl, builds):
    library = Library(opencl, exact_division=False)
    library.options.append("-cl-no-such-option")
    library.add(MODULES, Cache())
    assert (list(library.failures), len(builds)) == (["one", "two"], 2)
    assert library.failures["two"].startswith("the OpenCL driver failed to build its kernel: clBuildProgram failed")
