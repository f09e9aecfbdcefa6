import itertools

import numpy as np
import pytest

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir import dims
from opsmith.ops.activations import Relu, Tanh
from opsmith.ops.concat import Concat
from opsmith.ops.matmul import MatMul
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Reshape, Slice, Transpose
from opsmith.passes.memory import Block, locate, plan_arena
from opsmith.tools.summary import summarize
from tests.formats.models import Builder, load
from tests.support import check, kernel_kinds, normal, pick


def arena_bytes(graph):
    return CpuBackend().lower(graph).plan.arena_bytes({}, threads=1)


@pytest.mark.seeds(20)
def test_blocks_that_are_alive_together_never_overlap_at_any_size(rng):
    n, blocks = dims.symbol("n"), []
    for first in rng.integers(0, 30, 40).tolist():
        size = int(rng.integers(0, 5000)) * pick(rng, [1, n, n * n])
        blocks.append(Block(size, first, first + int(rng.integers(0, 8))))
    slots = plan_arena(dict(enumerate(blocks)))
    for value in (0, 1, 7, 100_000):
        sizes = [dims.evaluate(block.nbytes, {"n": value}) for block in blocks]
        offsets, total = locate(slots, lambda size, value=value: dims.evaluate(size, {"n": value}))
        assert all(offsets[i] % 64 == 0 and offsets[i] + size <= total for i, size in enumerate(sizes))
        for i, j in itertools.combinations(range(len(blocks)), 2):
            if blocks[i].first <= blocks[j].last and blocks[j].first <= blocks[i].last:
                assert offsets[i] + sizes[i] <= offsets[j] or offsets[j] + sizes[j] <= offsets[i]


def test_a_chain_needs_two_tensors(rng):
    def chain(x):
        for _ in range(6):
            x = Softmax()(x)
        return x

    assert arena_bytes(check(chain, normal(rng, 16, 16))) == 2 * 1024


def test_a_residual_sum_overwrites_its_operand(rng):
    def network(x):
        y = Softmax()(x)
        for _ in range(3):
            y = Relu()(MatMul()(x, normal(rng, 16, 16)) + y)
        return Softmax()(y)

    assert arena_bytes(check(network, normal(rng, 16, 16))) == 1024


@pytest.mark.parametrize(
    "hazard",
    [
        lambda y, weight: MatMul()(y, weight) + y,
        lambda y, weight: y + Transpose(order=(1, 0))(y),
        lambda y, weight: y + Slice(axis=0, step=-1)(y),
        lambda y, weight: y * Slice(axis=0, stop=1)(y),
    ],
)
def test_nothing_is_overwritten_while_it_is_read_another_way(rng, hazard):
    weight = normal(rng, 100, 100)
    check(lambda x: Softmax()(hazard(Softmax()(x), weight)), normal(rng, 100, 100) * 5)


def test_views_and_concatenation_move_no_data(rng):
    def network(x):
        joined = Concat(axis=1)(Softmax()(x), Concat(axis=1)(Tanh()(x), Relu()(x)))
        even = Slice(axis=1, step=2)(joined)
        return Reshape(shape=(2, 3, -1))(MatMul()(even, normal(rng, 12, 5)))

    assert kernel_kinds(check(network, normal(rng, 6, 8))) == ["softmax", "tanh", "relu", "matmul"]


def test_the_tensors_alive_at_once_are_those_of_the_file():
    builder = Builder()
    first = builder.Exp(builder.input(np.ones((10, 10), np.float32)))
    wide = builder.Concat(first, first, first, axis=0)
    builder.Add(builder.ReduceMax(builder.Softsign(wide)), first)
    assert summarize(load(builder), [CpuBackend()], 1).live_bytes == 400 + 1200 + 1200


def test_a_size_that_is_negative_for_typical_inputs():
    n = dims.symbol("n")
    slots = plan_arena({0: Block(64 * n, 0, 1), 1: Block(6400 - 64 * n, 0, 1), 2: Block(640 - 64 * n, 1, 2)})
    assert locate(slots, dims.evaluator({"n": 3}))[1] == 64 * (3 + 97 + 7)
