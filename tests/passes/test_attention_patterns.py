"""Attention is one kernel in every usual spelling, and keeps the meaning of the graph as it was written."""

import numpy as np
import pytest

from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.types import TensorType
from tests.formats import models
from tests.support import check, graph_of, kernel_kinds, normal

BATCH, HEADS, SIZE, LOWEST = 2, 3, 8, float(np.finfo(np.float32).min)
FREE = {(n, 0): "batch" for n in range(4)} | {(0, 1): "queries"} | {(n, 1): "keys" for n in (1, 2, 3)}


def split(x):
    return x.reshape(*x.shape[:2], HEADS, SIZE).swapaxes(1, 2)


def layer(spelling):
    def network(q, k, v, kept):
        return spelling(split(q), split(k), split(v), kept[:, None, None]).swapaxes(1, 2).reshape(*q.shape)

    return network


def inputs(rng, queries, keys=23):
    """The second sequence is all padding."""
    kept = rng.random((BATCH, keys)) < [[0.7], [0]]
    return *(normal(rng, BATCH, length, HEADS * SIZE) for length in (queries, keys, keys)), kept


def product(q, k):
    return q @ k.swapaxes(-1, -2)


def merged(x):
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def causal(q, k):
    return ops.arange(length=k.shape[2]) <= ops.arange(length=q.shape[2])[:, None]


def guarded(weights):
    return ops.where(~ops.equal(weights, weights), 0.0, weights)


def bert(q, k, v, kept):
    return ops.softmax(product(q, k) / 8**0.5 + (1 - kept.astype("float32")) * LOWEST) @ v


def pytorch(q, k, v, kept):
    turned = merged(k).swapaxes(1, 2).reshape(*k.shape[:2], SIZE, k.shape[2])
    return guarded(ops.softmax((q * 0.6) @ (turned * 0.6) + ops.where(kept & causal(q, k), 0.0, -np.inf))) @ v


def masked_fill(q, k, v, kept):
    return ops.softmax(ops.where(kept, product(0.3 * q, k), -1e4)) @ v


def unguarded(q, k, v, kept):
    return ops.softmax(ops.where(kept, product(q, k), -np.inf)) @ v


def gpt2(q, k, v, kept):
    return ops.softmax(ops.where(causal(q, k), product(q, k) * 0.3, LOWEST) + ops.where(kept, 0.0, LOWEST)) @ v


def bart(q, k, v, kept):
    shape = (*q.shape[:3], k.shape[2])
    hidden = 1 - ops.expand(kept, (shape[0], 1, *shape[2:])).astype("float32")
    scores = product(merged(q), merged(k)).reshape(shape) + ops.where(hidden.astype("bool"), LOWEST, hidden)
    return (ops.softmax(merged(scores)) @ merged(v)).reshape(q.shape)


def soft_cap(q, k, v, kept):
    return ops.softmax(ops.tanh(product(q, k) / 3) * 3 + ops.where(kept, 0.0, -30.0)) @ v


def operator(q, k, v, kept):
    return ops.attention(q, k, v, ops.where(kept & causal(q, k), 0.0, -np.inf))


SPELLINGS = [bert, pytorch, masked_fill, unguarded, gpt2, bart, soft_cap, operator]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("queries", "free"), [(1, None), (19, FREE)])
def test_a_spelling_is_one_kernel_with_no_copies(rng, spelling, queries, free):
    kinds = kernel_kinds(check(layer(spelling), *inputs(rng, queries), free=free))
    assert kinds[-1] == "fusedattention"
    assert not {"matmul", "softmax", "copy"} & set(kinds)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_memory_is_linear_in_the_sequence(rng, spelling):
    plan = CpuBackend().lower(graph_of(layer(spelling), *inputs(rng, 1), free=FREE)).plan
    short, long = (plan.arena_bytes({"batch": 1, "queries": n, "keys": n}, 1) for n in (1000, 8000))
    assert long <= 8 * short


def test_the_guard_also_hides_nan_from_the_inputs(rng):
    q, *others = inputs(rng, 9)
    q[0, 2, 0] = np.nan
    check(layer(pytorch), q, *others)
    check(layer(bert), q, *others)


def test_repeated_heads_are_read_once(rng):
    def repeated(x):
        return ops.expand(x[:, :, None], (1, 1, 3, 1, 1)).reshape(2, 6, x.shape[2], 8)

    def network(q, k, v):
        return (ops.softmax(product(q, repeated(k))) @ repeated(v)).swapaxes(1, 2)

    graph = check(network, normal(rng, 2, 6, 5, 8), *normal(rng, 2, 2, 2, 11, 8), free={(1, 2): "n", (2, 2): "n"})
    assert kernel_kinds(graph) == ["fusedattention"]


def test_heads_that_are_tiled_are_not_taken_for_neighbours(rng):
    def tiled(x):
        return ops.expand(x[:, None], (1, 3, 1, 1, 1)).reshape(2, 6, 11, 8)

    q, (k, v) = normal(rng, 2, 6, 5, 8), normal(rng, 2, 2, 2, 11, 8)
    check(lambda q, k, v: ops.softmax(product(q, tiled(k))) @ tiled(v), q, k, v)


@pytest.mark.parametrize(
    "shapes",
    [
        [(7, 4), (4, 9), (9, 5), (7, 9)],
        [(3, 7, 4), (4, 9), (1, 9, 5), (7, 1)],
        [(7, 4), (2, 3, 4, 9), (3, 9, 5), (2, 1, 7, 9)],
        [(2, 3, 0, 4), (2, 3, 4, 9), (2, 3, 9, 5), ()],
        [(2, 3, 7, 4), (2, 3, 4, 0), (2, 3, 0, 5), ()],
    ],
)
def test_operands_that_broadcast_or_are_empty(rng, shapes):
    graph = check(lambda q, k, v, bias: ops.softmax(bias - q @ k) @ v, *(normal(rng, *shape) for shape in shapes))
    assert "softmax" not in kernel_kinds(graph)


def test_a_second_product_is_a_bias(rng):
    graph = check(lambda q, k, v: ops.softmax(q @ k + v @ q) @ v, *normal(rng, 3, 2, 9, 9))
    assert kernel_kinds(graph) == ["matmul", "fusedattention"]


@pytest.mark.parametrize(
    "near_match",
    [
        lambda q, k, v: ops.softmax(q @ k, axis=-2) @ v,
        lambda q, k, v: v @ ops.softmax(q @ k),
        lambda q, k, v: ops.log_softmax(q @ k) @ v,
        lambda q, k, v: ops.softmax((q @ k).swapaxes(1, 2)) @ v,
        lambda q, k, v: ops.softmax((q @ k).reshape(2, 3, 12)) @ v.reshape(2, 12, 3),
        lambda q, k, v: ops.softmax(q[:, :1] @ k + q) @ v,
        lambda q, k, v: ops.softmax(q[0] @ k[0]) @ v,
        lambda q, k, v: (ops.softmax(q @ k) * q) @ v,
        lambda q, k, v: ops.where(~ops.equal(q, q), 0.0, ops.softmax(q @ k)) @ v,
        lambda q, k, v: (lambda w: ops.where(~ops.equal(w, w), 1.0, w) @ v)(ops.softmax(q @ k)),
        lambda q, k, v: ops.softmax(q @ k).astype("int32").astype("float32") @ v,
        lambda q, k, v: (lambda weights: (weights @ v, weights))(ops.softmax(q @ k)),
        lambda q, k, v: (lambda scores: (ops.softmax(scores) @ v, scores + 1))(q @ k),
    ],
)
def test_near_matches(rng, near_match):
    assert "fusedattention" not in kernel_kinds(check(near_match, *normal(rng, 3, 2, 6, 6)))


def test_a_scale_that_is_not_one_number_stays_where_it_is(rng):
    factors = normal(rng, 6)
    check(lambda q, k, v: ops.softmax(2 / (ops.abs((q * factors) @ (k / 2)) + 1)) @ (v * 3), *normal(rng, 3, 2, 6, 6))


def test_deep_chains_need_no_deep_recursion():
    def network(q, mask):
        scores = q @ q
        for _ in range(1500):
            scores, mask = scores + 1, mask * mask
        return ops.softmax(scores) @ q, ops.softmax(q @ q + mask) @ q

    graph = CpuBackend().optimize(graph_of(network, *[TensorType("float32", (4, 4))] * 2))
    assert [node.op.kind for node in graph.nodes].count("FusedAttention") == 1


@pytest.mark.parametrize("stretching", [None, (0, 0), (1, 0), (2, 0), (3, 0), (0, 2), (3, 2), (4, 3)])
def test_a_file_whose_sizes_all_have_their_own_names_may_broadcast_any_of_them(rng, stretching):
    shapes = [[2, 3, 19, 8], [2, 3, 8, 7], [2, 3, 7, 8], [2, 1, 19, 7], [2, 1, 1, 7]]
    names = [["a", 3, "b", 8], ["c", 3, 8, "d"], ["e", 3, "f", 8], ["g", 1, "h", "i"], ["j", 1, 1, "k"]]
    if stretching:
        shapes[stretching[0]][stretching[1]] = 1
    model = models.Builder()
    q, k, v, bias, padding = (model.input(normal(rng, *shape), own) for shape, own in zip(shapes, names, strict=True))
    scores = model.Add(model.Add(model.Mul(model.MatMul(q, k), np.float32(0.3)), bias), padding)
    model.MatMul(model.Softmax(scores), v)
    assert kernel_kinds(models.check(model)) == ["fusedattention"]


@pytest.mark.parametrize(("corner", "steps"), [(0, 0), (-3, 1)])
@pytest.mark.parametrize("attend", [ops.attention, lambda q, k, v, mask: ops.softmax(product(q, k) + mask) @ v])
def test_only_a_mask_of_zeros_is_dropped(rng, attend, corner, steps):
    mask = np.zeros((11, 11), np.float32)
    mask[10, 9] = corner
    graph = check(lambda *x: attend(*x, mask), *(normal(rng, 1, HEADS, 11, SIZE) for _ in range(3)))
    (fused,) = (node.op for node in CpuBackend().optimize(graph).nodes if node.op.kind == "FusedAttention")
    assert len(fused.steps) == steps
