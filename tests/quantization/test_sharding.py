"""Samples that are shared out give what they give in one process. `test_example_dask.py` has a real cluster."""

import pickle
from concurrent.futures import Future

import numpy as np
import pytest

import opsmith
from opsmith.quantization import running
from tests.formats.osm.support import content_of, sample
from tests.quantization.networks import inputs_for, quantize, spread_depthwise


class Elsewhere:
    """Everything crosses as a pickle."""

    def submit(self, *task):
        function, *arguments = pickle.loads(pickle.dumps(task))
        future = Future()
        try:
            future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        except opsmith.Error as error:
            future.set_exception(error)
        return future


@pytest.mark.parametrize(
    "options", [{}, {"calibration": "percentile"}, {"scheme": "weights8"}, {"budget": 45}], ids=str
)
def test_the_result_is_that_of_one_process(options, rng, monkeypatch):
    monkeypatch.setattr(running, "_OPERATIONS", 0)
    monkeypatch.setattr(running, "_FEW", 4)  # so that some passes take every third sample, and skip a shard
    graph = spread_depthwise(rng)
    samples = [{"x": it["x"] * np.float32(1 + n)} for n, it in enumerate(inputs_for(graph, rng, 11))]
    shards = [samples[:4], samples[4:5], np.concatenate([it["x"] for it in samples[5:]])]
    alone, expected = quantize(graph, samples, **options)
    shared, report = quantize(graph, shards, executor=Elsewhere(), **options)
    assert content_of(shared) == content_of(alone)
    (loss,), (wanted,) = report.outputs.values(), expected.outputs.values()
    assert loss.snr == pytest.approx(wanted.snr, rel=1e-12) and loss.largest_error == wanted.largest_error
    assert report.samples == expected.samples == (11 if "budget" in options else 4)


def test_mistakes_are_told(rng):
    graph = spread_depthwise(rng)
    good = inputs_for(graph, rng, 2)
    for source, shards, executor, message in [
        (graph, [good, [*good, {"z": 1}]], Elsewhere(), "shard 1: sample 2: 'x' is missing"),
        (graph, [good, []], Elsewhere(), "shard 1: there are no samples"),
        (graph, "folder", Elsewhere(), "a list of one or more shards"),
        (graph, None, Elsewhere(), "a list of one or more shards"),
        (graph, [good], map, "must have a method `submit`"),
        (sample("stateful"), [good], Elsewhere(), "a graph with state takes its samples in order"),
    ]:
        with pytest.raises(opsmith.Error, match=message):
            quantize(source, shards, executor=executor)
