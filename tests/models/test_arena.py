"""The arena, scratch included, against the largest sum of a file's tensors that are alive at once."""

import pytest

import opsmith
from benchmarks import tflite
from benchmarks.cases import recording
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.tools.summary import summarize


@pytest.mark.skipif(not tflite.available(), reason="the models are in ../shared, which is not here")
@pytest.mark.parametrize("name", [name for names in tflite.SETS.values() for name in names])
def test_the_arena_is_within_a_tenth_of_what_is_alive(name):
    inputs, _ = recording(tflite.FOLDER / f"{name}.expected.npz")
    graph = opsmith.load(tflite.FOLDER / f"{name}.tflite", inputs={key: array.shape for key, array in inputs.items()})
    summary = summarize(graph, [CpuBackend()], threads=2)  # one thread needs less scratch
    assert summary.arena_bytes <= 1.1 * summary.live_bytes
