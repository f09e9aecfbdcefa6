"""Kinds of fault that engines keep having, and that give a plausible wrong answer. Each test crosses several parts."""

import numpy as np
import pytest
from onnx import helper

from opsmith.backends.cpu.backend import CpuBackend
from tests.formats.models import BOTH, Builder, check, compiled, floats, ints, load, normal, positive, single

LARGEST = 2**63 - 1


def test_a_sum_of_nothing_is_zero():
    builder = Builder()
    x, y = builder.input(normal(3, 0), (3, "n")), builder.input(normal(0, 5), ("n", 5))
    outputs = builder.ReduceSum(x, ints(1)), builder.MatMul(x, y), builder.ReduceProd(x, keepdims=0)
    check(builder, *outputs, expected=[np.zeros((3, 1), np.float32), np.zeros((3, 5), np.float32), np.float32(1)])


def test_a_scalar_is_not_a_vector_of_one():
    builder = Builder()
    x, index = builder.input(normal(4)), builder.input(np.array(-1))
    picked = builder.Gather(x, index)
    vector = builder.Gather(x, builder.Unsqueeze(index, ints(0)))
    check(builder, builder.Exp(picked), builder.Add(picked, vector), builder.Shape(picked), builder.Squeeze(vector))


def test_slice_bounds_that_arrive_at_run_time_clamp_without_overflow():
    builder, x = Builder(), normal(2, 7)
    start, end, step = (builder.input(ints(1)) for _ in range(3))
    builder.Slice(builder.input(x), start, end, ints(-1), step)
    bounds = [(LARGEST, -LARGEST - 1, -1), (-2, 1, -2), (-LARGEST - 1, LARGEST, 3), (5, -LARGEST, -LARGEST), (2, 5, -1)]
    check(builder, feeds=[[*map(ints, each), x] for each in bounds])


def test_no_detections_flow_through_the_rest_of_the_graph():
    corners = positive(1, 6, 2)
    boxes, builder = np.concatenate([corners, corners + 1], -1), Builder()
    given, scores = builder.input(boxes), builder.input(-positive(1, 1, 6))
    found = builder.NonMaxSuppression(given, scores, ints(4), floats(0.5), floats(0))
    kept = builder.Gather(builder.Squeeze(given, ints(0)), builder.Gather(found, np.int64(2), axis=1))
    classes = builder.Softmax(builder.Gemm(kept, normal(4, 3), normal(3)))
    rest = builder.Concat(classes, normal(1, 3), axis=0), builder.ReduceSum(classes, ints(0)), builder.Shape(kept)
    check(builder, classes, *rest, feeds=[[boxes, positive(1, 1, 6)], [boxes, -positive(1, 1, 6)]])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_padding_is_never_the_maximum(dtype):
    x = np.array([[[[-5, -7], [-3, -9]]]], dtype)
    expected = np.array([[[[-5, -5, -7], [-3, -3, -7], [-3, -3, -9]]]], dtype)
    check(single("MaxPool", x, kernel_shape=[2, 2], pads=[1, 1, 1, 1]), expected=[expected])


def test_explicit_zeros_can_be_the_maximum():
    builder = single("Pad", -positive(1, 2, 3, 3), ints(0, 0, 1, 0, 0, 0, 0, 1))
    builder.MaxPool(builder.nodes[-1].output[0], kernel_shape=[2, 2])
    check(builder)


def test_quantised_padding_is_the_zero_point():
    x, weight = np.full((1, 1, 2, 2), 101, np.uint8), np.ones((1, 1, 3, 3), np.uint8)
    check(single("ConvInteger", x, weight, np.uint8(100), pads=[1] * 4), expected=[np.full((1, 1, 2, 2), 4, np.int32)])


@pytest.mark.parametrize(
    ("kind", "x", "shape", "axis", "options"),
    [
        ("Gemm", normal(2, 4), (4, 4), 0, {"transB": 1}),
        ("MatMul", normal(2, 4), (4, 4), 0, {}),
        ("Conv", normal(1, 4, 5, 6), (4, 4, 4, 4), 0, {}),
        ("ConvTranspose", normal(1, 4, 5, 6), (4, 4, 4, 4), 1, {}),
    ],
)
def test_scales_follow_their_axis_through_a_weights_transposition(kind, x, shape, axis, options):
    """All the sizes are equal, so that a wrong axis would not be caught by its length."""
    builder, steps = Builder(), (20 * normal(*shape)).astype(np.int8)
    weight = builder.DequantizeLinear(steps, floats(1, 2, 4, 8) / 1024, np.arange(4, dtype=np.int8), axis=axis)
    builder.node(kind, builder.input(x), weight, **options)
    check(builder)


@pytest.mark.parametrize("x", [floats(0, 0, 0), floats(0, 3, 7), floats(-2, 0, -5), floats(-1, 0, 3)])
def test_any_range_gets_a_positive_scale_and_keeps_zero(x):
    for backend in BOTH:
        steps, scale, zero_point = compiled(load(single("DynamicQuantizeLinear", x, outputs=3)), backend)(x)
        assert scale > 0
        assert (steps[x == 0] == zero_point).all()


def test_quantising_and_back_rounds_and_clips():
    builder, grid = Builder(), (np.float32(0.5), np.int8(1))
    builder.DequantizeLinear(builder.QuantizeLinear(builder.input(floats(0.25, 0.75, 0.3, 99, -99)), *grid), *grid)
    check(builder, expected=[floats(0, 1, 0.5, 63, -64.5)])


def test_integers_never_pass_through_floats():
    big, builder = 2**60, Builder()
    x = builder.input(ints(big, big + 1, -big - 3))
    results = {
        builder.Div(x, ints(2)): ints(big // 2, big // 2, -big // 2 - 1),
        builder.Mod(x, ints(4)): ints(0, 1, 1),
        builder.Mod(x, ints(4), fmod=1): ints(0, 1, -3),
        builder.ReduceSum(x): ints(big - 2),
        builder.MatMul(x, ints([1], [1], [1])): ints(big - 2),
        builder.CumSum(x, np.int64(0)): ints(big, 2 * big + 1, big - 2),
        builder.ArgMax(x): ints(1),
        builder.TopK(x, ints(1), outputs=2)[0]: ints(big + 1),
        builder.Clip(x, np.int64(-big - 1), np.int64(big)): ints(big, big, -big - 1),
    }
    check(builder, *results, expected=list(results.values()))


def test_half_precision_sums_accumulate_in_float32():
    """A float16 sum of ones stops growing at 2048."""
    ones, builder = np.ones((1, 5000), np.float16), Builder()
    x = builder.input(ones)
    outputs = builder.ReduceSum(x), builder.MatMul(x, ones.T), builder.ReduceMean(builder.Mul(x, np.float16(100)))
    check(builder, *outputs, expected=[np.full((1, 1), total, np.float16) for total in (5000, 5000, 100)])


def test_infinity_and_nan_are_used_on_purpose():
    builder = Builder()
    masked = builder.Where(builder.input(np.array([[1, 0, 1], [0, 0, 0]], bool)), normal(2, 3), floats(-np.inf))
    weights = builder.Softmax(masked)
    outputs = builder.Where(builder.IsNaN(weights), floats(0), weights), builder.Mul(masked, floats(0))
    check(builder, *outputs, builder.Sub(masked, masked), builder.Sigmoid(masked), builder.IsInf(masked))


def test_axes_pads_and_constants_move_with_the_layout():
    builder = Builder()
    y = builder.Conv(builder.input(normal(2, 3, 5, 4)), normal(4, 3, 2, 1) / 3)  # 4 x 4 x 4, so that any axis fits
    y = builder.Add(builder.Mul(y, normal(4)), normal(4, 1))
    y = builder.Softmax(builder.PRelu(y, normal(4, 1, 1)), axis=2)
    y = builder.Pad(y, ints(0, 1, 0, 2, 0, 0, 1, 0), floats(0.5))
    y = builder.AveragePool(builder.Concat(y, builder.ReduceMax(y, ints(1)), axis=1), kernel_shape=[2, 1])
    builder.Gemm(builder.Flatten(y), normal(6 * 4 * 6, 3) / 9)
    check(builder)


def test_folding_into_a_shared_weight_leaves_it_to_its_other_readers():
    builder = Builder()
    x, weight = builder.input(normal(1, 3, 5, 5)), builder.constant(normal(3, 3, 1, 1))
    normalised = builder.BatchNormalization(builder.Conv(x, weight), *(positive(3, seed=seed) for seed in range(4)))
    check(builder, normalised, builder.Mul(builder.Conv(x, weight), floats(3)), builder.Conv(x, weight), weight)


def test_a_run_leaves_nothing_for_the_next():
    """A larger run fills the arena and the scratch with NaN first."""
    builder, x = Builder(23), normal(1, 16, 7, 5)
    y = builder.Conv(builder.input(x, ("n", 16, "h", "w")), normal(16, 16, 3, 3) / 12, pads=[1] * 4)
    y = builder.ConvTranspose(builder.Pad(y, ints(0, 0, 1, 0, 0, 0, 0, 2)), normal(16, 4, 2, 2) / 8, strides=[3, 3])
    y = builder.AveragePool(y, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    builder.Attention(y, y, y, is_causal=1)
    graph = check(builder)
    model = compiled(graph, "cpu")
    expected = model(x)
    assert np.isnan(model(np.full((2, 16, 19, 23), np.nan, np.float32))).any()
    np.testing.assert_array_equal(model(x), expected)


def test_offsets_pass_32_bits():
    """The table has over 2**32 bytes, of which only two rows are ever touched."""
    table = np.zeros((2**20 + 2, 1024), np.float32)
    table[-1], table[1] = 1, 2  # a wrapped offset would find the second
    builder = Builder()
    x = builder.input(table[:1], ("rows", 1024))
    builder.Add(builder.Gather(x, builder.input(ints(0))), builder.Slice(x, ints(-1), ints(LARGEST)))
    assert (compiled(load(builder), "cpu")(table, ints(len(table) - 1)) == 2).all()


def test_the_reported_arena_has_room_for_scratch_and_for_large_tensors():
    builder = Builder()
    x = builder.input(normal(1, 64), ("rows", 64))
    builder.MatMul(builder.MatMul(x, normal(64, 64)), normal(64, 1))
    assert CpuBackend().lower(load(builder)).plan.arena_bytes({"rows": 2**25}, 1) >= 2**33
    winograd = load(single("Conv", normal(1, 64, 56, 56), normal(64, 64, 3, 3), pads=[1] * 4))
    plan = CpuBackend().lower(winograd).plan
    assert plan.arena_bytes({}, 8) > plan.arena_bytes({}, 1) > 0
    assert plan.arena_bytes({}, 1) % 64 == 0


@pytest.mark.parametrize("name", ["", "same"])
def test_nodes_may_share_a_name_or_have_none(name):
    builder = Builder()
    x = builder.input(normal(5))
    builder.Sub(builder.Exp(x), builder.Exp(builder.Neg(x)))
    for node in builder.nodes:
        node.name = name
    check(builder, expected=[2 * np.sinh(normal(5))])


def test_a_value_that_only_a_body_reads_stays_alive():
    """Nothing at the top level reads `outer` after it is made, so its memory would look free for those that follow."""
    builder = Builder()
    x, condition = builder.input(normal(8, 8)), builder.input(np.array(True))
    outer = builder.Softmax(x)
    later = builder.Softmax(builder.MatMul(builder.Softmax(builder.Neg(x)), normal(8, 8)))

    def branch(kind):
        result = helper.make_empty_tensor_value_info(kind)
        return helper.make_graph([helper.make_node(kind, [outer, later], [kind])], kind, [], [result])

    builder.If(condition, then_branch=branch("Sub"), else_branch=branch("MatMul"))
    check(builder, feeds=[[normal(8, 8), np.array(False)]])


@pytest.mark.parametrize("backend", BOTH)
def test_a_prompt_gives_the_same_whole_or_in_chunks_whatever_the_cache_held(backend):
    tokens, builder = normal(1, 7, 64), Builder()
    stale = np.full((1, 1, 10, 16), np.nan, np.float32)
    inputs = builder.input(tokens, (1, "n", 64)), None, None, builder.input(stale), builder.input(stale)
    lengths = builder.input(np.zeros(1, np.int32)), builder.input(np.zeros((), np.int32))
    options = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "domain": "com.microsoft"}
    builder.GroupQueryAttention(*inputs, *lengths, np.cos(normal(10, 8)), np.sin(normal(10, 8)), outputs=3, **options)
    model = compiled(load(builder), backend)

    def in_chunks(*ends):
        cache, parts = (stale, stale), []
        for start, end in zip((0, *ends), ends, strict=False):
            part, *cache = model(tokens[:, start:end], *cache, np.array([end - 1], np.int32), np.array(end, np.int32))
            parts.append(part)
        return np.concatenate(parts, 1)

    for ends in (3, 6, 7), range(1, 8):
        np.testing.assert_allclose(in_chunks(*ends), in_chunks(7), atol=1e-5, equal_nan=False)
