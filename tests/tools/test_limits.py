import numpy as np
import pytest

from opsmith.tools import limits


def test_every_counted_multiply_add_is_done(rng):
    x = rng.standard_normal((3, 5, 4), np.float32)
    y = limits.compiled(limits.MultiplyAdds(rounds=3), x, 2)(x)
    np.testing.assert_allclose(y, x / 8 + 1.75, rtol=1e-6)


@pytest.mark.parametrize("streams", [1, 4])
def test_every_counted_byte_is_read(streams, rng):
    x = rng.integers(1, 100, (3, streams, 512)).astype(np.float32)
    np.testing.assert_array_equal(limits.compiled(limits.Sums(), x, 2)(x), x.sum((1, 2)))


def test_bandwidth_is_what_one_run_reads_over_its_usual_undisturbed_time(monkeypatch):
    def repeat(call, number, repeat):
        assert call().sum() * 4 == 32 << 20  # the array holds ones
        return [0.1, 0.5, 0.5, 0.5, 2, 3, 4, 5]

    monkeypatch.setattr(limits, "_largest_cache", lambda: 1 << 20)
    monkeypatch.setattr(limits.timeit, "repeat", repeat)
    assert limits.memory_bandwidth.__wrapped__(2) == (32 << 20) / 0.5
