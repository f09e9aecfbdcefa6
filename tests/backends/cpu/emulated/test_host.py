"""An AArch64 host compiles for the target that an export to it would name. QEMU says what each core's Linux reports."""

import ctypes
from types import SimpleNamespace

from opsmith.codegen import host, llvm
from tests.export.programs import tool

REPORTER = """
#include <stdio.h>
#include <sys/auxv.h>
int main(void) { printf("%d %lu %d %lu", AT_HWCAP, getauxval(AT_HWCAP), AT_HWCAP2, getauxval(AT_HWCAP2)); }
"""
BEST = {"cortex-a53": "cortex-a53", "cortex-a72": "neon", "cortex-a76": "cortex-a76", "max": "cortex-a710"}


def best_target(core, auxiliary_vector, monkeypatch):
    libc = SimpleNamespace(getauxval=lambda entry: auxiliary_vector[entry.value])
    monkeypatch.setattr(host, "ctypes", SimpleNamespace(CDLL=lambda _: libc, c_ulong=ctypes.c_ulong))
    monkeypatch.setattr(llvm, "host_architecture", lambda: "aarch64")
    monkeypatch.setattr(llvm.llvm, "get_host_cpu_name", lambda: core)
    return llvm.host_targets.__wrapped__()[0].name


def test_each_core_gets_its_target(tmp_path, monkeypatch):
    program = tmp_path / "report"
    tool("aarch64-linux-gnu-gcc", "-static", "-xc", "-", "-o", program, input=REPORTER.encode())
    for core, target in BEST.items():
        words = [int(word) for word in tool("qemu-aarch64", "-cpu", core, program).split()]
        assert best_target(core, dict(zip(words[::2], words[1::2], strict=True)), monkeypatch) == target
