"""The integer kernels, against sums taken one by one in int64."""

import dataclasses
import functools

import numpy as np
import pytest

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm
from opsmith.lang import targets
from opsmith.ops.functions import Round
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.requantize import Requantize, factors
from tests.support import TARGETS, free_axes, graph_of, integers, kernel_kinds, native, pick

# Kernels are traced as for these, and their `dot` instructions lowered for a processor that may lack them.
IMITATED = ("avxvnni", "avx512vnni")
EVERY_FORM = (*TARGETS[:1], *IMITATED, *TARGETS)


@pytest.fixture
def run(seed, monkeypatch):
    """Runs `function(*arrays)` natively, with these of the arrays as inputs, and the rest as constants."""
    target = targets.named(EVERY_FORM[seed % len(EVERY_FORM)])
    if target.name not in TARGETS:
        host, *_ = real = llvm.host_targets()
        target = dataclasses.replace(
            host, name="imitation", lanes=target.lanes, registers=target.registers, dots=target.dots
        )
        monkeypatch.setitem(targets.TARGETS, target.name, target)
        monkeypatch.setattr(llvm, "host_targets", lambda: (target, *real))

    def compiled(graph):
        return opsmith.compile(graph, backends=[CpuBackend(target.name, checked=True)], threads=2)

    return functools.partial(run_with, compiled)


def run_with(compiled, function, arrays, inputs, free=None):
    def build(*values):
        given = dict(zip(inputs, values, strict=True))
        return function(*(given.get(number, array) for number, array in enumerate(arrays)))

    graph = graph_of(build, *(arrays[number] for number in inputs), free=free)
    return compiled(graph)(*(arrays[number] for number in inputs))


def values(rng, dtype, *shape):
    """Half of them are extremes, where a saturating instruction would show."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    extremes = rng.choice([low, high], shape)
    return np.where(rng.random(shape) < 0.5, extremes, rng.integers(low, high + 1, shape)).astype(dtype)


def convolved(op, x, weight, x_zero, weight_zero, bias):
    x = np.pad(x.astype(np.int64) - x_zero, [(0, 0), *op.pads, (0, 0)])
    weight = (weight.astype(np.int64).T - weight_zero).T
    reach = [(taps - 1) * step + 1 for taps, step in zip(weight.shape[1:-1], op.dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, range(1, x.ndim - 1))
    steps = [slice(None, None, step) for step in (1, *op.strides, 1, *op.dilations)]
    windows = windows[*steps].reshape(*windows[*steps].shape[: x.ndim - 1], op.groups, weight.shape[-1], -1)
    weight = weight.reshape(op.groups, len(weight) // op.groups, -1, weight.shape[-1])
    total = np.einsum("...gct,gotc->...go", windows, weight)
    return (total.reshape(*total.shape[:-2], -1) + bias).astype(op.dtype)


def conv_case(rng, groups, inputs, outputs, window):
    rank, x_type, weight_type = len(window), pick(rng, ["int8", "uint8"] * 2 + ["int16"]), pick(rng, ["int8", "uint8"])
    op = IntegerConv(
        groups=groups,
        strides=integers(rng, 1, pick(rng, [1, 2]), rank),
        dilations=integers(rng, 1, pick(rng, [1, 1, 2]), rank),
        pads=[integers(rng, 0, taps - 1, 2) for taps in window],
        dtype="int64" if x_type == "int16" and rng.random() < 0.7 else "int32",
    )
    space = [2 * taps - 1 + rng.integers(24 // rank**2) for taps in window]
    x = values(rng, x_type, rng.integers(1, 3), *space, groups * inputs)
    weight = values(rng, weight_type, groups * outputs, *window, inputs)
    zeros = values(rng, x_type), values(rng, weight_type, *pick(rng, [(), (len(weight),)]))
    return op, [x, weight, *zeros, rng.integers(-(10**6), 10**6, len(weight)).astype(op.dtype)]


def check_conv(rng, run, op, arrays):
    inputs = pick(rng, [[0], [0], [0], [0, 2], [0, 1, 2, 3, 4]])
    actual = run(op, arrays, inputs, free_axes(rng, range(arrays[0].ndim - 1), 0.2))
    np.testing.assert_array_equal(actual, convolved(op, *arrays), strict=True)


@pytest.mark.seeds(20)
def test_convolution(rng, run):
    window = pick(rng, [(1, 1), (1, 1), (3, 3), (3, 3), (2, 3), (5,), (2, 1, 2)])
    sizes = pick(rng, [1, 1, 1, 2]), pick(rng, [1, 3, 8, 13, 32, 70]), pick(rng, [1, 8, 16, 21, 40])
    check_conv(rng, run, *conv_case(rng, *sizes, window))


@pytest.mark.seeds(10)
def test_winograd_convolution(rng, run):
    inputs, outputs = pick(rng, [(32, 32), (36, 45), (68, 33), (160, 150)])
    op, arrays = conv_case(rng, 1, inputs, outputs, (3, 3))
    op = op.replace(strides=(1, 1), dilations=(1, 1), dtype="int32")
    x = values(rng, pick(rng, ["int8", "uint8"]), rng.integers(1, 3), *integers(rng, 9, 14, 2), inputs)
    check_conv(rng, run, op, [x, arrays[1], values(rng, x.dtype), arrays[3], arrays[4].astype(np.int32)])


@pytest.mark.parametrize(("depth", "kind"), [(916, "integer_winograd"), (920, "integer_conv")])
def test_winograd_is_used_only_while_the_largest_sum_fits(depth, kind):
    x, weight = np.full((1, 10, 10, depth), 255, np.uint8), np.full((32, 3, 3, depth), 255, np.uint8)
    graph = graph_of(lambda x: IntegerConv()(x, weight, np.uint8(0), np.uint8(0)), x)
    assert kernel_kinds(graph, "avx2") == [kind]
    assert (native(graph)(x) == 9 * depth * 255**2).all()


@pytest.mark.seeds(8)
def test_depthwise_convolution(rng, run):
    window = pick(rng, [(3, 3), (3, 3), (2, 4), (5,), (17, 17)])
    check_conv(rng, run, *conv_case(rng, pick(rng, [3, 8, 19]), 1, pick(rng, [1, 1, 2, 3, 8]), window))


@pytest.mark.seeds(12)
@pytest.mark.parametrize("zero", [0, -3, 127, -128])
def test_depthwise_columns_summed_by_dots(rng, run, zero):
    """The weights reach both ends of their type, so the zero points need one, two and three bytes for each."""
    channels, window = pick(rng, [5, 16, 43]), pick(rng, [(3, 3), (5, 5), (2, 1), (7, 2)])
    dtype, pads = pick(rng, ["int8", "uint8"]), [integers(rng, 0, 3, 2) for _ in window]
    op = IntegerConv(groups=channels, strides=integers(rng, 1, 2, 2), dilations=integers(rng, 1, 2, 2), pads=pads)
    if rng.random() < 0.3:  # so wide that every tile meets the padding
        op = op.replace(dilations=(1, 20), pads=[pads[0], (10 * window[1], 10 * window[1])])
    x, x_zero = values(rng, dtype, 2, 14, pick(rng, [11, 37]), channels), values(rng, dtype)
    weight, bias = values(rng, "int8", channels, *window, 1), rng.integers(-999, 999, channels, np.int32)
    weight[:2] = np.reshape([-128, 127], (2, 1, 1, 1))
    arrays = [x, weight, x_zero, np.array(zero, np.int8), bias]
    actual = run(op, arrays, pick(rng, [[0], [0, 2]]), free_axes(rng, [0], chance=0.5))
    np.testing.assert_array_equal(actual, convolved(op, *arrays), strict=True)


@pytest.mark.parametrize(
    ("zero", "kind"), [(0, "depthwise_by_dots"), (-3, "depthwise_by_split_dots"), (-128, "integer_depthwise")]
)
def test_depthwise_weights_decide_how_many_dots(zero, kind):
    weight, zeros = np.full((4, 3, 3, 1), 127, np.int8), (np.array(1, np.int8), np.array(zero, np.int8))
    graph = graph_of(lambda x: IntegerConv(groups=4)(x, weight, *zeros), np.zeros((1, 5, 5, 4), np.int8))
    assert kernel_kinds(graph, "avxvnni") == [kind]
    wide = graph_of(lambda x: IntegerConv(groups=4, dtype="int64")(x, weight, *zeros), np.zeros((1, 5, 5, 4), np.int8))
    assert kernel_kinds(wide, "avxvnni") == ["integer_depthwise"]


@pytest.mark.seeds(20)
def test_matrix_product(rng, run):
    rows, depth, columns = pick(rng, [1, 1, 2, 7, 150]), pick(rng, [1, 6, 64, 129, 1200]), pick(rng, [1, 12, 48, 150])
    a_type, b_type = pick(rng, ["int8", "uint8"] * 2 + ["int16"]), pick(rng, ["int8", "uint8"])
    a_batch, b_batch = pick(rng, [((), ()), ((), ()), ((2,), ()), ((2, 1), (3,))])
    op = IntegerMatMul(dtype="int64" if a_type == "int16" and rng.random() < 0.7 else "int32")
    a, b = values(rng, a_type, *a_batch, rows, depth), values(rng, b_type, *b_batch, depth, columns)
    a_zero = values(rng, a_type, *pick(rng, [(), (), (), (rows, 1)]))
    b_zero = values(rng, b_type, *pick(rng, [(), (columns,)]))
    bias = rng.integers(-(10**6), 10**6, columns).astype(op.dtype)
    inputs = pick(rng, [[0], [0], [0, 2], [0, 1, 3]])
    free = free_axes(rng, [a.ndim - 2]) if not a_zero.ndim else {}
    expected = (a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero) + bias
    actual = run(op, [a, b, a_zero, b_zero, bias], inputs, free)
    np.testing.assert_array_equal(actual, expected.astype(op.dtype), strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("free", [None, {(0, 0): "rows"}])
def test_weights_that_stay_bytes(rng, run, dtype, free):
    a, b = values(rng, dtype, 9 if free else 2, 1027), values(rng, dtype, 1027, 131)
    zeros = values(rng, dtype), values(rng, dtype, *[131] * (dtype == "uint8"))
    actual = run(IntegerMatMul(), [a, b, *zeros], [0], free)
    np.testing.assert_array_equal(actual, (a.astype(np.int64) - zeros[0]) @ (b.astype(np.int64) - zeros[1]))


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (19, 5)])
def test_every_size_may_be_free(rng, run, shape):
    def squared(a):
        return IntegerMatMul()(a, a.T, np.int8(1), np.int8(-2))

    a = values(rng, "int8", *shape)
    actual = run(squared, [a], [0], {(0, 0): "n", (0, 1): "m"})
    np.testing.assert_array_equal(actual, (a.astype(np.int64) - 1) @ (a.T.astype(np.int64) + 2))


@pytest.mark.seeds(3)
def test_rows_too_long_for_the_stack(rng, run):
    a, b = values(rng, "uint8", 9, 9001), values(rng, "int8", 9001, 17)
    actual = run(IntegerMatMul(), [a, b, np.uint8(3), np.int8(0)], [0])
    np.testing.assert_array_equal(actual, (a.astype(np.int64) - 3) @ b)


@pytest.mark.parametrize("rounding", ["twice", "once", "short", "float32", "float64"])
@pytest.mark.parametrize(("groups", "kind"), [(1, "integer_conv"), (24, "integer_depthwise")])
def test_requantizing_is_part_of_the_kernel(rng, run, rounding, groups, kind):
    op = IntegerConv(groups=groups, strides=(1, 1), dilations=(1, 1), pads=[(1, 1), (1, 1)])
    arrays = [values(rng, "int8", 1, 5, 5, 24), values(rng, "int8", 24, 3, 3, 24 // groups), np.int8(-7), np.int8(0)]
    arrays.append(rng.integers(-9999, 9999, 24, np.int32))
    requantize, scale = Requantize(rounding=rounding, zero_point=5, high=120), factors(rng.random(24) / 999, rounding)

    def layer(*inputs):
        return requantize(op(*inputs), *scale)

    assert kernel_kinds(graph_of(lambda x: layer(x, *arrays[1:]), arrays[0]), "avx2") == [kind]
    np.testing.assert_array_equal(run(layer, arrays, [0]), requantize.reference(convolved(op, *arrays), *scale))


def test_a_product_can_end_in_floats(rng, run):
    a, b, scale = values(rng, "uint8", 9, 40), values(rng, "int8", 40, 33), rng.random(33, np.float32)

    def layer(a, zero):
        return IntegerMatMul()(a, b, zero, np.int8(0)).astype("float32") * scale

    assert kernel_kinds(graph_of(layer, a, np.uint8(0))) == ["integer_matmul"]
    expected = ((a.astype(np.int64) - 77) @ b).astype(np.float32) * scale
    np.testing.assert_array_equal(run(layer, [a, np.array(77, np.uint8)], [0, 1]), expected)


@pytest.mark.parametrize(("side", "inputs", "groups"), [(5, 3, 1), (16, 16, 1), (5, 19, 19)])
def test_a_float_kernel_can_end_in_integers(rng, run, side, inputs, groups):
    op = IntegerConv(groups=groups, strides=(1, 1), dilations=(1, 1), pads=[(1, 1), (1, 1)])
    x, weight = rng.integers(-3, 4, (1, side, side, inputs)), rng.integers(-3, 4, (19, 3, 3, inputs // groups))

    def layer(x):
        return Round()(op.plain(x, np.float32(weight))).astype("int16")

    assert len(kernel_kinds(graph_of(layer, np.float32(x)))) == 1
    np.testing.assert_array_equal(run(layer, [np.float32(x)], [0]), convolved(op, x, weight, 0, 0, 0))
