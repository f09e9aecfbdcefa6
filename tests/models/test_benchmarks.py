"""The benchmarks time only right answers."""

import onnx
import pytest

from benchmarks import engines, latency, opencv, scaling, tflite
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


@pytest.mark.skipif(not tflite.available(), reason="the models are in ../shared, which is not here")
def test_a_tflite_model_is_timed_only_if_it_is_exact(monkeypatch):
    def one_step_off(path, threads):
        run = engines.prepare_opsmith(path, threads)
        return lambda inputs: {name: y ^ 1 for name, y in run(inputs).items()}

    monkeypatch.setattr(latency, "take_turns", lambda *_: {engines.OURS: [1.0], tflite.PEER: [2.0]})
    assert tflite.compare("mlperf_ad01_int8", 1, 1)["ratios"][tflite.PEER]["median"] == 2
    monkeypatch.setattr(tflite, "prepare_opsmith", one_step_off)
    with pytest.raises(engines.MismatchError, match="off by 1 steps"):
        tflite.compare("mlperf_ad01_int8", 1, 1)


@pytest.mark.skipif(not opencv.available(), reason="the models are in ../shared, which is not here")
def test_opencv_is_timed_only_where_it_is_right(monkeypatch):
    monkeypatch.setattr(latency, "take_turns", lambda calls, _: {name: [n + 1.0] for n, name in enumerate(calls)})
    rows = [opencv.compare("caffe/mtcnn_det2", 1, 1)]
    monkeypatch.setattr(opencv, "prepare_opencv", lambda *given: lambda _: {k: y + 1 for k, y in given[-1].items()})
    rows.append(opencv.compare("caffe/mtcnn_det2", 1, 1))
    assert "wrong answer" in rows[1]["failures"][opencv.PEER]
    assert opencv.means(rows) == [{"models": "1 Caffe models", "threads": 1, "mean": pytest.approx(2), "lowest": 2}]


def test_a_mean_covers_a_whole_set():
    names = tflite.SETS["quantized MobileNets"]
    ratios = zip(("mlperf_ad01_int8", *names), (9, 1, 2, 4), strict=True)
    rows = [{"model": name, "threads": 2, "ratios": {tflite.PEER: {"median": ratio}}} for name, ratio in ratios]
    assert tflite.means(rows) == [
        {"models": "quantized MobileNets", "threads": 2, "mean": pytest.approx(2), "lowest": 1}
    ]
