"""The SMLAD and Helium kernels, executed on QEMU's boards over odd shapes."""

import numpy as np
import pytest

import opsmith
from opsmith.export import export
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.lookup import Lookup
from opsmith.ops.requantize import Requantize, factors
from tests.backends.cpu.test_integer_kernels import values
from tests.backends.cpu.test_micro_kernels import CASES, EVERY_INT16, noisy_tanh, with_constants
from tests.on_board import boards, needs_boards, run_exported
from tests.support import graph_of, kernel_kinds, pick

pytestmark = needs_boards

KERNELS = {"convolution": "byte_conv", "depthwise": "byte_depthwise", "product": "byte_matmul"}


def requantized(rng, function, sums):
    """With scales that spread the sums over the result's range, so that few are clamped."""
    dtype, rounding = pick(rng, ["int8", "int8", "uint8", "int16"]), pick(rng, ["twice", "twice", "once"])
    middle = 128 * (dtype == "uint8") + int(rng.integers(-20, 20))
    op = Requantize(dtype=dtype, rounding=rounding, zero_point=middle, low=pick(rng, [None, None, middle]))
    largest = abs(sums.astype(float)).reshape(-1, sums.shape[-1]).max(0, initial=1)
    scale = factors(rng.uniform(60, 140, len(largest)) / largest, rounding)
    return lambda *given: op(function(*given), *scale)


def case_for(rng, kind, target, kernel=None):
    """A graph and its inputs. Cases are drawn until one takes the `kernel`."""
    while True:
        op, arrays, inputs, sums = CASES[kind](rng)
        if kernel and (inputs != [0] or arrays[0].itemsize > 1):
            continue
        function, given = with_constants(op, arrays, inputs), [arrays[n] for n in inputs]
        graph = graph_of(requantized(rng, function, sums) if rng.random() < 0.5 else function, *given)
        if not kernel or kernel_kinds(graph, target) == [kernel]:
            return graph, given


def assert_as_reference(target, folder, cases):
    models = {f"case{number}": (graph, [given]) for number, (graph, given) in enumerate(cases)}
    for name, (graph, _) in models.items():
        export(graph, target, folder, name=name)
    for name, [[actual]] in run_exported(target, folder, models).items():
        graph, [given] = models[name]
        expected = opsmith.compile(graph, backends=["ref"])(*given)
        np.testing.assert_array_equal(actual, expected, f"{name}: {[node.op for node in graph.nodes]}", strict=True)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("target", boards.BOARDS)
def test_random_layers(seed, target, tmp_path):
    rng = np.random.default_rng([seed, *target.encode()])
    cases = [
        case_for(rng, kind, target, wanted) for kind, kernel in KERNELS.items() for wanted in (kernel, kernel, None)
    ]
    assert_as_reference(target, tmp_path, cases)


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("target", boards.BOARDS)
def test_the_largest_products_do_not_saturate(target, tmp_path):
    x, weight, zeros = np.full((3, 1027), -128, np.int8), np.full((1027, 5), -128, np.int8), (np.int8(0), np.int8(0))
    graph = graph_of(lambda x: IntegerMatMul()(x, weight, *zeros, np.full(5, 2**31 - 99, np.int32)), x)
    assert_as_reference(target, tmp_path, [(graph, [x])])


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("target", boards.BOARDS)
def test_rows_may_start_at_any_byte(rng, target, tmp_path):
    x, constants = values(rng, "int8", 1, 3, 3, 35), (values(rng, "int8", 7, 1, 1, 32), np.int8(9), np.int8(0))
    graph = graph_of(lambda x: IntegerConv()(x[..., 1:33], *constants), x)
    assert kernel_kinds(graph, target) == ["byte_conv"]
    assert_as_reference(target, tmp_path, [(graph, [x])])


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("target", boards.BOARDS)
def test_a_smooth_table_gives_every_entry(rng, target, tmp_path):
    graph = graph_of(lambda x: Lookup()(x, noisy_tanh(rng, 0)), EVERY_INT16[1:])
    assert kernel_kinds(graph, target) == ["smooth_lookup"]
    assert_as_reference(target, tmp_path, [(graph, [EVERY_INT16[1:]])])
