"""What is saved comes back, in either form, and the same graph gives the same bytes."""

import importlib
import math
import os
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import opsmith
from opsmith import ops
from opsmith.ir import dims
from opsmith.ir.graph import Graph, constant
from opsmith.ir.types import STORABLE, bit_width, element_type
from tests.formats import models
from tests.formats.onnx import test_control
from tests.formats.osm.support import IMAGES, SAMPLES, SUFFIXES, content_of, facts, loaded, sample, stateful_model
from tests.formats.tflite import models as tflite
from tests.fuzz.campaign import FORMATS
from tests.support import graph_of, normal


@pytest.mark.parametrize("name", SAMPLES)
def test_both_forms_keep_everything(name):
    graph = sample(name)
    binary = content_of(graph)
    text = content_of(loaded(binary), ".json")
    assert facts(loaded(binary)) == facts(loaded(text)) == facts(graph)
    assert (content_of(loaded(text)), content_of(graph, ".json")) == (binary, text)


@pytest.mark.sampled(0.4)
@pytest.mark.parametrize("format", sorted(set(FORMATS) - {"osm", "json"}))
def test_whatever_another_reader_makes_can_be_saved(format):
    for content in importlib.import_module(f"tests.fuzz.seeds.{format}").seeds():
        graph = loaded(content)
        assert facts(loaded(content_of(graph))) == facts(graph)


@pytest.mark.parametrize("scheme", ["qasymm_u8", "qsymm_s16", "bfloat16", "weights8", "weights4"])
def test_whatever_the_quantizer_makes_can_be_saved(scheme, rng):
    def network(x):
        x = ops.relu(ops.conv(x, normal(rng, 16, 2, 2, 2), normal(rng, 16))).reshape(-1, 64)
        return ops.softmax(x @ normal(rng, 64, 32) + normal(rng, 32))

    source = graph_of(network, x := normal(rng, 2, 3, 3, 2), free={(0, 0): "n"})
    source.metadata["labels"] = "cat"
    graph = opsmith.quantize(source, [{"x0": x}], scheme=scheme, backends=["ref"], report=None)
    assert facts(loaded(content_of(graph, ".json"))) == facts(graph) != facts(source)
    assert graph.metadata["labels"] == "cat"


def test_the_bytes_depend_on_neither_the_process_nor_the_path(tmp_path):
    for name in SAMPLES:
        opsmith.save(sample(name), tmp_path / f"{name}.json")
    onnx.save(test_control.model(IMAGES), tmp_path / "source.onnx")
    script = "import sys, opsmith\nfor it in sys.argv[1:]: opsmith.save(opsmith.load(it), it + '.osm')"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], check=True, env=environment)
    for name, made in [*((name, f"{name}.json.osm") for name in SAMPLES), ("images", "source.onnx.osm")]:
        assert (tmp_path / made).read_bytes() == content_of(sample(name))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_element_type_keeps_every_bit(suffix, rng):
    def random(dtype):
        most = 2 if dtype.name == "bool" else 1 << min(bit_width(dtype), 8)
        return rng.integers(most, size=(3, 41 * dtype.itemsize), dtype=np.uint8).view(dtype)

    arrays = {name: random(element_type(name)) for name in STORABLE}
    arrays |= {"odd": np.float32([np.nan, -np.nan, np.inf, -0.0]), "scalar": np.float64(2), "empty": np.empty((2, 0))}
    graph = loaded(content_of(Graph({}, {name: constant(array) for name, array in arrays.items()}), suffix))
    for array, value in zip(arrays.values(), graph.outputs.values(), strict=True):
        assert (value.dtype, value.shape, value.data.tobytes()) == (array.dtype, array.shape, array.tobytes())
        assert not value.data.flags.writeable


@pytest.mark.seeds(3)
def test_weights_come_back_whatever_their_strides(rng):
    def viewed():
        array = normal(rng, *rng.integers(1, 4, 4)).transpose(rng.permutation(4))
        array = array[tuple(slice(None, None, step) for step in rng.choice([1, 1, -1, 2], 4))]
        return np.broadcast_to(array, [rng.integers(1, 4) if size == 1 else size for size in array.shape])

    arrays = {str(number): viewed() for number in range(40)}
    content = content_of(Graph({}, {name: constant(array) for name, array in arrays.items()}))
    for array, value in zip(arrays.values(), loaded(content).outputs.values(), strict=True):
        np.testing.assert_array_equal(value.data, array, strict=True)
    assert content_of(loaded(content)) == content


def test_repeated_and_equal_weights_are_stored_once(rng):
    table = normal(rng, 10_000)
    arrays = [table, table.copy(), table.reshape(100, 100).T, np.broadcast_to(table, (1000, 10_000))]
    assert len(content_of(Graph({}, {str(n): constant(it) for n, it in enumerate(arrays)}))) < table.nbytes + 1500


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("number", [-0.0, math.inf, -math.inf, math.nan, -math.nan, 5e-324, 0.1 + 0.2])
def test_a_float_attribute_keeps_every_bit(number, suffix, rng):
    (node,) = loaded(content_of(graph_of(lambda x: ops.elu(x, alpha=number), normal(rng, 2)), suffix)).nodes
    assert struct.pack("d", node.op.alpha) == struct.pack("d", number)


def test_expressions_are_shared_so_a_deep_one_stays_small(rng):
    size = dims.symbol("n")
    for _ in range(300):
        size = dims.maximum(size, 2 * size - 9) // 2 + dims.minimum(size, 3)
    graph = graph_of(lambda x: ops.sizes(values=(size, -size, -4)), normal(rng, 1), free={(0, 0): "n"})
    assert len(content := content_of(graph)) < 150_000
    assert facts(loaded(content)) == facts(graph)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_and_metadata_are_any_text(suffix):
    builder, odd = opsmith.GraphBuilder(), 'é "x" // y /* #\n\0 \u2028 😀'
    builder.output(f"{odd}!", builder.name(f"{odd}?", ops.relu(builder.input(odd, "float32", [odd]))))
    graph = builder.build()
    graph.metadata = {odd: odd, "": ""}
    assert facts(loaded(content_of(graph, suffix))) == facts(graph)


def test_readers_fill_the_metadata():
    source = test_control.model(IMAGES)
    source.doc_string = "Finds things."
    onnx.helper.set_model_props(source, {"labels": "cat,dog"})
    assert loaded(content_of(models.load(source))).metadata == {"description": "Finds things.", "labels": "cat,dog"}

    builder = stateful_model()
    builder.model.description, builder.model.metadata = "Remembers.", []
    for name, content in ("min_runtime_version", b"1.5.0\0\0\0"), ("binary", b"\x1c\0\0\0M001"):
        builder.model.metadata.append(schema.MetadataT(name, len(builder.model.buffers)))
        builder.model.buffers.append(schema.BufferT(list(content)))
    graph = tflite.loaded(builder.content())
    assert graph.metadata == graph.stateless().metadata == {"description": "Remembers.", "min_runtime_version": "1.5.0"}


def test_metadata_must_be_text():
    graph = sample("scan")
    graph.metadata["epoch"] = 3
    with pytest.raises(opsmith.Error, match="metadata must map strings to strings"):
        content_of(graph)


def test_random_numbers_are_still_new_in_each_run():
    graph = models.load(test_control.model("main (float[4] x) => (float[4] y) { y = RandomUniformLike(x) }"))
    model, x = opsmith.compile(loaded(content_of(graph)), backends=["ref"]), np.zeros(4, np.float32)
    assert (model(x) != model(x)).all()
