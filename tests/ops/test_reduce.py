import numpy as np
import pytest

from opsmith.ops.normalization import BatchNorm, Standardize
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum
from opsmith.ops.softmax import LogSoftmax, Softmax
from opsmith.ops.views import Transpose
from tests.support import check, free_axes, normal, pick


def sample(rng, smallest=1, rank=None):
    shape = [pick(rng, [smallest, 1, 2, 3, 7, 18]) for _ in range(rng.integers(1, 5) if rank is None else rank)]
    if shape and rng.random() < 0.3:
        shape[rng.integers(len(shape))] = 301
    return normal(rng, *shape)


def shuffled(rng, op):
    return lambda x: op(Transpose(order=rng.permutation(x.rank))(x) if rng.random() < 0.4 else x)


@pytest.mark.seeds(60)
def test_reductions(rng, seed):
    cls, x = pick(rng, [Sum, Mean, Prod, Max, Min]), sample(rng, smallest=0, rank=rng.integers(0, 5))
    axes = None if rng.random() < 0.2 else [axis - x.ndim for axis in range(x.ndim) if rng.random() < 0.5]
    x = np.asarray(pick(rng, [1 + x / 100, 1 + x / 100, (x * 9).astype(np.int32)]))
    if cls in (Max, Min) and rng.random() < 0.2:
        x = np.asarray(x > 1)
    op = cls(axes=axes, keepdims=rng.random() < 0.5)
    check(shuffled(rng, op), x, seed=seed, free=free_axes(rng, range(x.ndim)))


@pytest.mark.seeds(24)
def test_positions_of_extremes(rng, seed):
    x = np.round(sample(rng) * 2)
    x[rng.random(x.shape) < 0.01] = np.nan
    cls = pick(rng, [ArgMax, ArgMin])
    op = cls(axis=rng.integers(-x.ndim, x.ndim), keepdims=rng.random() < 0.5, select_last_index=rng.random() < 0.5)
    check(shuffled(rng, op), x, seed=seed, free=free_axes(rng, range(x.ndim)))


@pytest.mark.seeds(32)
def test_softmax_on_any_axis(rng, seed):
    x = sample(rng, smallest=0) * pick(rng, [1, 100]) + pick(rng, [0, 1000])
    x[rng.random(x.shape) < 0.05] = -np.inf
    op = pick(rng, [Softmax, LogSoftmax])(axis=rng.integers(-x.ndim, x.ndim))
    check(shuffled(rng, op), x, seed=seed, free=free_axes(rng, range(x.ndim)))


@pytest.mark.seeds(8)
def test_normalization(rng, seed):
    x, axis = normal(rng, 3, 5, 19, 6) + 4, rng.integers(-4, 4)
    scale, bias, mean, variance = normal(rng, 4, x.shape[axis])
    check(lambda x: BatchNorm(axis=axis)(x, scale, bias, mean, variance**2), x, seed=seed)
    check(Standardize(axes=pick(rng, [(-1,), (1, 2), (1, 2, 3)])), x, seed=seed, free=free_axes(rng, range(4)))


@pytest.mark.parametrize(("shape", "axes"), [((640, 640, 16), (0, 1)), ((1 << 19, 16), (0,)), ((1 << 23,), (0,))])
def test_a_large_mean_keeps_its_accuracy(shape, axes):
    # Two levels of at most 2,048 terms lose up to 2,048 * 6e-8. One running sum is off by more than 1e-3 here.
    check(Mean(axes=axes), np.full(shape, 0.1, np.float32), tolerance=1.2e-4)
