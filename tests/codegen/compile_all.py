"""Compiles a broad set of code for one target, and prints the outside functions that it calls."""

import inspect
import re
import sys

import numpy as np

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm, step_loop
from opsmith.ir import registry
from opsmith.ir.types import ALL_DTYPES, TensorType
from opsmith.lang.targets import TARGETS
from opsmith.ops.activations import Gelu
from opsmith.ops.arithmetic import Cast, Div
from opsmith.ops.attention import Attention
from opsmith.ops.bits import BitCast
from opsmith.ops.blocks.encodings import ENCODINGS
from opsmith.ops.blocks.products import EncodedLinear, EncodedRows
from opsmith.ops.conv import Conv, ConvTranspose
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.gather import Gather
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.logic import Less, Where
from opsmith.ops.matmul import MatMul
from opsmith.ops.normalization import Standardize
from opsmith.ops.pad import Pad
from opsmith.ops.pool import AveragePool, MaxPool
from opsmith.ops.reduce import ArgMax, Max, Mean, Sum
from opsmith.ops.requantize import Requantize, factors
from opsmith.ops.softmax import LogSoftmax, Softmax
from opsmith.ops.views import Slice, Transpose
from tests.support import graph_of


def ones(*shape):
    return np.ones(shape, np.float32)


def formulas(x):
    for cls in registry.operators.values():
        if (
            issubclass(cls, Elementwise)
            and cls not in (BitCast, Cast, Requantize, Where)
            and x.dtype.name in cls.dtypes
        ):
            yield cls()(*[x, Slice(axis=0, step=-1)(x)][: len(inspect.signature(cls().reference).parameters)])


def on_any_type(x):
    yield from (Cast(dtype=dtype)(x) for dtype in ("float32", "int64", "uint8", "bool", "float16", "bfloat16"))
    yield Max()(x)
    if x.dtype != bool:
        other = Slice(axis=0, step=-1)(x)
        yield Where()(Less()(x, other), Div()(x, other), x)


def layers(x):
    pads = [(1, 1)] * 2
    yield Gelu()(Conv(strides=(2, 1), pads=pads)(x, ones(21, 3, 3, 35), ones(21)))
    yield Conv(pads=pads)(x, ones(35, 3, 3, 35))
    yield Conv(groups=35, pads=pads)(x, ones(35, 3, 3, 1))
    yield ConvTranspose(strides=(2, 2))(x, ones(3, 2, 2, 35))
    yield MatMul()(x, Transpose(order=(0, 1, 3, 2))(x))
    yield Attention(causal=True, softcap=2.0)(x, x, x)
    yield from (cls(window=(3, 3), pads=pads)(x) for cls in (MaxPool, AveragePool))
    yield from (op(x) for op in (Sum(axes=(3,)), Mean(axes=(1, 2)), ArgMax(axis=3), Softmax(), LogSoftmax(axis=1)))
    yield from (op(x) for op in (Standardize(axes=(3,)), Pad(pads=[(0, 1)] * 4), Slice(axis=3, step=3)))
    yield Gather(axis=3)(x, np.array([3, -1, 0]))


def integer_layers(x):
    zero, weight = np.int8(3), np.ones((35, 3, 3, 35), np.int8)
    for groups, rounding in (1, "twice"), (35, "short"):
        total = IntegerConv(groups=groups, pads=[(1, 1)] * 2)(x, weight[..., : 35 // groups], zero, zero)
        yield Requantize(rounding=rounding)(total, *factors(0.01, rounding))
    for a, b, rounding in (x[:, 0, 0], weight[:, 0, 0], "float64"), (x, x.swapaxes(2, 3), "float32"):
        yield Requantize(rounding=rounding)(IntegerMatMul()(a, b, zero, zero), *factors(0.01, rounding))


def encoded_layers(ids):
    for name in "q6_k", "q8_0", "f16":
        raw = np.zeros(ENCODINGS[name].raw_shape((35, 256)), np.uint8)
        yield EncodedLinear(encoding=name)(EncodedRows(encoding=name)(ids, raw), raw)


def kernels(target):
    """Lengths are odd, so that each kernel has whole vectors and a partial one."""
    families = [(formulas, TensorType(dtype, [23]), False) for dtype in ("float32", "int32", "bool")]
    families += [(on_any_type, TensorType(dtype, [23]), False) for dtype in ALL_DTYPES]
    families += [(layers, TensorType("float32", ["batch", 14, 13, 35]), False)]
    families += [(integer_layers, TensorType("int8", [1, 14, 13, 35]), False)]
    families += [(encoded_layers, TensorType("int32", ["rows"]), False)]
    families += [(lambda x: Softmax()(MatMul()(x, ones(5, 7))), TensorType("float32", ["rows", 5]), True)]
    for family, type, checked in families:
        yield from CpuBackend(target.name, checked).lower(graph_of(family, type)).modules.values()


def step_loops(target):
    return [step_loop.module(target.architecture, on_windows=False)]


if __name__ == "__main__":
    target = TARGETS[sys.argv[2]]
    for text in {"kernels": kernels, "step loop": step_loops}[sys.argv[1]](target):
        assembly = llvm.assembly(text, target)
        called = set(re.findall(r"^\s(?:callq?|jmp|bl?)\s+_?([a-z_]\w*)", assembly, re.MULTILINE))
        print(*called - set(re.findall(r"^_?(\w+):", assembly, re.MULTILINE)))
