import pytest

from opsmith.trace import ordering


@pytest.mark.seeds(3)
@pytest.mark.parametrize("ticks", [1, 1000])
def test_any_order_is_sorted_and_equal_times_keep_theirs(ticks, rng, monkeypatch):
    monkeypatch.setattr(ordering, "_RUN", 200)
    monkeypatch.setattr(ordering, "_PAGE", 16)
    monkeypatch.setattr(ordering, "_IN_MEMORY", 1000)
    times = rng.integers(0, ticks, 3000).tolist()
    bodies = [("event", ("n",), (n,)) for n in range(len(times))]
    timeline = ordering.Timeline()
    timeline.add(
        (times[n : n + 70], bodies[n : n + 70], [()] * len(times[n : n + 70])) for n in range(0, len(times), 70)
    )
    expected = sorted(zip(times, bodies, strict=True), key=lambda pair: pair[0])
    for _ in range(2):
        assert [(time, body) for batch in timeline for time, _, body, _ in batch] == expected
    assert max(map(len, timeline)) < 300
