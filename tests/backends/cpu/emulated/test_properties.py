"""The host's property tests of the tuned kernels, with their random shapes and their own answers, as AArch64 code."""

import functools
import itertools

import numpy as np
import pytest

import opsmith
from opsmith.ir.graph import Graph, numbered
from opsmith.tools.checker.cases import Case
from tests import support
from tests.backends.cpu import test_integer_kernels as integers
from tests.backends.cpu.emulated.batches import CORES, Emulated
from tests.ops import test_conv, test_kv_cache, test_matmul
from tests.ops.blocks import test_products as blocks
from tests.support import assert_close


def cases(*tests, seeds):
    """Each seed of a test is on another core."""
    pairs = itertools.product(tests, range(seeds))
    return pytest.mark.parametrize(
        ("test", "seed"), [pytest.param(test, seed, id=f"{test.__name__[5:]}-{seed}") for test, seed in pairs]
    )


@pytest.fixture
def emulated(seed, tmp_path, monkeypatch):
    def emulated(graph, *_, **__):
        return Emulated(graph, CORES[seed % len(CORES)], tmp_path)

    for module in support, blocks:
        monkeypatch.setattr(module, "native", emulated)
    return emulated


@pytest.mark.sampled(0.05)
@cases(
    test_conv.test_convolution,
    test_conv.test_depthwise,
    test_conv.test_winograd_shapes,
    test_conv.test_planar_input,
    test_matmul.test_products,
    test_matmul.test_a_computed_right_operand_that_is_transposed,
    blocks.test_any_shape_and_strides,
    seeds=4,
)
def test_floats(test, rng, seed, emulated):
    test(rng, seed)


@pytest.mark.sampled(0.05)
@cases(integers.test_convolution, integers.test_depthwise_convolution, integers.test_matrix_product, seeds=12)
def test_integers(test, rng, emulated):
    test(rng, functools.partial(integers.run_with, emulated))


@pytest.mark.sampled(0.05)
@pytest.mark.parametrize("name", ["q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k"])
@pytest.mark.parametrize("seed", [0], ids=CORES[:1])
def test_the_largest_block_sums_fit_without_dot_products(name, emulated):
    blocks.test_the_largest_sums_do_not_overflow(name)


@pytest.mark.sampled(0.05)
@cases(test_conv.test_convolution, test_matmul.test_products, test_matmul.test_large_weights, seeds=3)
def test_float16_arithmetic(test, rng, seed, tmp_path, monkeypatch):
    """A sum of 2,048 terms, rounded to 11 bits after each, is off by about a hundredth."""
    monkeypatch.setattr(support, "native", lambda graph, _: Emulated(graph, "cortex-a76+fp16", tmp_path))
    monkeypatch.setattr(support, "assert_close", lambda actual, wanted, _: assert_close(actual, wanted, 3e-2))
    test(rng, seed)


@pytest.mark.sampled(0.05)
@pytest.mark.parametrize("template", test_kv_cache.TEMPLATES, ids=lambda it: f"{it.op.kind}-{it.dtype}")
@pytest.mark.parametrize("tokens", [1, 35])
def test_the_kv_cache(template, tokens, emulated):
    case = Case(template, {"n": 300, "m": tokens})
    node = case.node()
    graph = Graph(numbered(node.inputs), numbered(node.outputs))
    expected = opsmith.compile(graph, backends=["ref"])(*case.arrays)
    np.testing.assert_allclose(emulated(graph)(*case.arrays), expected, atol=2e-5)
