"""Operators that move data, and the views that avoid moving it."""

import numpy as np
import pytest

import opsmith
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.pad import Pad
from opsmith.ops.resize import Resize
from opsmith.ops.views import Expand, Reshape, Slice, Transpose
from tests.support import check, free_axes, graph_of, integers, normal, pick


def random_view(rng, x):
    axis = rng.integers(x.rank)
    match rng.integers(5):
        case 0:
            return Transpose(order=rng.permutation(x.rank))(x)
        case 1:
            start, stop = (pick(rng, [None, None, 0, 1, -1, -3, 4, 2**63 - 1, -(2**63)]) for _ in range(2))
            return Slice(axis=axis, start=start, stop=stop, step=pick(rng, [1, 1, 2, 3, -1, -2]))(x)
        case 2 if x.rank > 1:
            axis = min(axis, x.rank - 2)
            return Reshape(shape=(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))(x)
        case 3:
            return Expand(shape=(2, *x.shape))(x) if x.rank < 4 else x + x
    return Concat(axis=axis)(x + x, x, x + x)


@pytest.mark.seeds(60)
def test_chains_of_views(rng, seed):
    x = (normal(rng, *integers(rng, 1, 12, 3)) * 20).astype(pick(rng, [np.float32, np.float32, np.int8, np.int64]))

    def chain(x):
        values = [x]
        for _ in range(rng.integers(1, 6)):
            values.append(random_view(rng, values[-1]))
        return [values[-1], pick(rng, values)]

    check(chain, x, seed=seed, free=free_axes(rng, range(3)), tolerance=0)


@pytest.mark.seeds(16)
def test_large_transposes(rng, seed):
    shape = [pick(rng, [3, 16, 37, 37]) for _ in range(3)]
    shape[rng.integers(3)] = pick(rng, [20, 1100])
    turn = Transpose(order=pick(rng, [(0, 2, 1), (2, 0, 1), (2, 1, 0)]))
    x = (normal(rng, *shape) * 20).astype(pick(rng, [np.float32, np.int8]))
    other = np.ascontiguousarray(turn.reference(x)[..., :1, :])
    check(
        lambda x, y: (turn(x), Concat(axis=0)(y - turn(x), turn(x))), x, other, seed=seed, free=free_axes(rng, range(3))
    )


def test_reshaping_an_empty_batch(rng):
    check(lambda x: Reshape(shape=(x.shape[0], -1))(x), normal(rng, 0, 2, 3), free={(0, 0): "batch"})


@pytest.mark.seeds(24)
def test_pad(rng, seed):
    x = normal(rng, *integers(rng, 1, 9, rng.integers(1, 5)))
    pads = [integers(rng, 0, pick(rng, [0, 2, 12]), 2) for _ in x.shape]
    op = Pad(pads=pads, mode=pick(rng, ["constant", "edge", "reflect", "wrap"]))
    check(op, x, np.array(1.5, np.float32), seed=seed, free=free_axes(rng, range(x.ndim)), tolerance=0)


@pytest.mark.seeds(16)
def test_gather(rng, seed):
    x = normal(rng, *integers(rng, 1, 20, rng.integers(1, 4)))
    axis = rng.integers(-x.ndim, x.ndim)
    indices = rng.integers(-x.shape[axis], x.shape[axis], integers(rng, 1, 19, rng.integers(3)))
    indices = np.asarray(indices, pick(rng, [np.int32, np.int64]))
    check(lambda x, i: Gather(axis=axis)(x, i) + 1, x, indices, seed=seed, free=free_axes(rng, range(x.ndim)))


@pytest.mark.parametrize("backend", ["cpu", "ref"])
@pytest.mark.parametrize("wrong", [4, -5, 2**40])
def test_an_index_out_of_range_is_an_error_and_the_model_stays_usable(rng, backend, wrong):
    x, indices = normal(rng, 4, 3000), np.zeros(50, np.int64)
    model = opsmith.compile(graph_of(Gather(), x, indices), backends=[backend], threads=2)
    with pytest.raises(opsmith.Error, match=r"Gather: an index is out of range.*size 4"):
        model(x, np.where(np.arange(50) == 41, wrong, 0))
    np.testing.assert_array_equal(model(x, indices), x[indices])


@pytest.mark.seeds(32)
def test_resize(rng, seed):
    x = normal(rng, 2, *integers(rng, 1, 9, 2), pick(rng, [1, 3, 17]))
    axes = pick(rng, [(1, 2), (1, 2), (2, 3), (1, 2, 3), (1,)])
    factors = [pick(rng, [(2, 1), (3, 1), (3, 2), (2, 3)]) if axis in axes else (1, 1) for axis in range(4)]
    attributes = {
        "mode": pick(rng, ["nearest", "linear", "cubic"]),
        "coordinates": pick(
            rng, ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
        ),
        "rounding": pick(rng, ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "exclude_outside": rng.random() < 0.3,
        "scales": [up / down for up, down in factors] if rng.random() < 0.5 else (),
    }

    def resize(x):
        return Resize(
            shape=[size * up // down for size, (up, down) in zip(x.shape, factors, strict=True)], **attributes
        )(x)

    check(resize, x, seed=seed, free=free_axes(rng, range(3)))
