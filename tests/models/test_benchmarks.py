"""The benchmarks time only right answers."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from benchmarks import engines, latency, opencv, scaling, tflite
from benchmarks.cases import Case
from benchmarks.headline import measuring
from benchmarks.headline.contests import CONTESTS, Contest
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


@pytest.mark.skipif(not tflite.available(), reason="the models are in ../shared, which is not here")
@pytest.mark.sampled(0.4)
@pytest.mark.parametrize("name", ["MobileNetV2 int8", "DeepLab uint8", "YuNet", "Pose landmarks", "MiniLM int8"])
def test_a_headline_contest_admits_only_right_answers(name):
    pytest.importorskip("torch")
    contest = CONTESTS[name]()
    outputs = engines.prepare_opsmith(contest.path, 2)(contest.inputs)
    contest.judge(engines.OURS, outputs)
    for engine in engines.OURS, engines.LITERT:
        with pytest.raises(engines.MismatchError, match="wrong answer"):
            contest.judge(engine, {key: np.roll(y, y.size // 3) for key, y in outputs.items()})


def test_the_rival_is_the_fastest_peer_that_is_right(tmp_path, monkeypatch):
    model, path, inputs = scaling.generated(scaling.GRAPHS[next(iter(scaling.GRAPHS))], 10), tmp_path / "m.onnx", {}
    onnx.save(model, path)
    seconds = {engines.OURS: 1.0, "slow": 3.0, "quick": 2.0, "wrong": 0.1}
    monkeypatch.setattr(latency, "ENGINES", {name: lambda *_: lambda _: {} for name in seconds})
    monkeypatch.setattr(latency, "take_turns", lambda calls, _: {engine: [seconds[engine]] for engine in calls})
    monkeypatch.setattr(measuring, "limits", SimpleNamespace(operations=lambda _: 6, peak=lambda *_: 8))

    def judge(engine, _):
        if engine == "wrong":
            raise engines.MismatchError("wrong answer")

    row = measuring.race("model", Contest(path, inputs, judge), dict.fromkeys(seconds, path), 1, 1)
    assert (row["rival"], row["share"], list(row["failures"])) == ("quick", 0.75, ["wrong"])
    assert measuring.means([row, row | {"rival": "slow"}])[0]["mean"] == pytest.approx(6**0.5)
