"""What the tuned kernels compile to on each target. Nothing here is executed, so it needs no such processor."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opsmith import lang
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm, llvm_ir
from opsmith.ir.types import TensorType
from opsmith.lang import Span
from opsmith.lang.targets import TARGETS
from opsmith.ops.activations import Relu
from opsmith.ops.conv import Conv
from opsmith.ops.matmul import MatMul
from tests.codegen.harness import trace
from tests.codegen.listing import innermost_loops
from tests.support import graph_of, kernel_kinds

WHOLE_REGISTER = {"avx512": r"%zmm\d+$", "avx2": r"%ymm\d+$", "neon": r"^fmla\s+v\d+\.4s,|^fmla\.4s"}
BY_LANE = r"\[[0-3]\]$"
ENOUGH_SUMS = 8  # two multiply-add units with a latency of four cycles


def zeros(*shape):
    return np.zeros(shape, np.float32)


def conv(side, inputs, outputs, window, stride=1, groups=1, free=None):
    op = Conv(strides=(stride, stride), pads=[(window // 2, window // 2)] * 2, groups=groups)
    weight, bias = zeros(outputs, window, window, inputs // groups), zeros(outputs)
    return graph_of(lambda x: Relu()(op(x, weight, bias)), zeros(1, side, side, inputs), free=free)


# The kind of kernel that each is meant to reach, and the graph.
PRODUCTS = {
    "1x1": ("conv", lambda: conv(56, 64, 256, 1)),
    "1x1, deep": ("conv", lambda: conv(7, 2048, 512, 1)),
    "1x1, free batch": ("conv", lambda: conv(14, 256, 128, 1, free={(0, 0): "batch"})),
    "3x3, stride 2": ("conv", lambda: conv(56, 64, 128, 3, 2)),
    "3x3 on a picture": ("conv", lambda: conv(224, 3, 32, 3, 2)),
    "winograd, large map": ("winograd", lambda: conv(56, 64, 64, 3)),
    "winograd, small map": ("winograd", lambda: conv(14, 256, 256, 3)),
    "matrix by weights": ("matmul", lambda: graph_of(lambda x: MatMul()(x, zeros(256, 384)), zeros(128, 256))),
    "two matrices": ("matmul", lambda: graph_of(MatMul(), zeros(128, 256), zeros(256, 384))),
}


def multiply_loops(assembly):
    """Winograd's transforms multiply too, but carry no sums, and keep their tile on the stack by design."""
    loops = [loop for loop in innermost_loops(assembly) if loop.sums]
    assert loops
    return loops


def lean_loops(graph, kind, target):
    """The multiply loops of a one-kernel graph, once they are known to use whole registers and no stack."""
    assert kernel_kinds(graph, target) == [kind]
    (text,) = CpuBackend(target, checked=False).lower(graph).modules.values()
    loops = multiply_loops(llvm.assembly(text, TARGETS[target]))
    for loop in loops:
        assert loop.stack_traffic == []
        assert loop.matching(r"^(callq?|bl)\s") == []
        assert [line for line in loop.multiplies if not re.search(WHOLE_REGISTER[target], line)] == []
    return loops


@pytest.mark.parametrize("target", WHOLE_REGISTER)
@pytest.mark.parametrize("name", PRODUCTS)
def test_the_product_tile(name, target):
    kind, build = PRODUCTS[name]
    loops = lean_loops(build(), kind, target)
    assert max(len(loop.sums) for loop in loops) >= ENOUGH_SUMS
    if target == "neon":
        assert [line for loop in loops for line in loop.multiplies if not re.search(BY_LANE, line)] == []


@pytest.mark.parametrize("target", WHOLE_REGISTER)
@pytest.mark.parametrize(("window", "stride"), [(3, 1), (3, 2), (5, 1)])
def test_the_depthwise_loop(window, stride, target):
    loops = lean_loops(conv(56, 96, 96, window, stride, groups=96), "depthwise", target)
    assert min(len(loop.sums) for loop in loops) > 1


def loop_with_sums(count, target):
    def body(y, x):
        vector = Span(0, target.lanes)
        for _ in lang.grid():
            sums = [lang.var(y[number, vector]) for number in range(count)]
            for step in lang.loop(x.shape[0]):
                factor = x[step, vector]
                for total in sums:
                    total.value = lang.fma(factor, factor, total.value)
            for number, total in enumerate(sums):
                y[number, vector] = total.value

    types = [TensorType("float32", (rows, target.lanes)) for rows in (count, "n")]
    text = llvm_ir.module(trace(body, types, target, checked=False), "test", target)
    (loop,) = multiply_loops(llvm.assembly(text, target))
    return loop


@pytest.mark.parametrize("target", WHOLE_REGISTER)
def test_the_spill_detector_fires_when_the_sums_outnumber_the_registers(target):
    registers, loop = TARGETS[target].registers, functools.partial(loop_with_sums, target=TARGETS[target])
    fitting, overflowing = loop(registers - 1), loop(registers + 1)
    assert (len(fitting.sums), fitting.stack_traffic) == (registers - 1, [])
    assert overflowing.vector_spills


def compiled_elsewhere(*arguments):
    """LLVM ends the process on what it cannot select. The lines printed are the functions that the code calls."""
    command = [sys.executable, "-m", "tests.codegen.compile_all", *arguments]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    # An unknown processor or feature is only a warning from LLVM.
    assert (result.returncode, result.stderr) == (0, "")
    return set(result.stdout.split())


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("target", TARGETS)
def test_every_target_compiles_every_kind_of_kernel_without_hidden_calls(target):
    # Baseline x86-64 has no instruction that rounds; these come from the C library, which every process has.
    allowed = {"floorf", "ceilf", "rintf", "rint"} if target == "scalar" else set()
    # These are called on purpose. A helper for converting halves would not link.
    allowed |= {f"{arc}{name}{h}f" for arc in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")}
    allowed = allowed - {"sinf", "cosf", "tanhf"} | {"expm1f", "fmodf"}
    called = compiled_elsewhere("kernels", target)
    if TARGETS[target].microcontroller:  # 64-bit division, and doubles without their FPU, are the compiler's library's
        called = {name for name in called if not name.startswith("_aeabi_")}
    assert called <= allowed


@pytest.mark.parametrize("target", ["neon", "sse2"])
def test_the_step_loop_compiles_and_needs_only_posix_and_memcpy(target):
    threads = {"pthread_cond_broadcast", "pthread_cond_wait", "pthread_mutex_lock", "pthread_mutex_unlock"}
    assert compiled_elsewhere("step loop", target) == {*threads, "sched_yield", "nanosleep", "clock_gettime", "memcpy"}
