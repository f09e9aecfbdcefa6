"""The built-in operators' own kernels, unchanged, on an OpenCL device."""

import re

import numpy as np
import pytest

from opsmith import lang
from opsmith.backends import tuned
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import opencl_c
from opsmith.codegen.opencl_c.formulas import Dialect
from opsmith.codegen.opencl_c.function import Function
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import FLOAT32, TensorType
from opsmith.lang import program
from opsmith.lang.tracer import current
from opsmith.ops.activations import Relu
from opsmith.ops.conv import Conv
from opsmith.ops.functions import Exp
from opsmith.ops.gather import Gather
from opsmith.ops.reduce import Max, Sum
from opsmith.ops.softmax import Softmax
from opsmith.ops.trigonometry import Atan, Sin
from opsmith.passes.fusion import Fused
from tests.codegen.harness import MOBILE, PROCESSOR, OpenCL, trace
from tests.support import graph_of, normal


@pytest.fixture(params=[PROCESSOR, MOBILE], ids=["processor", "mobile"])
def device(request, queue):
    return OpenCL(queue, request.param)


def compiled(device, function, *types):
    """`function` must come to one node. The result takes the output's shape and the inputs, and gives the output."""
    (node,) = CpuBackend().optimize(graph_of(function, *types)).nodes
    op = node.op

    def body(y, *inputs):
        if not isinstance(op, Fused):
            op.kernel(y, *inputs)
        elif op.head:
            op.head.kernel(op.attach(y, inputs[op.head_inputs :]), *inputs[: op.head_inputs])
        else:
            lang.apply(op.formula, y, *inputs)

    operands = [value.type for value in (*node.outputs, *node.inputs)]
    call = device.compile(trace(body, operands, device.target), operands)

    def result(shape, *arrays):
        call(y := np.full(shape, -77, node.outputs[0].dtype), *(arrays[int(value.name[1:])] for value in node.inputs))
        return y

    return result


def floats(*shape):
    return TensorType(FLOAT32, shape)


def test_a_fused_chain_with_broadcasting(rng, device):
    run = compiled(device, lambda a, b, c: Relu()(Exp()(a * b) - c), floats(3, "n"), floats("n"), floats(3, 1))
    for n in 0, 1, 7, 300:
        a, b, c = normal(rng, 3, n), normal(rng, n), normal(rng, 3, 1)
        expected = np.maximum(np.exp((a * b).astype(np.float64)) - c, 0)
        np.testing.assert_allclose(run((3, n), a, b, c), expected, rtol=1e-6, atol=1e-6)


def test_doubles_and_library_calls(rng, device):
    run = compiled(device, lambda x: Atan()(Sin()(x)), floats("n"))
    x = normal(rng, 37) * 1e6
    np.testing.assert_allclose(run((37,), x), np.arctan(np.sin(x.astype(np.float64))), rtol=1e-6)


@pytest.mark.parametrize("axes", [(0,), (1, 2)])
def test_sum_with_an_epilogue(rng, device, axes):
    run = compiled(device, lambda x: Relu()(Sum(axes=axes)(x)), floats(5, 3, "n"))
    for n in 0, 1, 7, 300:
        x = rng.integers(-50, 70, (5, 3, n)).astype(np.float32)  # whole numbers, so that any order is exact
        expected = np.maximum(x.sum(axes), 0)
        np.testing.assert_array_equal(run(expected.shape, x), expected)


def test_max_passes_nan_on(rng, device):
    run = compiled(device, Max(axes=(1,)), floats("n", 71))
    for n in 2, 9:
        x = normal(rng, n, 71) - 9
        x[0, 70] = np.nan
        np.testing.assert_array_equal(run(n, x), x.max(1))


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(rng, device, axis):
    run = compiled(device, Softmax(axis=axis), floats(6, "n"))
    for n in 1, 7, 130:
        x = normal(rng, 6, n) + 100
        powers = np.exp(x.astype(np.float64))
        np.testing.assert_allclose(run(x.shape, x), powers / powers.sum(axis, keepdims=True), rtol=2e-6)


def test_gather_reports_a_bad_index(rng, device):
    x, indices = normal(rng, 5, 6), np.array([4, -5, 2])
    run = compiled(device, Gather(), x, indices)
    np.testing.assert_array_equal(run((3, 6), x, indices), x[indices])
    with pytest.raises(Error, match="an index is out of range for axis 0, of size 5"):
        run((3, 6), x, indices + 1)


def test_even_a_kernel_tuned_for_processors_is_portable(rng, queue):
    x, weight = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(2, 5, 13), (6, 3, 13)])
    (node,) = graph_of(lambda x: Conv(pads=[(1, 1)])(x, weight), x).nodes
    device, y = OpenCL(queue, PROCESSOR), np.empty((2, 5, 6), np.float32)
    kernel = tuned.implementation("cpu", device.target, node.op, node.inputs).kernel
    device.run(lambda *buffers: kernel(node.op, *buffers), y, x, weight, constants=[2], checked=False)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (0, 0)]), 3, axis=1)
    np.testing.assert_array_equal(y, np.einsum("bpct,otc->bpo", windows, weight))


def printed(op, dtype=FLOAT32, name="test"):
    def body():
        for _ in lang.grid():
            current().effect(op, dtype, 1, detail=0)

    return opencl_c.module(trace(body, [], PROCESSOR.target()), name, PROCESSOR.target())


def test_what_cannot_be_printed_is_refused():
    with pytest.raises(UnsupportedError, match="`rotate` on float32 cannot be printed as OpenCL C"):
        printed("rotate")
    with pytest.raises(Error, match="name is a letter"):
        printed("variable", name="3x3 conv")


def test_every_documented_instruction_has_a_printer():
    table = [line for line in program.__doc__.splitlines() if line.startswith("  ")]
    # Cells are separated by two spaces or more. Arguments, details and remarks are dropped.
    cells = [re.split(r"[(:]", cell)[0] for line in table for cell in re.split(r"\s{2,}", line)]
    ops = {op for cell in cells if not cell.startswith(("each ", "a ")) for op in re.findall(r"\w+", cell)}
    assert {"add", "udiv", "shuffle", "or_zeros", "worker", "if"} <= ops
    scope, integer, dialect = program.Scope(0), np.dtype(np.int32), Dialect(PROCESSOR.target())
    argument = program.Instruction("constant", integer, 1, (), 0, 0, scope)
    for op in ops:
        instructions = (program.Instruction(op, dtype, 1, (argument,), None, 1, scope) for dtype in (integer, FLOAT32))
        assert hasattr(Function, f"_print_{op}") or any(dialect.formula(it, 1) for it in instructions), op
