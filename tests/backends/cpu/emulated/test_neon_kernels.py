"""The tuned AArch64 paths under QEMU, at the edges of their tiles, against NumPy and the `gguf` package."""

import re

import numpy as np
import pytest

import opsmith
from opsmith.codegen import llvm
from opsmith.ir.graph import constant
from opsmith.lang import targets
from opsmith.ops.blocks.products import EncodedLinear, EncodedRows
from opsmith.ops.conv import Conv
from opsmith.ops.integer_products import IntegerConv, IntegerMatMul
from opsmith.ops.requantize import Requantize, factors
from tests.backends.cpu.emulated.batches import Batch
from tests.backends.cpu.test_integer_kernels import convolved, values
from tests.ops.blocks.test_products import assert_product, decoded, on_levels, weight_of
from tests.support import assert_close, graph_of, normal

ROWS = {(0, 0): "rows"}
BY_LANE = r"\s+v\d+\.4s, v\d+\.\w+, v\d+\.\w+\[\d\]"
BYTE_PRODUCTS = {
    "cortex-a53": "smlal" + BY_LANE,
    "cortex-a76": "sdot" + BY_LANE,
    "cortex-a710": "smmla",
}
# Of multiplying blocks: with sums of 16 bits and of 32, by `sdot`, and by `smmla`.
EVERY_WAY = [("cortex-a53", "q4_0"), ("cortex-a53", "q8_0"), ("cortex-a76", "q4_k"), ("cortex-a710", "q4_0")]


@pytest.mark.parametrize("target", ["cortex-a53", "neon"])
def test_float_products_multiply_by_lane(target, rng, tmp_path):
    """The depth leaves a whole run and a part of one after the unrolled turns. The dot products change nothing here."""
    a, b, batch = normal(rng, 19, 31), normal(rng, 31, 27), Batch(target, tmp_path)
    expected = np.float32(np.float64(a) @ b)
    batch.add(graph_of(lambda a: a @ b, a), ([a], [expected]))
    assert_close(batch.run()[0][0], expected)
    assert re.search("fmla" + BY_LANE, batch.disassembly())


@pytest.mark.parametrize("target", BYTE_PRODUCTS)
def test_integer_products_are_exact(target, rng, tmp_path):
    batch, wanted = Batch(target, tmp_path), []

    def add(function, answer, *inputs, free=None):
        wanted.extend(map(answer, inputs))
        runs = (([x], [y]) for x, y in zip(inputs, wanted[-len(inputs) :], strict=True))
        batch.add(graph_of(function, inputs[0], free=free), *runs)

    def product(left, right, depth, columns, *rows):
        b, zeros = values(rng, right, depth, columns), (values(rng, left), values(rng, right, columns))
        add(
            lambda a: IntegerMatMul()(a, b, *zeros),
            lambda a: np.int32((a.astype(np.int64) - zeros[0]) @ (b.astype(np.int64) - zeros[1])),
            *(values(rng, left, count, depth) for count in rows),
            free=ROWS if len(rows) > 1 else None,
        )

    def layer(dtype, inputs, outputs, groups):
        op = IntegerConv(groups=groups, strides=(1, 1), dilations=(1, 1), pads=[(1, 1), (1, 1)])
        rest = values(rng, dtype, outputs, 3, 3, inputs // groups), values(rng, dtype), values(rng, dtype)
        rest += (rng.integers(-9999, 9999, outputs, np.int32),)
        requantize, scale = Requantize(zero_point=5), factors(rng.random(outputs) / 999, "twice")
        add(
            lambda x: requantize(op(x, *rest), *scale),
            lambda x: requantize.reference(convolved(op, x, *rest), *scale),
            values(rng, dtype, 1, 3, 7, inputs),
        )

    product("uint8", "int8", 77, 21, 1, 2, 7, 23, 150)
    product("int8", "uint8", 3100, 13, 19)  # in several passes
    layer("int8", 9, 13, 1)
    layer("uint8", 11, 11, 11)
    for (actual,), expected in zip(batch.run(), wanted, strict=True):
        np.testing.assert_array_equal(actual, expected)
    for instruction in BYTE_PRODUCTS[target], "sqdmulh":  # the second requantizes
        assert re.search(instruction, batch.disassembly())


@pytest.mark.parametrize(
    ("target", "name"),
    [
        pytest.param(target, name, marks=[] if (target, name) in EVERY_WAY else pytest.mark.sampled(0.01))
        for target in BYTE_PRODUCTS
        for name in ("f16", "q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k")
    ],
)
def test_block_products(target, name, rng, tmp_path):
    raw, x, indices = weight_of(name, rng, 37, 2304), on_levels(rng, 11, 2304), np.array([0, 36, 17])
    batch, weight, stored = Batch(target, tmp_path), decoded(name, raw), constant(raw)

    def both(x, indices):
        return EncodedLinear(encoding=name)(x, stored), EncodedRows(encoding=name)(indices, stored)

    runs = (([x[:count], indices], [x[:count, :37], weight[indices]]) for count in (11, 1))
    batch.add(graph_of(both, x, indices, free=ROWS), *runs)
    (whole, rows), (alone, _) = batch.run()
    assert_product(whole, x, weight)
    np.testing.assert_array_equal(alone, whole[:1])
    np.testing.assert_allclose(rows, weight[indices], rtol=0, atol=3e-7 * np.abs(weight).max())
    wanted = "fmla" + BY_LANE if name == "f16" else "smlal|sadalp" if target == "cortex-a53" else BYTE_PRODUCTS[target]
    assert re.search(wanted, batch.disassembly())


def test_float16_arithmetic_is_used_only_on_request(rng, tmp_path):
    x, weight, bias = normal(rng, 1, 5, 5, 14), normal(rng, 21, 3, 3, 14), normal(rng, 21)
    a, b = normal(rng, 7, 37), normal(rng, 37, 9)
    halves = np.zeros((7, 9), np.float16)
    for column, row in zip(np.float16(a).T, np.float16(b), strict=True):
        halves = np.float16(halves + np.outer(np.float64(column), row))
    graph = graph_of(lambda x, a: (Conv(pads=[(1, 1)] * 2)(x, weight, bias), a @ b), x, a)
    expected = opsmith.compile(graph, backends=["ref"])(x, a)
    for target, tolerance in ("cortex-a76", 1e-5), ("cortex-a76+fp16", 1e-2):
        batch = Batch(target, tmp_path)
        batch.add(graph, ([x, a], expected))
        (results,) = batch.run()
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, wanted, tolerance)
    np.testing.assert_array_equal(results[1], halves)


def test_a_core_without_float16_arithmetic_refuses_it():
    with pytest.raises(opsmith.Error, match="cortex-a53 has no float16 arithmetic; these targets have: cortex-a710"):
        targets.named("cortex-a53+fp16")


@pytest.mark.parametrize(("target", "runs_on_a53"), [("cortex-a53", True), ("neon", True), ("cortex-a76", False)])
def test_code_that_a_cortex_a53_may_run_avoids_its_erratum(target, runs_on_a53):
    text = """define i64 @f(ptr %p, i64 %a, i64 %b) {
      %c = load i64, ptr %p
      %product = mul i64 %a, %b
      %sum = add i64 %product, %c
      ret i64 %sum
    }"""
    assert ("nop" in llvm.assembly(text, targets.named(target))) == runs_on_a53
