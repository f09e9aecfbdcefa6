"""The integer instructions: their meaning through both printers, and what the integer tile compiles to."""

import numpy as np
import pytest

from opsmith import lang
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm
from opsmith.ir.errors import Error
from opsmith.ir.types import TensorType
from opsmith.lang import Span
from opsmith.lang.dots import recut, short_dot
from opsmith.lang.targets import TARGETS
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.requantize import Requantize, factors
from tests.codegen.harness import Native, trace
from tests.codegen.listing import innermost_loops
from tests.codegen.test_instructions import edges, evaluate, machine, pairs  # noqa: F401
from tests.support import TARGETS as RUNNABLE
from tests.support import graph_of


def test_dot_wraps_and_never_saturates(machine, rng):  # noqa: F811
    forms = [("int16", "int16", 2), ("uint8", "int8", 4), ("int8", "uint16", 1)]
    cases = [(a, b, group, lanes, shared) for a, b, group in forms for lanes in (1, 3, 8, 16) for shared in (0, 1)]
    operands = [[rng.choice(edges(dtype)[8:12], 64) for dtype in case[:2]] for case in cases]
    totals = rng.choice(edges("int32"), (len(cases), 16))
    expected = totals.astype(np.int64)
    for total, (a, b), (*_, group, lanes, shared) in zip(expected, operands, cases, strict=True):
        a = np.resize(a[:group], 64) if shared else a
        total[:lanes] += (a.astype(np.int64) * b).reshape(-1, group).sum(1)[:lanes]

    def body(y, *buffers):
        for _ in lang.grid():
            for number, (*_, group, lanes, shared) in enumerate(cases):
                a, b = buffers[2 * number][Span(0, group * (1 if shared else lanes))], buffers[2 * number + 1]
                y[number, Span(0, lanes)] = lang.dot(a, b[Span(0, group * lanes)], y[number, Span(0, lanes)])

    machine.run(body, totals, *(array for pair in operands for array in pair))
    np.testing.assert_array_equal(totals, expected.astype(np.int32))


@pytest.mark.parametrize("target", RUNNABLE)
def test_short_dot_wraps_and_never_saturates(target, rng):
    a, b = rng.choice(np.int8([0, 1, 127, 127]), (3, 64)), rng.choice(np.int8([-128, -128, -1, 127]), (3, 64))
    totals = rng.choice(edges("int16"), (3, 32))
    expected, widths = totals.copy(), (2, 16, 32)
    for row, lanes in enumerate(widths):
        expected[row, :lanes] += (a[row].astype(np.int16) * b[row]).reshape(-1, 2).sum(1, np.int16)[:lanes]

    def body(y, a, words):
        for _ in lang.grid():
            for row, lanes in enumerate(widths):
                operands = a[row, Span(0, 2 * lanes)], recut(words[row, Span(0, lanes // 2)], "int8")
                y[row, Span(0, lanes)] = short_dot(*operands, y[row, Span(0, lanes)])

    Native(target).run(body, totals, a, b.view(np.int32))
    np.testing.assert_array_equal(totals, expected)


def test_upper_halves_narrowing_and_joining(machine):  # noqa: F811
    a, b = pairs("int32")
    cases = [(lang.multiply_high, (a.astype(np.int64) * b >> 32).astype(np.int32), a, b)]
    for dtype in "int8", "uint8", "int16", "uint32":
        expected = a.astype(np.int64).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        cases.append((lambda x, dtype=dtype: lang.narrowed(x, dtype), expected, a))
    mixed = np.where(np.arange(225) % 15 // 3 == 1, a, b)
    cases.append(
        (lambda a, b: lang.join([b.take(range(3)), a.lane(3), a.take([4, 5]), b.take(range(6, 15))]), mixed, a, b)
    )
    evaluate(machine, cases, lanes=15)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: lang.dot(*(lang.constant(1, "int32"),) * 3), "sums 8- and 16-bit integers"),
        (lambda: lang.dot(*(lang.constant(1, "int8", 3),) * 2, lang.constant(0, "int32")), "cannot make 1 sums"),
        (lambda: short_dot(*(lang.constant(1, "int8", 2),) * 3), "half as many int16 sums"),
        (lambda: recut(lang.constant(1, "int8", 6), "int16"), "6 lanes of int8 cannot be recut"),
        (lambda: lang.multiply_high(*(lang.constant(1, "int16"),) * 2), "takes int32"),
        (lambda: lang.narrowed(lang.constant(1.0), "int8"), "between integers"),
        (lambda: lang.join([lang.constant(1.0), lang.constant(1, "int8")]), "of one type"),
    ],
)
def test_misuse(misuse, complaint):
    with pytest.raises(Error, match=complaint):
        trace(misuse, [], TARGETS["scalar"])


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("avx2", r"^vpmaddwd.*%ymm"),
        ("avxvnni", r"vpdpbusd.*%ymm"),
        ("avx512", r"^vpmaddwd.*%zmm"),
        ("avx512vnni", r"^vpdpbusd.*%zmm"),
    ],
)
@pytest.mark.parametrize(("window", "inputs", "dtype"), [(1, 384, "int8"), (3, 64, "uint8")])
def test_the_integer_tile_keeps_its_sums_in_registers(target, instruction, window, inputs, dtype):
    op, zero = IntegerConv(pads=[(window // 2,) * 2] * 2), np.array(5, dtype)
    weight, scale = np.ones((128, window, window, inputs), dtype), factors(np.full(128, 0.001), "twice")
    graph = graph_of(lambda x: Requantize()(op(x, weight, zero, zero), *scale), TensorType(dtype, (1, 24, 24, inputs)))
    (text,) = CpuBackend(target, checked=False).lower(graph).modules.values()
    assembly = llvm.assembly(text, TARGETS[target])
    loops = [loop for loop in innermost_loops(assembly) if len(loop.matching(instruction)) >= 8]
    assert loops
    assert "vpmaddubsw" not in assembly
    for loop in loops:
        # The strip is on the stack, and is only broadcast from.
        assert [line for line in loop.stack_traffic if "broadcast" not in line] == []
