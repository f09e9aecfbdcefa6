"""The benchmarks time only right answers."""

import onnx
import pytest

from benchmarks import engines, latency, scaling
from benchmarks.cases import Case
from tests.formats.models import compiled, load, normal


@pytest.mark.parametrize("name", scaling.GRAPHS)
def test_a_peer_that_fails_is_reported_and_the_rest_are_timed(tmp_path, monkeypatch, name):
    def refuse(*_):
        raise RuntimeError("no such operator")

    model, path, inputs = scaling.generated(scaling.GRAPHS[name], 100), tmp_path / "model.onnx", {"x": normal(2, 5, 32)}
    onnx.save(model, path)
    expected = compiled(load(model), "ref").run(inputs)
    monkeypatch.setitem(engines.ENGINES, "unable", refuse)
    monkeypatch.setitem(engines.ENGINES, "wrong", lambda *_: lambda _: {name: y + 0.01 for name, y in expected.items()})
    monkeypatch.setattr(latency, "take_turns", lambda calls, _: {engine: [1.0] for engine in calls})

    row = latency.compare(Case(name, path, inputs, expected), ("unable", "wrong", engines.BASELINE), 1, 1)
    assert list(row["milliseconds"]) == [engines.OURS, engines.BASELINE]
    assert row["failures"]["unable"] == "cannot run it: no such operator"
    assert row["failures"]["wrong"].startswith("wrong answer")
