import numpy as np
import pytest

from opsmith.tools import limits
from opsmith.tools.benchmark import Latency


def test_every_counted_multiply_add_is_done(rng):
    x = rng.standard_normal((3, 5, 4), np.float32)
    y = limits.compiled(limits.MultiplyAdds(rounds=3), x, 2)(x)
    np.testing.assert_allclose(y, x / 8 + 1.75, rtol=1e-6)


@pytest.mark.parametrize("streams", [1, 4])
def test_every_counted_byte_is_read(streams, rng):
    x = rng.integers(1, 100, (3, streams, 512)).astype(np.float32)
    np.testing.assert_array_equal(limits.compiled(limits.Sums(), x, 2)(x), x.sum((1, 2)))


def test_bandwidth_is_the_best_run_over_an_array_beyond_the_caches(monkeypatch):
    monkeypatch.setattr(limits, "_largest_cache", lambda: 10 << 20)
    monkeypatch.setattr(limits, "measure", lambda *_: Latency(3, 0.5, 1, 2, 2))
    assert limits.memory_bandwidth.__wrapped__(1) == (80 << 20) / 0.5
