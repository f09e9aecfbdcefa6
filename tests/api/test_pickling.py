"""Graphs, models and errors as pickles, within one process. `test_other_processes.py` sends them on."""

import copy
import gc
import os
import pickle
import pickletools
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest

import opsmith
from opsmith import nn, ops
from opsmith.api import compiling, pickling
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.graph import Graph, Value
from opsmith.ir.types import TensorType
from opsmith.nnapi.ndk.results import Code, CodedError
from opsmith.nnapi.status import DriverError, Status
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded
from opsmith.ops.quantized import arithmetic
from opsmith.runtime import unmapping
from tests.formats.osm import test_version_1 as stored
from tests.formats.osm.support import facts
from tests.support import assert_close, graph_of, normal

X = np.float32([[1, 2, 3]])
HEAVY = unmapping.LIGHT // 12 + 1  # columns of a float32 matrix with three rows


def again(subject, protocol=None):
    return pickle.loads(pickle.dumps(subject, protocol))


def on_ref(graph):
    return opsmith.compile(graph, backends=["ref"])


def product(weight):
    return graph_of(lambda x: x @ weight, X)


@pytest.mark.parametrize("name", stored.MODELS)
def test_every_kind_of_graph_and_its_model(name, monkeypatch):
    """Free and run-time sizes, branches, loops, lists, state and quantization, against other runtimes' outputs."""
    path = stored.FOLDER / f"{name}.osm"
    graph = opsmith.load(path)
    for copied in again(graph), again(graph, 2), again(graph, 5), copy.deepcopy(graph), copy.copy(graph):
        assert copied is not graph and (facts(copied), copied.name) == (facts(graph), graph.name)
    compiled = stored.compiled
    monkeypatch.setattr(stored, "compiled", lambda *arguments: again(compiled(*arguments)))
    stored.check(path, "ref")


def test_a_graph_10000_nodes_deep():
    def chain(x):
        for _ in range(10_000):
            x = ops.neg(x)
        return x

    graph = copy.deepcopy(graph_of(chain, X))
    assert len(graph.nodes) == 10_000
    assert again(on_ref(graph))(X).tolist() == X.tolist()


def test_state_that_grows_starts_empty_again():
    builder = opsmith.GraphBuilder(capacity=5)
    builder.output("all", builder.append("seen", builder.input("x", "float32", ["n", 3])))
    model = on_ref(builder.build())
    model.session()(X)
    session = again(model).session()
    assert session.capacity == 5 and session(X).shape == (1, 3)
    assert session(2 * X).tolist() == [[1, 2, 3], [2, 4, 6]]


def test_block_encoded_weights_stay_encoded(rng):
    weight, x = normal(rng, 64, 256), normal(rng, 1, 256)
    layer = nn.Linear(256, 64, bias=False).load({"weight": Encoded.of(weight, ENCODINGS["q8_0"])})
    content = pickle.dumps(model := on_ref(layer.graph({"x": TensorType.of(x)})))
    assert len(content) < weight.nbytes / 3
    assert np.array_equal(pickle.loads(content)(x), model(x))
    assert_close(model(x), x @ weight.T, 0.02)


@pytest.mark.parametrize("name", ["quantized", "operators"])
def test_operators_that_only_passes_make(name):
    graph = CpuBackend().optimize(opsmith.load(stored.FOLDER / f"{name}.osm"))
    assert any(type(node.op).__module__.startswith("opsmith.passes") for it in graph.nested() for node in it.nodes)
    assert facts(again(graph)) == facts(graph)


def test_an_operator_whose_class_is_made_by_a_function():
    graph = graph_of(lambda a: arithmetic._divided(a, a, 1 << 30, 0), np.int64([7]))
    assert facts(again(graph)) == facts(graph)


def test_the_limits_on_files_do_not_apply():
    x = Value(TensorType("float32", [1 << 40]))
    assert again(Graph({"x": x}, {"y": -x})).outputs["y"].shape == (1 << 40,)


def test_mapped_weights_travel_and_are_not_copied_out_of_band(tmp_path, rng):
    weight = normal(rng, 3, 1 << 20)
    opsmith.save(product(weight), path := tmp_path / "large.osm")
    graph, buffers = opsmith.load(path), []
    content = pickle.dumps(graph, 5, buffer_callback=buffers.append)
    assert len(content) < 4096 and np.shares_memory(np.asarray(buffers[0]), graph.constants()[0].data)
    misplaced = [memoryview(b"." + bytes(it))[1:] for it in buffers]
    (data,) = (it.data for it in pickle.loads(content, buffers=misplaced).constants())
    assert data.flags.aligned and np.array_equal(data, weight)


@pytest.mark.parametrize("columns", [4, HEAVY])
def test_a_model_keeps_its_weights_as_they_were_and_few_in_memory(columns, rng):
    weight = normal(rng, columns, 3)
    graph, expected, alive = product(weight.T), X @ weight.T, weakref.ref(weight)
    opsmith.compile(graph)  # so that nothing is imported below
    tracemalloc.start()
    try:
        model = opsmith.compile(graph)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < unmapping.LIGHT / 4
    finally:
        tracemalloc.stop()
    weight[:] = 0
    del graph, weight
    gc.collect()
    assert alive() is None
    assert_close(again(again(model))(X), expected)


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(factor, columns, **options):
        text = '<ir_version: 8, opset_import: ["": 17]> m (float[n, 3] x) => (float[n, ?] y) { y = MatMul(x, w) }'
        model = onnx.parser.parse_model(text)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((3, columns), factor, np.float32), "w"))
        onnx.save(model, tmp_path / "model.onnx", **options)
        return "model.onnx"

    return save


def warm(path):
    opsmith.compile(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "load", None)
        return opsmith.compile(path)


STARTS = {
    "cold": lambda path: opsmith.compile(path, backends=["ref"]),
    "warm": warm,
    "loaded": lambda path: on_ref(opsmith.load(path, inputs={"x": (1, 3)}, outputs=iter(["y"]))),
}


@pytest.mark.parametrize("start", STARTS)
def test_a_large_file_is_read_again_and_must_be_the_same(start, save, tmp_path):
    model = STARTS[start](save(2, HEAVY))
    gc.collect()
    os.chdir(tmp_path.parent)
    content = pickle.dumps(model)
    save(5, HEAVY)
    with pytest.raises(opsmith.Error, match=r"^model\.onnx: the file has changed since the model was compiled"):
        pickle.dumps(model)
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(opsmith.Error, match=r"keeps no copy of its file: .*model\.onnx"):
        pickle.dumps(model)
    restored = pickle.loads(content)
    assert restored.inputs == model.inputs and set(restored(X).flat) == {12}
    with pytest.raises(opsmith.Error, match=r"^model\.onnx: "):
        restored(X[0])


@pytest.mark.parametrize("start", STARTS)
def test_a_small_file_may_change(start, save):
    model = STARTS[start](save(2, 4))
    save(5, 4)
    gc.collect()
    assert again(model)(X).tolist() == [[12] * 4]


def test_a_file_may_change_while_its_graph_is_kept(save):
    model = on_ref(graph := opsmith.load(save(2, HEAVY)))
    save(5, HEAVY)
    assert set(again(model)(X).flat) == {12} and graph


def test_external_data_must_be_the_same_too(save, tmp_path):
    model = opsmith.compile(save(2, HEAVY, save_as_external_data=True, location="weights"))
    gc.collect()
    assert set(again(model)(X).flat) == {12}
    np.full((3, HEAVY), 5, np.float32).tofile(tmp_path / "weights")
    with pytest.raises(opsmith.Error, match="the file has changed"):
        pickle.dumps(model)


seen = []


def note(node, outputs):
    seen.append(node.kind)


@pytest.mark.linux
def test_closing_gives_the_file_of_weights_back_at_once(rng):
    graph = product(normal(rng, 3, HEAVY))
    opsmith.compile(graph).close()
    gc.collect()
    gc.disable()
    try:
        before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        models = [opsmith.compile(graph) for _ in range(3)]
        held = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        for model in models:
            model.close()
        assert (held, len(os.listdir("/proc/self/fd"))) == (before + 3, before)  # noqa: PTH208
    finally:
        gc.enable()


def test_options_that_were_given_are_kept(monkeypatch):
    given, default = (opsmith.compile(graph_of(ops.neg, X), backends=["ref"], threads=n, after=note) for n in (3, None))
    monkeypatch.setattr(compiling, "usable_cores", lambda: 7)
    assert (again(given).threads, again(default).threads) == (3, 7)
    seen.clear()
    again(given)(X)
    assert seen == ["Neg"]


def test_a_copy_outlives_its_original_and_what_cannot_pickle_says_so():
    with on_ref(graph_of(ops.neg, X)) as model:
        copied = copy.deepcopy(model)
    assert copied(X).tolist() == (-X).tolist()
    for subject, reason in (model, "the model is closed, so it"), (copied.session(), "a session"):
        with pytest.raises(opsmith.Error, match=f"{reason} cannot be pickled or copied"):
            pickle.dumps(subject)


def family(cls):
    return {cls}.union(*map(family, cls.__subclasses__()))


def test_errors_keep_their_class_message_and_attributes():
    special = {CodedError: CodedError(Code.BAD_DATA, "why"), DriverError: DriverError("why", Status.GENERAL_FAILURE)}
    for cls in (it for it in family(opsmith.Error) if it.__module__.startswith("opsmith.")):
        error = special.get(cls) or cls("why")
        error.add_note("and a note")
        restored = again(error)
        assert (type(restored), str(restored), vars(restored)) == (cls, "why", vars(error))


def test_damage_and_newer_versions_are_told(monkeypatch):
    content = pickle.dumps(product(weight := np.float32([[1.5], [2.5], [3.5]])))
    with pytest.raises(opsmith.Error, match="the pickle is damaged"):
        pickle.loads(content.replace(weight.tobytes(), bytes(weight.nbytes)))
    monkeypatch.setattr(pickling, "VERSION", 0)
    with pytest.raises(opsmith.Error, match=r"newer version 1, .* upgrade opsmith"):
        pickle.loads(content)


def test_a_pickle_names_nothing_but_the_restoring_function():
    content = pickle.dumps(on_ref(opsmith.load(stored.FOLDER / "quantized.osm")), 3)
    names = {argument for code, argument, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    assert names == {"opsmith.api.pickling restore"}


def test_a_stored_pickle_opens():
    """Never regenerate it. It is `relu(scale(x, factor=3) - 4)` on `ref`, where `scale` is from a plug-in file."""
    model = pickle.loads(Path(__file__).with_name("model_version_1.pickle").read_bytes())
    assert str(model.inputs["x"]) == "float32[n, 3]" and model.threads == 1
    assert model(X).tolist() == [[0, 2, 5]]
