"""The kernels for microcontrollers, traced as for those and run on this processor with their bounds checked."""

import functools

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm
from opsmith.ops.conv import Conv
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.lookup import Lookup
from opsmith.ops.quantized.windows import IntegerAveragePool
from opsmith.ops.requantize import Requantize, factors
from opsmith.tools.checker.machines import CheckedCpu
from tests.backends.cpu.test_integer_kernels import conv_case, convolved, values
from tests.support import assert_close, graph_of, kernel_kinds, normal, pick

CORES = ("cortex-m4", "cortex-m55")


def with_constants(op, arrays, inputs):
    """A function of those of the arrays whose positions are `inputs`."""
    return lambda *given: op(*(given[inputs.index(n)] if n in inputs else array for n, array in enumerate(arrays)))


def centre(rng, arrays):
    """Every other time, the weights are symmetric, as most are."""
    if rng.random() < 0.5:
        arrays[3] = np.full_like(arrays[3], 128 * (arrays[3].dtype == np.uint8))
    return arrays


def random_convolution(rng, depthwise=False):
    """The operator, its operands, the positions of those that are not constant, and its result."""
    window = pick(rng, [(1, 1), (1, 1), (3, 3), (3, 3), (2, 3), (5,), (2, 1, 2), (18,)])
    sizes = pick(rng, [1, 1, 1, 3]), pick(rng, [1, 3, 8, 13, 24, 64, 150]), pick(rng, [1, 2, 7, 8, 21])
    op, arrays = conv_case(rng, *((pick(rng, [2, 8, 19]), 1, pick(rng, [1, 1, 1, 2])) if depthwise else sizes), window)
    arrays = centre(rng, arrays)
    return op, arrays, pick(rng, [[0]] * 5 + [[0, 2], [0, 1, 2, 3, 4]]), convolved(op, *arrays)


def random_product(rng):
    rows, depth, columns = pick(rng, [1, 1, 2, 7]), pick(rng, [1, 6, 8, 40, 129, 304]), pick(rng, [1, 6, 12, 35])
    a_type, b_type = pick(rng, ["int8", "int8", "uint8", "int16"]), pick(rng, ["int8", "uint8"])
    a_batch, b_batch = pick(rng, [((), ())] * 3 + [((2,), ()), ((2, 1), (3,))])
    op = IntegerMatMul(dtype="int64" if a_type == "int16" and rng.random() < 0.7 else "int32")
    a, b = values(rng, a_type, *a_batch, rows, depth), values(rng, b_type, *b_batch, depth, columns)
    zeros = values(rng, a_type, *pick(rng, [()] * 5 + [(rows, 1)])), values(rng, b_type, *pick(rng, [(), (columns,)]))
    arrays = centre(rng, [a, b, *zeros, rng.integers(-(10**6), 10**6, columns).astype(op.dtype)])
    expected = (a.astype(np.int64) - arrays[2]) @ (b.astype(np.int64) - arrays[3]) + arrays[4]
    return op, arrays, pick(rng, [[0]] * 5 + [[0, 2], [0, 1, 3]]), expected.astype(op.dtype)


CASES = {
    "convolution": random_convolution,
    "depthwise": functools.partial(random_convolution, depthwise=True),
    "product": random_product,
}


def run(core, function, *arrays):
    return opsmith.compile(graph_of(function, *arrays), backends=[CheckedCpu(core, imitated=True)], threads=1)(*arrays)


@pytest.mark.seeds(16)
@pytest.mark.parametrize("kind", CASES)
def test_sums_are_exact(rng, seed, kind):
    op, arrays, inputs, expected = CASES[kind](rng)
    actual = run(CORES[seed % 2], with_constants(op, arrays, inputs), *(arrays[n] for n in inputs))
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("shapes", [((5,), (5, 3)), ((2, 5), (5,)), ((5,), (5,)), ((5,), (2, 5, 3))])
def test_a_product_takes_vectors(rng, core, shapes):
    a, b = (values(rng, "int8", *shape) for shape in shapes)
    actual = run(core, lambda a: IntegerMatMul()(a, b, np.int8(3), np.int8(-1)), a)
    np.testing.assert_array_equal(actual, (a.astype(np.int64) - 3) @ (b.astype(np.int64) + 1))


@pytest.mark.parametrize("core", CORES)
def test_a_result_may_overwrite_what_is_added_to_it(rng, core):
    op = IntegerConv(strides=(1, 1), dilations=(1, 1), pads=[(1, 1), (1, 1)])
    x, constants = values(rng, "int8", 1, 3, 3, 6), [values(rng, "int8", 6, 3, 3, 6), np.int8(-7), np.int8(0)]
    requantize, scale = Requantize(zero_point=5), factors(rng.random(6) / 999, "twice")

    def layers(x):
        return ops.maximum(requantize(op(x, *constants), *scale), requantize(op(-x, *constants), *scale))[:, ::-1]

    both = (requantize.reference(convolved(op, each, *constants, 0), *scale) for each in (x, -x))
    np.testing.assert_array_equal(run(core, layers, x), np.maximum(*both)[:, ::-1])


@pytest.mark.parametrize("core", CORES)
def test_an_average_rounds_ties_away_from_zero(core):
    x = np.int8([[1, -1, 127, -128, 0], [2, -2, 126, -127, -1], [4, -4, 9, -9, 0]])[None]
    actual = run(core, IntegerAveragePool(window=(2,), strides=(2,), pads=((0, 1),)), x)
    assert actual.tolist() == [[[2, -2, 127, -128, -1], [4, -4, 9, -9, 0]]]


EVERY_INT16 = np.arange(-(2**15), 2**15).astype(np.int16)


def noisy_tanh(rng, noise):
    return (np.tanh(EVERY_INT16 / 4096) * 30000 + rng.uniform(-noise, noise, 2**16)).round().astype(np.int16)


@pytest.mark.parametrize(("noise", "most_kib"), [(0, 21), (2, 37), (40, 69), (999, 128)])
@pytest.mark.parametrize("core", CORES)
def test_a_table_of_int16_takes_the_less_flash_the_smoother_it_is(rng, core, noise, most_kib):
    table = noisy_tanh(rng, noise)
    graph = graph_of(lambda x: Lookup()(x, table), EVERY_INT16)
    assert CpuBackend(core).lower(graph).plan.weight_bytes <= most_kib * 1024
    np.testing.assert_array_equal(run(core, lambda x: Lookup()(x, table), EVERY_INT16), table, strict=True)


@pytest.mark.parametrize("table", [EVERY_INT16, ~EVERY_INT16])
def test_a_table_may_reach_both_ends_of_int16(table):
    assert kernel_kinds(graph_of(lambda x: Lookup()(x, table), EVERY_INT16), CORES[0]) == ["smooth_lookup"]
    np.testing.assert_array_equal(run(CORES[0], lambda x: Lookup()(x, table), EVERY_INT16), table)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("inputs", [3, 32])
def test_a_float_convolution_takes_no_scratch_and_no_more_than_its_weights(rng, core, inputs):
    op, x, weight = Conv(pads=[(1, 1), (1, 1)]), normal(rng, 1, 16, 16, inputs), normal(rng, 32, 3, 3, inputs)
    plan = CpuBackend(core).lower(graph_of(lambda x: op(x, weight), x)).plan
    assert not plan.slots
    assert plan.weight_bytes < 1.2 * weight.nbytes
    assert_close(run(core, lambda x: op(x, weight), x), op.reference(x, weight))


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(
    ("x_type", "groups", "kind"),
    [
        ("int8", 1, "byte_conv"),
        ("uint8", 1, "byte_conv"),
        ("int8", 64, "byte_depthwise"),
        ("int16", 1, "plain_integer_conv"),
    ],
)
def test_weights_stay_bytes(rng, core, x_type, groups, kind):
    x, weight = values(rng, x_type, 1, 12, 12, 64), values(rng, "int8", 64, 3, 3, 64 // groups)
    graph = graph_of(lambda x: IntegerConv(groups=groups)(x, weight, values(rng, x_type), np.int8(0)), x)
    assert kernel_kinds(graph, core) == [kind]
    assert CpuBackend(core).lower(graph).plan.weight_bytes <= weight.size + 4 * len(weight)


@pytest.mark.parametrize(
    ("core", "wanted"),
    [*((f"cortex-m{n}", ("smlad", "sxtb16", "smmla", "ssat")) for n in (4, 7, 33)), (CORES[1], ("vmlava.s8", "vmulh"))],
)
def test_each_core_gets_its_instructions(rng, core, wanted):
    a, b, scale = values(rng, "int8", 6, 64), values(rng, "int8", 64, 8), factors(rng.random(8) / 999, "twice")
    graph = graph_of(lambda a: Requantize()(IntegerMatMul()(a, b, np.int8(3), np.int8(0)), *scale), a)
    backend = CpuBackend(core)
    (text,) = backend.lower(graph).modules.values()
    assembly = llvm.assembly(text, backend.target)
    assert [name for name in wanted if name not in assembly] == []
