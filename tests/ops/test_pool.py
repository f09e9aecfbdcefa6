import numpy as np
import pytest

from opsmith.ops.pool import AveragePool, MaxPool
from tests.support import check, free_axes, integers, normal, pick


@pytest.mark.seeds(40)
def test_pooling(rng, seed):
    rank = pick(rng, [1, 2, 2, 3])
    window = (20,) if rank == 1 and rng.random() < 0.3 else integers(rng, 1, 4, rank)
    dilations = integers(rng, 1, 2, rank)
    attributes = {
        "window": window,
        "strides": integers(rng, 1, 3, rank),
        "dilations": dilations,
        "pads": [integers(rng, 0, size - 1, 2) for size in window],
        "ceil_mode": rng.random() < 0.5,
    }
    space = [size * step + rng.integers(60 // rank**2) for size, step in zip(window, dilations, strict=True)]
    x = normal(rng, 2, *space, pick(rng, [1, 3, 16, 21])) - 3
    if rng.random() < 0.5:
        op = AveragePool(count_include_pad=rng.random() < 0.5, **attributes)
    else:
        op, x = MaxPool(**attributes), x.astype(pick(rng, [np.float32, np.float32, np.int8]))
    check(op, x, seed=seed, free=free_axes(rng, range(rank + 2)))


@pytest.mark.seeds(4)
@pytest.mark.parametrize("pool", [MaxPool, AveragePool])
def test_planes_of_few_channels(rng, seed, pool):
    op = pool(window=(2, 3), strides=(1, 1 + seed % 3), dilations=(1, 2), pads=[(1, 0), (2, 1)], ceil_mode=True)
    check(lambda x: op(x.transpose(0, 2, 3, 1)), normal(rng, 2, 3, 4, 151), seed=seed, free=free_axes(rng, [0, 2, 3]))


@pytest.mark.seeds(4)
def test_nan_reaches_every_window_that_holds_it(rng, seed):
    x = normal(rng, 1, 9, 30, 5)
    x[rng.random(x.shape) < 0.05] = np.nan
    check(MaxPool(window=(3, 3), pads=[(1, 1), (1, 1)]), x, seed=seed)


def test_ceil_mode_by_hand():
    x = np.arange(1, 5, dtype=np.float32).reshape(1, 4, 1)
    pool = AveragePool(window=(3,), strides=(2,), pads=[(1, 1)], ceil_mode=True, count_include_pad=True)
    # The last window holds the 4, one cell of padding, and one past the padding, which does not count.
    assert pool.reference(x).ravel().tolist() == [1, 3, 2]
