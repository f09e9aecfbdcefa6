"""Small models of every kind that a file can hold, and ways to change a file after it is written."""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np

import opsmith
from opsmith.formats.osm.schema import ENUMS, TABLES
from opsmith.formats.osm.weights import checksum
from opsmith.formats.tables import Tables
from opsmith.ir.fingerprint import fingerprint
from tests.formats import models
from tests.formats.onnx import test_control
from tests.formats.tflite import models as tflite

SUFFIXES = (".osm", ".json")

IMAGES = """
main (float[n, 2, h, w] image) => (float[?, ?] scores, float[?, ?, ?, ?] map)
<float[2, 2, 2, 2] kernel = {1, -2, 3, 4, -5, 6, 7, 8, 2, 1, -1, 3, 5, -4, 2, 1}, float[4] twice = {1, 1, 2, 2}> {
    [conv] features = Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (image, kernel)
    [pool] pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2], auto_pad = "SAME_UPPER"> (features)
    [flat] scores = Flatten(pooled)
    [up] map = Resize(pooled, , twice)
}"""
SELECTION = """
main (float[n] x, float[m] y) => (float[?] kept, int64[?, ?] places) <float zero = {0}> {
    sum = Add(x, y)
    positive = Greater(sum, zero)
    [find] places = NonZero(positive)
    [keep] chosen = Compress(sum, positive)
    kept = Sqrt(chosen)
}"""
LISTS = """
main (seq(float[?]) items, float[n] x, int64 at) => (float[?] item, float[?] joined, int64 length) {
    more = SequenceInsert(items, x)
    item = SequenceAt(more, at)
    joined = ConcatFromSequence <axis = 0> (more)
    length = SequenceLength(more)
}"""
SCAN = """
main (float[2] start, float[n, 2] x) => (float[2] last, float[?, ?] sums) {
    [scan] last, sums = Scan (start, x) <num_scan_inputs = 1,
        body = f (float[2] s, float[2] a) => (float[2] t, float[2] u) { t = Add(s, a)  u = Neg(t) }>
}"""
TEXTS = {
    "images": IMAGES,
    "selection": SELECTION,
    "lists": LISTS,
    "scan": SCAN,
    "branches": test_control.BRANCHES,
    "by_size": test_control.BY_SIZE,
    "growing": test_control.GROWING,
}


def onnx_graph(name):
    return models.load(test_control.model(TEXTS[name]))


def quantized_model():
    rng, b = np.random.default_rng(0), tflite.Builder()
    x = b.input(tflite.uniform(rng, np.int8, 1, 4, 4, 2), (0.1, 1), free=[0])
    kernel = b.constant(tflite.uniform(rng, np.int8, 2, 2, 2, 2) // 2, ([0.01, 0.02], 0, 0))
    bias = b.constant(tflite.ints(300, -70), ([0.001, 0.002], 0, 0))
    x = b.CONV_2D(x, kernel, bias, strideH=2, strideW=2, q=(0.3, -9), fusedActivationFunction=tflite.RELU)
    x = b.FULLY_CONNECTED(x, b.constant(tflite.uniform(rng, np.int8, 3, 8) // 2, (0.002, 0)), None, q=(0.05, 2))
    b.ending(x, b.SOFTMAX(x, beta=1.0, q=(1 / 256, -128)))
    return b


def stateful_model():
    rng, b = np.random.default_rng(0), tflite.Builder()
    x, *weights = (rng.standard_normal(shape, np.float32) for shape in [(1, 3), (2, 3), (2, 2), (2,)])
    b.RNN(b.input(x), *weights, b.variable(np.float32, (1, 2)), fusedActivationFunction=tflite.TANH)
    return b


def sample(name):
    built = {"quantized": quantized_model, "stateful": stateful_model}
    return tflite.loaded(built[name]().content()) if name in built else onnx_graph(name)


SAMPLES = [*TEXTS, "quantized", "stateful"]


def content_of(graph, suffix=".osm"):
    with tempfile.TemporaryDirectory() as folder:
        opsmith.save(graph, path := Path(folder, f"model{suffix}"))
        return path.read_bytes()


def loaded(content, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        return opsmith.load(path, **options)


def document_of(graph):
    return json.loads(content_of(graph, ".json"))


def from_document(document, **options):
    return loaded(json.dumps(document).encode(), **options)


def operator_in(document, name):
    return next(it for it in document["operators"] if it["name"] == name)


def attribute_in(document, operator, name):
    return next(it for it in operator_in(document, operator)["attributes"] if it["name"] == name)


def facts(graph):
    """All that a file keeps, found without the writer's help."""

    def names(part):
        return [[value.name for value in (*node.inputs, *node.outputs)] for node in part.nodes], list(part.sizes)

    ends = [{name: value.type for name, value in values.items()} for values in (graph.inputs, graph.outputs)]
    state = {name: (it.before.type, it.initial.tobytes()) for name, it in graph.state.items()}
    parts = list(map(names, graph.nested()))
    return fingerprint(graph.stateless()), [list(it.items()) for it in (*ends, state)], parts, graph.metadata


def resealed(content):
    """A changed .osm file with its checksums put right, as far as it still has any."""
    array = np.frombuffer(bytearray(content), np.uint8)  # the tables' vectors are views of it
    with contextlib.suppress(opsmith.Error, RecursionError, ValueError):
        outer = Tables(array, TABLES, ENUMS).follow(0, TABLES["File"], "file")
        with contextlib.suppress(opsmith.Error, RecursionError, ValueError):
            only_buffers = " ".join(it if it.startswith("buffers") else "-" for it in TABLES["Model"].split())
            for it in Tables(outer.model, TABLES, ENUMS).follow(0, only_buffers, "model").buffers:
                it.checksum[:] = list(checksum(array[outer.weights + it.offset :][: it.size]))
        outer.checksum[:] = list(checksum(outer.model))
    return array.tobytes()
