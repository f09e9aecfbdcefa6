"""A run neither heeds nor changes its caller's floating-point modes."""

import ctypes
from contextlib import contextmanager

import numpy as np
import onnx
import pytest

import opsmith
from opsmith.backends.cpu import threads
from opsmith.codegen import llvm
from tests.support import graph_of

X86 = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define i64 @swap(i64 %new) {
  %slot = alloca i64
  store i64 0, ptr %slot
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %old = load i64, ptr %slot
  store i64 %new, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret i64 %old
}"""
ARM = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define i64 @swap(i64 %new) {
  %old = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 %new)
  ret i64 %old
}"""
IS_X86 = llvm.host_architecture() == "x86_64"
FLAGS = 0x3F if IS_X86 else 0  # Python's own arithmetic raises these
MODES = {
    "usual": 0x1F80 if IS_X86 else 0,
    "flushing": 0x9FC0 if IS_X86 else 1 << 24,
    "rounding up": 0x5F80 if IS_X86 else 1 << 22,
    "rounding to zero": 0x7F80 if IS_X86 else 3 << 22,
    "trapping division by zero": 0x1D80 if IS_X86 else 0,  # few Arm cores can
}
COUNT = 200_000

pytestmark = [
    pytest.mark.skipif(llvm.host_architecture() not in ("x86_64", "aarch64"), reason="needs x86-64 or AArch64"),
    pytest.mark.parametrize("mode", MODES.values(), ids=MODES),
]


@pytest.fixture(scope="module")
def kept():
    """Sets a mode for a block, and checks that it is still set after it."""
    library = llvm.Library([llvm.compile_object(X86 if IS_X86 else ARM, llvm.host_targets()[-1])], ["swap"])

    @contextmanager
    def block(mode):
        swap = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.address("swap"))
        before = swap(mode)
        try:
            yield
        finally:
            after = swap(before)
        assert after & ~FLAGS == mode

    return block


@pytest.mark.parametrize("count", [1, 3])
def test_results_are_the_same_in_any_mode_on_any_thread(kept, mode, count, rng, monkeypatch):
    monkeypatch.setattr(threads, "usable_processors", lambda: 3)
    monkeypatch.setattr(threads, "pools", {})  # so that the workers inherit the mode
    x, y = rng.uniform(1, 2, (2, COUNT)).astype(np.float32)
    expected = x / y
    x[::100], expected[::100] = 1e-40, 0
    y[1::100], expected[1::100] = 0, np.inf
    model = opsmith.compile(graph_of(lambda x, y: x / y, x, y), backends=["cpu"], threads=count)
    with kept(mode):
        results = [model(x, y) for _ in range(10)]
    assert all(np.array_equal(result, expected) for result in results)
    assert count == 1 or count in threads.pools


def test_the_mode_outlasts_a_compile_a_pause_for_memory_and_a_failure(kept, mode, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]>
    main (int64[3] at) => (int64[1, ?] y) <int64[4] table = {0, 1, 2, 3}> { x = Gather(table, at)  y = NonZero(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    indices = np.array([0, 3, 1])
    with kept(mode):
        model = opsmith.compile(tmp_path / "model.onnx", backends=["cpu"])
    with kept(mode):
        assert model(indices).ravel().tolist() == [1, 2]
    with kept(mode), pytest.raises(opsmith.Error, match="out of range"):
        model(indices + 5)
