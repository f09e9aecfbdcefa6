"""What differs on macOS and Windows, as far as any machine can show it."""

import ctypes
import functools
import re
from types import SimpleNamespace

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import host, llvm, step_loop
from opsmith.ir import mapped
from opsmith.ir.types import TensorType
from opsmith.lang.targets import TARGETS
from tests.support import graph_of, normal

WINDOWS, MACOS = "x86_64-pc-windows-msvc", "arm64-apple-darwin23.0.0"
KERNEL32 = """AcquireSRWLockExclusive ReleaseSRWLockExclusive SleepConditionVariableSRW SwitchToThread
    WakeAllConditionVariable"""


@pytest.fixture
def assembly_on(monkeypatch):
    """The step loop and some kernels, as a process of that kind would compile them."""

    def network(x):
        return ops.tan(ops.softmax(x)), x.astype("bfloat16"), x.astype("float64").astype("float16")

    def assembly(triple, name):
        monkeypatch.setattr(llvm, "triple", lambda _: triple)
        monkeypatch.setattr(llvm, "_machine", functools.cache(llvm._machine.__wrapped__))
        kernels = CpuBackend(name).lower(graph_of(network, TensorType("float16", [3, 23]))).modules.values()
        loop = step_loop.module(TARGETS[name].architecture, on_windows=triple == WINDOWS)
        return "\n".join(llvm.assembly(text, TARGETS[name]) for text in (loop, *kernels))

    return assembly


def undefined(pattern, assembly):
    return set(re.findall(pattern, assembly, re.MULTILINE)) - set(re.findall(r"^(\S+):", assembly, re.MULTILINE))


@pytest.mark.parametrize("target", ["sse2", "avx2"])
def test_code_for_windows_reaches_any_address_and_calls_only_the_system(assembly_on, target):
    """Its linker scatters code and constants, and ends the process when a 32-bit offset does not reach."""
    assembly = assembly_on(WINDOWS, target)
    assert "(%rip)" not in assembly
    assert not undefined(r"^\s(?:callq|jmp)\s+([A-Za-z_]\w*)", assembly)
    assert undefined(r"^\smovabsq\s+\$([A-Za-z_][\w@.]*)", assembly) == {*KERNEL32.split(), "memcpy", "tanf"}


def test_code_for_macos_calls_only_the_system(assembly_on):
    called = undefined(r"^\sbl?\s+(_[\w.]+)", assembly_on(MACOS, "cortex-a76"))
    others = {name for name in called if not name.startswith("_pthread_")}
    assert others == {"_clock_gettime", "_memcpy", "_nanosleep", "_sched_yield", "_tanf"}


@pytest.mark.parametrize(
    ("platform", "features", "target"),
    [
        ("darwin", ["FP16", "DotProd"], "cortex-a76"),
        ("darwin", ["FP16", "DotProd", "I8MM"], "cortex-a710"),
        ("darwin", [], "neon"),
        ("win32", ["FP16", "DotProd", "I8MM"], "neon"),
    ],
)
def test_an_arm_processor_gets_what_its_system_tells_of(platform, features, target, monkeypatch):
    @ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int), *[ctypes.c_void_p] * 2, ctypes.c_size_t
    )
    def sysctlbyname(name, answer, *_):
        if name.decode() not in [f"hw.optional.arm.FEAT_{it}" for it in features]:
            return -1
        answer[0] = 1
        return 0

    monkeypatch.setattr(host, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    monkeypatch.setattr(llvm, "host_architecture", lambda: "aarch64")
    monkeypatch.setattr(llvm.llvm, "get_host_cpu_name", lambda: "generic")
    assert llvm.host_targets.__wrapped__()[0].name == target


@pytest.mark.parametrize("suffix", ["tflite", "armnn"])
@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_only_windows_reads_a_small_file_that_others_map(platform, suffix, rng, tmp_path, monkeypatch):
    weight = normal(rng, 64)
    opsmith.save(graph_of(lambda x: x + weight, weight), path := tmp_path / f"model.{suffix}")
    monkeypatch.setattr("opsmith.formats.mapping.sys", SimpleNamespace(platform=platform))
    (loaded,) = (it.data for it in opsmith.load(path).constants() if it.data.size == weight.size)
    np.testing.assert_array_equal(loaded.ravel(), weight)
    assert (mapped.mapping_of(loaded) is None) == (platform == "win32")


def test_what_is_only_for_linux_says_so(tmp_path, monkeypatch):
    from opsmith.export import export, targets
    from opsmith.nnapi.ndk import building

    for module in targets, building:
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(opsmith.Error, match="made for Linux"):
        export(graph_of(lambda x: -x, TensorType("float32", [2])), "host", tmp_path)
    with pytest.raises(opsmith.Error, match="Linux"):
        building.build(tmp_path)
    assert not list(tmp_path.iterdir())
