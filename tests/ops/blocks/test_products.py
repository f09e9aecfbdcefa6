"""Expected values come from the `gguf` package's decoding, multiplied in float64."""

import gguf
import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm
from opsmith.ir.graph import constant
from opsmith.ir.types import TensorType
from opsmith.lang.targets import TARGETS
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded
from opsmith.ops.blocks.products import EncodedExperts, EncodedLinear, EncodedRows
from tests.codegen.listing import innermost_loops
from tests.support import TARGETS as RUNNABLE
from tests.support import graph_of, kernel_kinds, native, normal, pick

TUNED = ["f32", "f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q6_k"]
INTEGERS = [name for name, encoding in ENCODINGS.items() if encoding.fields]
ROWS = {(0, 0): "rows"}


def decoded(name, raw):
    with np.errstate(all="ignore"):
        return gguf.dequantize(raw, gguf.GGMLQuantizationType[name.upper()])


def weight_of(name, rng, *shape):
    """Random bytes, in blocks whose values are of about one size, so that none hides the faults of another."""
    encoding = ENCODINGS[name]
    if encoding.block == 1:
        return Encoded.of(normal(rng, *shape), encoding).raw
    pool = rng.integers(0, 256, (2048, encoding.nbytes), np.uint8)
    peaks = np.abs(decoded(name, pool)).max(1)
    pool = pool[np.argsort(np.abs(np.log(peaks + 1e-30)))[:64]]
    return pool[rng.integers(0, 64, np.prod(shape) // encoding.block)].reshape(encoding.raw_shape(shape))


def on_levels(rng, *shape):
    """Values that rounding leaves alone: each 32 are whole multiples of a step, and reach 127 of them."""
    integers = rng.integers(-127, 128, (*shape[:-1], -(-shape[-1] // 32), 32))
    np.put_along_axis(integers, rng.integers(0, 32, (*integers.shape[:-1], 1)), pick(rng, [-127, 127]), -1)
    values = integers * rng.uniform(0.005, 0.02, (*integers.shape[:-1], 1))
    return values.reshape(*shape[:-1], integers.shape[-2] * 32)[..., : shape[-1]].astype(np.float32)


def assert_product(actual, x, weight):
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    expected, size = (np.einsum("...k,...nk->...n", f(x), f(weight)) for f in (np.array, np.abs))
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= 1e-6 * size).all()


def check_encoding(name, target, rng):
    depth = 2304 + 256 * pick(rng, [0, 2]) if ENCODINGS[name].block > 1 else 709  # several passes, the last one short
    raw, x = weight_of(name, rng, 37, depth), on_levels(rng, 11, depth)
    weight, indices = decoded(name, raw), np.array([0, 36, -2, 17])

    def both(x, indices):
        stored = constant(raw)
        return EncodedLinear(encoding=name)(x, stored), EncodedRows(encoding=name)(indices, stored)

    graph = graph_of(both, x, indices, free=ROWS)
    for model in opsmith.compile(graph, backends=["ref"]), native(graph, target):
        whole, rows = model(x, indices)
        assert_product(whole, x, weight)
        np.testing.assert_allclose(rows, weight[indices], rtol=0, atol=3e-7 * np.abs(weight).max())
    for count in 0, 1, 2, 3:
        np.testing.assert_array_equal(model(x[:count], indices)[0], whole[:count])


@pytest.mark.parametrize("name", TUNED)
def test_the_tuned_encodings(name, rng):
    check_encoding(name, RUNNABLE[0], rng)


@pytest.mark.sampled(0.05)
@pytest.mark.parametrize(
    ("name", "target"),
    [(name, target) for name in ENCODINGS for target in (RUNNABLE if name in TUNED + INTEGERS else RUNNABLE[:1])],
)
def test_every_encoding_on_every_target(name, target, rng):
    check_encoding(name, target, rng)


@pytest.mark.parametrize("name", ["q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k"])
def test_the_largest_sums_do_not_overflow(name):
    encoding = ENCODINGS[name]
    raw = np.repeat(np.uint8([0x00, 0xFF, 0x7F, 0x80, 0x88]), encoding.nbytes).reshape(5, -1)
    start, count = {"q6_k": (192, 9), "q4_k": (0, 2), "q5_k": (0, 2)}.get(name, (0, 1))
    raw[:, start : start + 2 * count] = 0x3C
    x = np.float32([[1], [-1], [1]]).repeat(encoding.block, 1)
    model = native(graph_of(lambda x: EncodedLinear(encoding=name)(x, raw), x, free=ROWS))
    for rows in x[:2], x:
        assert_product(model(rows), rows, decoded(name, raw))


def test_the_left_operand_moves_to_the_nearest_level(rng):
    identity = np.hstack([np.full((32, 1), 1, np.float16).view(np.uint8), np.eye(32, dtype=np.uint8)])
    x = normal(rng, 7, 32) * np.float32([[1], [1e-20], [1e30], [0], [1e-38], [1], [1]])
    x[5, 3], x[6, 9] = np.nan, np.inf
    graph = graph_of(lambda x: EncodedLinear(encoding="q8_0")(x, identity), x)
    for model in native(graph), opsmith.compile(graph, backends=["ref"]):
        y, step = model(x), np.abs(x[:3]).max(1, keepdims=True) / 127
        assert 0.4 < np.abs((y[:3] - x[:3]) / step).max() < 0.5001
        assert not y[3:5].any()
        assert not np.isfinite(y[5:]).any()


@pytest.mark.seeds(2)
def test_threads_and_chunks_change_no_bit(rng, seed):
    name = ["q4_0", "f16", "q8_0", "q4_k"][seed % 4]
    raw, x = weight_of(name, rng, 100, 256), normal(rng, 301, 256)
    graph = graph_of(lambda x: EncodedLinear(encoding=name)(x, raw), x, free=ROWS)
    alone, together = (native(graph, threads=threads) for threads in (1, 3))
    cuts = np.sort(rng.integers(0, 301, 6))
    np.testing.assert_array_equal(np.concatenate([alone(part) for part in np.split(x, cuts)]), together(x))
    for model, count in (alone, 1), (together, 1), (together, 2):  # these deal the panels out in different ways
        np.testing.assert_array_equal(model(x[:count]), alone(x)[:count])


@pytest.mark.seeds(3)
def test_any_shape_and_strides(rng, seed):
    name = pick(rng, ["q4_0", "bf16"])
    depth = pick(rng, [0, 32, 96] if name == "q4_0" else [0, 1, 17, 48])
    raw = weight_of(name, rng, pick(rng, [0, 1, 16, 21, 50]), depth)
    x = on_levels(rng, *[(), (1,), (5,), (2, 3), (4, 1), (3, 2, 2)][seed % 6], depth)
    free = {(0, axis): f"n{axis}" for axis in range(x.ndim) if rng.random() < 0.5}
    graph = graph_of(lambda x: EncodedLinear(encoding=name)(x.T, raw).T, x.T, free=free)
    weight = decoded(name, raw) if raw.size else np.zeros((len(raw), depth))
    assert_product(native(graph, RUNNABLE[seed % len(RUNNABLE)])(x.T).T, x, weight)


def test_a_gated_layer_is_three_kernels(rng):
    gate, up, down = (weight_of("q4_0", rng, *shape) for shape in ((96, 64), (96, 64), (64, 96)))
    linear, bias, x = EncodedLinear(encoding="q4_0"), normal(rng, 96), on_levels(rng, 9, 64)

    def hidden(x):
        gates = linear(x, gate) + bias
        return gates * ops.sigmoid(gates) * linear(x, up)

    assert kernel_kinds(graph_of(lambda x: x + linear(hidden(x), down), x, free=ROWS)) == ["encoded_linear"] * 3
    gates, ups = x @ decoded("q4_0", gate).T.astype(float) + bias, x @ decoded("q4_0", up).T.astype(float)
    model, expected = native(graph_of(hidden, x, free=ROWS)), gates / (1 + np.exp(-gates)) * ups
    for count in 1, 9:
        np.testing.assert_allclose(model(x[:count]), expected[:count], rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.seeds(2)
def test_experts(rng, seed):
    name, own_rows = ["q4_0", "f16", "q6_k", "q8_0"][seed % 4], seed % 3 == 1
    raw = weight_of(name, rng, 5, 21, 256)
    types = TensorType("float32", ("n", *[2] * own_rows, 256)), TensorType("int64", ("n", 2))
    graph = graph_of(lambda x, chosen: EncodedExperts(encoding=name)(x, raw, chosen) * 2, *types)
    assert kernel_kinds(graph) == ["encoded_experts"]
    for model in native(graph, RUNNABLE[seed % len(RUNNABLE)]), opsmith.compile(graph, backends=["ref"]):
        for count in 0, 1, 7, 200:
            # One expert is never chosen, and one gets more rows than a task takes.
            x, chosen = on_levels(rng, count, *[2] * own_rows, 256), rng.choice([0, 1, 3, -1, -1, 4, 4], (count, 2))
            assert_product(model(x, chosen) / 2, x if own_rows else x[:, None], decoded(name, raw)[chosen])
        with pytest.raises(opsmith.Error, match="index is out of range"):
            model(x[:1], np.array([[0, 5]]))


def test_a_row_that_is_not_there(rng):
    raw = weight_of("q4_0", rng, 5, 32)  # its panel has room for more
    model = native(graph_of(lambda ids: EncodedRows(encoding="q4_0")(ids, raw), np.int32([0])))
    for index in 5, -6:
        with pytest.raises(opsmith.Error, match="out of range for axis 0, of size 5"):
            model(np.int32([index]))


@pytest.mark.parametrize("name", TUNED)
def test_a_tied_weight_is_stored_once_and_densely(name):
    stored = constant(np.zeros(ENCODINGS[name].raw_shape((64, 512)), np.uint8))
    graph = graph_of(
        lambda ids: EncodedLinear(encoding=name)(EncodedRows(encoding=name)(ids, stored), stored),
        TensorType("int64", ("n",)),
    )
    assert CpuBackend().lower(graph).plan.weight_bytes <= 1.03 * stored.data.nbytes


@pytest.mark.parametrize(
    ("op", "types", "complaint"),
    [
        (EncodedLinear(encoding="q9"), [(1, 32), (4, 18)], "unknown weight type 'q9'"),
        (EncodedLinear(encoding="q4_0"), [(1, 32), (4, 19)], "do not divide into q4_0's blocks of 18 bytes"),
        (EncodedLinear(encoding="q4_0"), [(1, 33), (4, 18)], "whose rows have 32 values"),
        (EncodedLinear(encoding="q4_0"), [(), (4, 18)], "whose rows have 32 values"),
        (EncodedLinear(encoding="q4_0"), [(1, 32), (18,)], "uint8 with 2 axes"),
        (EncodedExperts(encoding="q4_0"), [(3, 32), (2, 4, 18), (2, 2)], "a row for each of the chosen"),
        (EncodedExperts(encoding="q4_0"), [(32,), (2, 4, 18), (2, 2)], "a row for each of the chosen"),
    ],
)
def test_inputs_that_do_not_fit(op, types, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        op.output_types(list(map(TensorType, ("float32", "uint8", "int32"), types)))


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize(
    ("target", "name", "instruction"),
    [
        *(("avx2", name, r"^vpmaddubsw.*%ymm") for name in ("q4_0", "q5_0", "q4_k", "q6_k")),
        ("avx2", "q8_0", r"^vpmaddwd.*%ymm"),
        ("avx2", "f16", r"^vfmadd.*%ymm"),
        ("avxvnni", "q8_0", r"vpdpbusd.*%ymm"),
        ("avx512", "q4_0", r"^vpmaddubsw.*%zmm"),
        ("avx512vnni", "q4_k", r"^vpdpbusd.*%zmm"),
    ],
)
def test_both_inner_loops_keep_their_sums_in_registers(target, name, instruction):
    raw = np.zeros(ENCODINGS[name].raw_shape((64, 2048)), np.uint8)
    graph = graph_of(lambda x: EncodedLinear(encoding=name)(x, raw), TensorType("float32", ("n", 2048)))
    (text,) = CpuBackend(target, checked=False).lower(graph).modules.values()
    loops = [it for it in innermost_loops(llvm.assembly(text, TARGETS[target])) if len(it.matching(instruction)) >= 16]
    assert [loop.matching("-byte (Folded )?(Spill|Reload)") for loop in loops] == [[], []]
