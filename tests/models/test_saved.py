"""Published models are the same after a trip through .osm and through JSON."""

import numpy as np
import pytest

import opsmith
from benchmarks import cases, store
from tests.formats.osm.support import content_of, facts, loaded

FOLDER = store.SHARED / "models"
MODELS = sorted(
    str(path.relative_to(FOLDER))
    for suffix in ("onnx", "tflite", "armnn", "prototxt", "pb")
    for path in FOLDER.rglob(f"*.{suffix}")
)

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the models are in ../shared, which is not here")


def trips(name):
    """The model as its own reader gives it, then from .osm, then from JSON; and its recorded inputs."""
    path = FOLDER / name
    recording = path.with_suffix(".expected.npz")
    feed = cases.recording(recording)[0] if recording.exists() else None
    options = {"weights": path.with_suffix(".caffemodel")} if path.suffix == ".prototxt" else {}
    if path.suffix in (".prototxt", ".pb"):  # some state no shape, or another, and some are fed in the middle
        options["inputs"] = {name: array.shape for name, array in feed.items()}
    source = opsmith.load(path, **options)
    binary = loaded(content := content_of(source))
    text = loaded(content_of(binary, ".json"))
    assert content_of(text) == content
    return source, binary, text, feed


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("name", MODELS)
def test_the_graph_is_the_same(name):
    *graphs, _ = trips(name)
    assert facts(graphs[0]) == facts(graphs[1]) == facts(graphs[2])


@pytest.mark.sampled(0.01)
@pytest.mark.parametrize("name", [name for name in MODELS if (FOLDER / name).with_suffix(".expected.npz").exists()])
def test_the_outputs_are_identical(name):
    *graphs, feed = trips(name)
    expected, *others = (opsmith.compile(graph, backends=["cpu"], threads=1).run(feed) for graph in graphs)
    for results in others:
        assert list(results) == list(expected)
        for key, array in expected.items():
            np.testing.assert_array_equal(results[key], array, strict=True)
