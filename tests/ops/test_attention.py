import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.types import TensorType
from opsmith.ops.attention import Attention
from tests.support import assert_close, check, free_axes, graph_of, kernel_kinds, native, normal, pick

torch = pytest.importorskip("torch")


def split(x, heads):
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


@pytest.mark.parametrize("causal", [False, True])
def test_against_pytorch(rng, causal):
    q, k, v = normal(rng, 2, 6, 21, 8), normal(rng, 2, 2, 130, 8), normal(rng, 2, 2, 130, 5)
    mask = None if causal else normal(rng, 6, 1, 130)
    tensors = [None if x is None else torch.from_numpy(x) for x in (q, k, v, mask)]
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=causal, enable_gqa=True).numpy()
    inputs = [x for x in (q, k, v, mask) if x is not None]
    assert_close(Attention(causal=causal).reference(*inputs), expected)
    assert_close(Attention(causal=causal)(*inputs), expected)


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"causal": True, "offset": 2}, ["11100", "11110", "11111"]),
        ({"causal": True, "offset": -1}, ["00000", "10000", "11000"]),
        ({"causal": True, "offset": 2, "before": 1}, ["01100", "00110", "00011"]),
        ({"before": 0, "after": 2}, ["11100", "01110", "00111"]),
    ],
)
def test_which_keys_each_query_sees(options, seen):
    q, k = np.zeros((1, 3, 1), np.float32), np.zeros((1, 5, 1), np.float32)
    weights = ops.attention(q, k, np.eye(5, dtype=np.float32)[None], **options)[0]
    assert ["".join(str(int(weight > 0)) for weight in row) for row in weights] == seen


@pytest.mark.seeds(24)
def test_the_kernel(rng, seed):
    shared, group = pick(rng, [1, 2]), pick(rng, [1, 1, 3])
    queries, keys = pick(rng, [1, 1, 3, 16, 37, 64, 125]), pick(rng, [0, 1, 7, 97, 97, 200])
    size, value_size = pick(rng, [1, 15, 32, 80]), pick(rng, [3, 16, 70])
    op = Attention(
        scale=pick(rng, [None, -0.3]),
        causal=rng.random() < 0.4,
        offset=pick(rng, [0, -2, keys - queries]),
        before=pick(rng, [None, None, 0, 100]),
        after=pick(rng, [None, None, 5]),
        softcap=pick(rng, [0.0, 0.0, 1.5]),
        masked_rows=pick(rng, ["zeros", "nan"]),
    )
    q, k = normal(rng, 2, queries, shared * group * size), normal(rng, 2, keys, shared * size)
    v = normal(rng, 2, shared, value_size, keys)
    mask = normal(rng, *(pick(rng, [1, n]) for n in (2, shared * group, queries, keys)))
    mask[mask < -0.5] = -np.inf

    def attend(q, k, v, *mask):
        return op(split(q, shared * group), split(k, shared), v.swapaxes(2, 3), *mask)

    free = free_axes(rng, [0, 1], 0.5) | free_axes(rng, [1], 0.5, of=1) | free_axes(rng, [2], 0.2, of=2)
    check(attend, q, k, v, *[mask][: rng.integers(2)], seed=seed, free=free)


@pytest.mark.parametrize("queries", [1, 20])
def test_extreme_scores(rng, queries):
    q, k, v = normal(rng, 5, queries, 4), normal(rng, 5, 200, 4), normal(rng, 5, 200, 4)
    mask = np.zeros((5, 1, 200), np.float32)
    mask[0, :, :150], mask[1], mask[2, :, 3], mask[3, :, 120] = -np.inf, np.finfo(np.float32).min, np.nan, np.inf
    mask[4, :, 199] = 1e30
    check(Attention(), q, k, v, mask)


def test_decoding_agrees_with_the_whole_prompt_on_any_number_of_threads(rng):
    types = [TensorType("float32", shape) for shape in [(4, "new", 16), (2, "all", 16), (2, "all", 16)]]
    graph = graph_of(lambda q, k, v: ops.attention(q, k, v, causal=True, offset=k.shape[1] - q.shape[1]), *types)
    q, k, v = normal(rng, 4, 300, 16), normal(rng, 2, 300, 16), normal(rng, 2, 300, 16)
    model = native(graph, threads=1)
    whole = model(q, k, v)
    np.testing.assert_array_equal(native(graph, threads=3)(q, k, v), whole)
    for start, stop in (0, 1), (96, 97), (100, 133), (298, 300):
        assert_close(model(q[:, start:stop], k[:, :stop], v[:, :stop]), whole[:, start:stop])


def test_heads_are_split_and_merged_without_copies_in_linear_memory(rng):
    weight = normal(rng, 32, 32)

    def layer(x):
        heads = split(x @ weight, 4)
        return ops.attention(heads, heads, heads, causal=True).swapaxes(1, 2).reshape(*x.shape) @ weight

    graph = graph_of(layer, TensorType("float32", ("batch", "length", 32)))
    assert kernel_kinds(graph) == ["matmul", "fusedattention", "matmul"]
    plan = CpuBackend().lower(graph).plan
    short, long = (plan.arena_bytes({"batch": 1, "length": length}, 2) for length in (1000, 8000))
    assert long <= 8 * short


@pytest.mark.parametrize(
    ("shapes", "options", "complaint"),
    [
        ([(3, 4), (3, 4), (3, 4)], {}, "heads, positions, size"),
        ([(3, 2, 4), (2, 5, 4), (2, 5, 4)], {}, "multiple"),
        ([(2, 2, 4), (2, 5, 3), (2, 5, 4)], {}, "do not fit"),
        ([(2, 2, 4), (2, 5, 4), (2, 6, 4)], {}, "do not fit"),
        ([(2, 2, 4), (2, 5, 4), (2, 5, 4), (2, 4)], {}, "does not broadcast"),
        ([(2, 2, 4), (2, 5, 4), (2, 5, 4)], {"before": -1}, "not negative"),
    ],
)
def test_refusals(shapes, options, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        ops.attention(*(np.zeros(shape, np.float32) for shape in shapes), **options)
