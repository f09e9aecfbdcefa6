import hashlib
import math
import os
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from benchmarks import store
from opsmith.backends import interface

WHOLE_SUITE_FACTOR = 4
SYSTEMS = {"linux": ("Linux", sys.platform == "linux"), "posix": ("Linux or macOS", os.name == "posix")}
# The peers and drivers that `.[test]` does not install.
OTHER_PACKAGES = """cv2 dask distributed llama_cpp onnxscript openvino perfetto playwright pyopencl sentencepiece
    skimage sklearn tflite_micro torch transformers viztracer"""


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="run the big suites whole, and more seeds of property tests")
    parser.addoption("--self-contained", action="store_true", help="skip what needs more than a checkout and .[test]")


def pytest_configure(config):
    config.addinivalue_line("markers", "seeds(count): a property test; its `rng` is seeded with 0, 1, ... count - 1")
    config.addinivalue_line("markers", "sampled(share): without --whole, only a seeded share of its cases is run")
    for marker, (system, _) in SYSTEMS.items():
        config.addinivalue_line("markers", f"{marker}: needs {system}, and skips elsewhere")
    if config.getoption("--self-contained"):
        config.add_cleanup(hide_the_outside().undo)


def hide_the_outside():
    """A test skips where what it needs is absent. This makes it absent, so every machine runs the same tests."""

    def skip(name, *_):
        pytest.skip(f"needs {name}, which --self-contained neither fetches nor makes")

    patch, nowhere = pytest.MonkeyPatch(), Path(__file__).with_name("hidden")
    patch.setattr(store, "SHARED", nowhere)
    patch.setattr(store, "asking_for", skip)
    patch.setattr(store, "kept", skip)
    patch.setenv("HF_HUB_OFFLINE", "1")
    patch.setenv("PATH", sysconfig.get_path("scripts"))
    patch.delenv("OPSMITH_TEST_INSTALL", raising=False)
    for package in OTHER_PACKAGES.split():
        patch.setitem(sys.modules, package, None)
    return patch


def pytest_itemcollected(item):
    for marker, (system, is_here) in SYSTEMS.items():
        if not is_here and item.get_closest_marker(marker):
            item.add_marker(pytest.mark.skip(reason=f"needs {system}"))


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("seeds"):
        factor = WHOLE_SUITE_FACTOR if metafunc.config.getoption("--whole") else 1
        metafunc.parametrize("seed", range(marker.args[0] * factor))


def pytest_collection_modifyitems(config, items):
    if config.getoption("--whole") or config.getoption("keyword"):
        return
    cases, left_out = defaultdict(list), set()
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            cases[item.path, item.originalname, marker.args[0]].append(item)
    for (*_, share), group in cases.items():
        # By a hash, so that a new case seldom changes which of the others run.
        group.sort(key=lambda item: hashlib.sha256(item.name.encode()).digest())
        left_out.update(group[math.ceil(share * len(group)) :])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_sessionfinish(session):
    """In CI everything is provided, so a skipped test is a failure, unless the hub refused its model."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("OPSMITH_TEST_NO_SKIPS") and reporter:
        skipped = [report for report in reporter.stats.get("skipped", []) if "hub refused" not in str(report.longrepr)]
        if skipped:
            reporter.write_line(f"\n{len(skipped)} tests were skipped, which CI does not allow", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def seed():
    return 0


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture(autouse=True)
def local_backends_are_forgotten():
    """Defining a backend registers it, and the operator checker would try it in later tests."""
    before = dict(interface.defined)
    yield
    for name, backend in list(interface.defined.items()):
        if "<locals>" in backend.__qualname__ and name not in before:
            del interface.defined[name]


@pytest.fixture(scope="session", autouse=True)
def private_code_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OPSMITH_OPENCL_DEVICE", "none")  # PoCL compiles slowly, so only the `opencl` fixture turns it on
        patch.delenv("OPSMITH_OPENCL_TUNING", raising=False)
        if "POCL_CACHE_DIR" not in os.environ:
            patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or it compiles each kernel again for each group size
        patch.setenv("POCL_SIGFPE_HANDLER", "0")  # or it swallows the trap of an unguarded division, in every test
        yield


@pytest.fixture
def opencl(monkeypatch):
    """Turns the backend on, and gives its device."""
    from opsmith.backends.opencl import devices
    from opsmith.ir.errors import UnsupportedError

    monkeypatch.delenv("OPSMITH_OPENCL_DEVICE")
    try:
        return devices.choose(None)
    except UnsupportedError as error:
        pytest.skip(f"{error}; Debian's pocl-opencl-icd provides a device")
