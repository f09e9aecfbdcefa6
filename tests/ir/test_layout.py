"""A layout names the same elements as the NumPy view that was made in the same way."""

import math

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from opsmith.ir import dims
from opsmith.ir.layout import Layout, inverse
from tests.support import integers, pick


def offsets(layout, sizes=None):
    shape, strides, (offset,) = (
        [dims.evaluate(n, sizes) for n in part] for part in (layout.shape, layout.strides, [layout.offset])
    )
    return offset + np.tensordot(np.array(strides, int), np.indices(shape), 1)


def random_view(rng):
    """The array's values are its elements' own offsets."""
    shape = integers(rng, 1, 6, rng.integers(1, 5))
    layout, array = Layout.dense(shape), np.arange(math.prod(shape)).reshape(shape)
    for _ in range(rng.integers(4)):
        match pick(rng, ["permute", "slice", "slice", "broadcast"]):
            case "permute":
                order = rng.permutation(array.ndim).tolist()
                layout, array = layout.permuted(order), array.transpose(order)
            case "slice":
                axis, step = rng.integers(array.ndim), pick(rng, [1, 1, 2, -1, -3])
                start = int(rng.integers(array.shape[axis]))
                array = array[(*[slice(None)] * axis, slice(start, None, step))]
                layout = layout.sliced(axis, start, array.shape[axis], step)
            case "broadcast":
                shape = (*integers(rng, 1, 3, 1), *(pick(rng, [1, 2]) if n == 1 else n for n in array.shape))
                layout, array = layout.broadcast(shape), np.broadcast_to(array, shape)
    return layout, array


def random_factors(rng, size):
    factors = []
    while size > 1 or rng.random() < 0.3:
        factors.append(pick(rng, [n for n in range(1, size + 1) if size % n == 0]))
        size //= factors[-1]
    return tuple(factors)


@pytest.mark.seeds(10)
def test_views(rng):
    for _ in range(50):
        layout, array = random_view(rng)
        np.testing.assert_array_equal(offsets(layout), array, strict=True)
        strides = [
            0 if n == 1 else stride // array.itemsize for n, stride in zip(array.shape, array.strides, strict=True)
        ]
        assert list(layout.strides) == strides
        assert layout.has_contiguous_rows == (np.diff(array) == 1).all()
        low, end = ((address - array.ctypes.data) // array.itemsize for address in byte_bounds(array))
        assert layout.reach() == (low, end - 1)


@pytest.mark.seeds(10)
def test_runs_walk_the_same_elements_and_cannot_be_merged_further(rng):
    for _ in range(50):
        layout, array = random_view(rng)
        runs = layout.runs()
        walked = offsets(Layout(tuple(size for size, _ in runs), tuple(stride for _, stride in runs), layout.offset))
        np.testing.assert_array_equal(walked.ravel(), array.ravel())
        for axis in range(len(runs) - 1):
            plane = walked[(*[0] * axis, slice(None), slice(None), *[0] * (len(runs) - axis - 2))]
            assert len(set(np.diff(plane.ravel()))) > 1


@pytest.mark.seeds(10)
def test_a_reshape_is_a_view_exactly_when_numpys_is(rng):
    outcomes = set()
    for _ in range(100):
        layout, array = random_view(rng)
        shape = random_factors(rng, array.size)
        reshaped, expected = layout.reshaped(shape), array.reshape(shape)
        assert (reshaped is not None) == np.shares_memory(array, expected), (layout, shape)
        if reshaped:
            np.testing.assert_array_equal(offsets(reshaped), expected)
        outcomes.add(reshaped is None)
    assert outcomes == {False, True}


def test_free_sizes():
    n, m = dims.symbol("n"), dims.symbol("m")
    layout = Layout.dense((n, m, 8)).sliced(2, 7, 6, -1)
    assert layout.reshaped((n, 6 * m)) is None
    for sizes in {"n": 1, "m": 1}, {"n": 3, "m": 5}:
        array = np.arange(sizes["n"] * sizes["m"] * 8).reshape(-1, 8)[:, :1:-1]
        np.testing.assert_array_equal(offsets(layout.reshaped((m * n, 2, 3)), sizes), array.reshape(-1, 2, 3))
        assert [dims.evaluate(end + layout.offset, sizes) for end in layout.reach()] == [array.min(), array.max()]


def test_an_empty_tensor_takes_any_empty_shape():
    assert Layout.dense((3, 0, 4)).permuted((2, 0, 1)).reshaped((0, 5)).shape == (0, 5)


def test_the_stride_of_a_lone_element_does_not_tell_layouts_apart():
    assert Layout((1, 4), (99, 1)) == Layout.dense((4, 1)).permuted((1, 0))


@pytest.mark.seeds(5)
def test_inverse(rng):
    order = rng.permutation(6).tolist()
    assert list(inverse(order)) == np.argsort(order).tolist()
