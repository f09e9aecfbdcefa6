import io
import os
import pickle
import re
import zipfile

import numpy as np
import pytest

import opsmith
from tests.formats.models import Builder, compiled, ints, kinds, load, normal, single
from tests.support import NO_SUCH_FILE

X = normal(2, 3)


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name in names:
            file.writestr(name, b"{}")
    return content.getvalue()


def types(values):
    return {name: str(value.type) for name, value in values.items()}


@pytest.fixture
def builder():
    """sigmoid2 = sigmoid(relu(a) + b)"""
    b = Builder()
    b.Sigmoid(b.Add(b.Relu(b.input(X, ("n", 3), "a")), b.input(X, ("n", 3), "b")))
    return b


def test_content_tells_the_format_and_the_path_names_the_graph(tmp_path, monkeypatch, builder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.txt").write_bytes(builder.model().SerializeToString())
    graph = opsmith.load("./weights.txt")
    assert (graph.name, kinds(graph)) == ("./weights.txt", ["Relu", "Add", "Sigmoid"])


@pytest.mark.parametrize(
    ("content", "came"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "a Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>", "a web page"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "a web page"),
        (archive("model.onnx"), "a zip archive; unpack it"),
        (archive("metadata.json", "config.json", "model.weights.h5"), "a Keras file; load it in Keras"),
        (b"\x89HDF\r\n\x1a\n\0\0", "an HDF5 file, such as a Keras model; load it in Keras"),
        (archive("weights.npy"), "a NumPy archive"),
        (pickle.dumps({"weight": 1}), "a Python pickle"),
        (b"Entry not found", "the text of a server's error"),
        (b"404: Not Found", "the text of a server's error"),
        (b"<h1>Bad gateway</h1> at node: 3", "a web page"),
        ("<!-- a --><!-- b --><html><style>layer {}</style>".encode("utf-16"), "a web page"),
        (b"\xef\xbb\xbf\r\n", "an empty file"),
        (bytes(600), "a file that begins with zeros"),
        (b'\x08\x23\0\0\0\0\0\0{"weight":', "a safetensors file"),
        (b"\x14\0\0\0ORTM\0\0", "a model in ONNX Runtime's own format"),
        (b"import os\nif node: pass", "text of another kind, which begins with 'import os"),
        (b"\x00\x01\x02", r"a file that begins with b'\x00\x01\x02'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(tmp_path, content, came):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(
        opsmith.Error, match=rf"model\.onnx: expected a model file \(.*ONNX.*\), but got {re.escape(came)}"
    ):
        opsmith.load(path)


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_checkpoint_is_named_and_not_unpickled(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    torch.save([torch.ones(2), Trap(tmp_path / "sprung")], tmp_path / "model.pb", _use_new_zipfile_serialization=zipped)
    with pytest.raises(opsmith.Error, match=r"a PyTorch checkpoint; .*torch\.onnx\.export"):
        opsmith.load(tmp_path / "model.pb")
    assert not (tmp_path / "sprung").exists()


def test_a_saved_model_folder(tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "saved_model.pb").touch()
    for folder in tmp_path, tmp_path / "1":
        with pytest.raises(opsmith.Error, match=r"a TensorFlow SavedModel.*from_saved_model"):
            opsmith.load(folder)


def test_a_newer_version_that_may_still_be_read_is_warned_of(tmp_path, builder):
    model = builder.model()
    model.ir_version = 99
    text = b"""node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "a" op: "Relu" input: "x" } versions { min_consumer: 99 }"""
    for content, name in (model.SerializeToString(), "a"), (text, "x"):
        (tmp_path / "model").write_bytes(content)
        with pytest.warns(UserWarning, match="version 99.* the newest known") as caught:
            assert not opsmith.load(tmp_path / "model", inputs={name: (2, 3)}).is_self_contained
        assert caught[0].filename == __file__


def test_a_truncated_file(tmp_path, builder):
    (tmp_path / "model.onnx").write_bytes(builder.model().SerializeToString()[:50])
    with pytest.raises(opsmith.Error, match=r"model\.onnx: .* 50 bytes are truncated"):
        opsmith.load(tmp_path / "model.onnx")


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(opsmith.Error, match=rf"cannot read .*absent\.onnx: {NO_SUCH_FILE}"):
        opsmith.load(tmp_path / "absent.onnx")
    with pytest.raises(opsmith.Error, match="but got a folder"):
        opsmith.load(tmp_path)
    with pytest.raises(opsmith.Error, match="expected the path of a model file, but got bytes"):
        opsmith.load(b"\x08\x07")
    with pytest.raises(opsmith.Error, match="zero byte"):
        opsmith.load("model\0.onnx")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(opsmith.Error, match="but got a pipe"):
        opsmith.load(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((5, 3), "[5, 3]"), (["batch", 3], "[batch, 3]"), ((None, -1), "[n, 3]"), ((np.int64(5), None), "[5, 3]")],
)
def test_a_given_shape_reaches_inputs_that_share_its_dimension(builder, shape, expected):
    assert types(load(builder, inputs={"a": shape}).inputs) == dict.fromkeys("ab", f"float32{expected}")


def test_a_fixed_dimension_can_be_freed():
    assert types(load(single("Relu", X), inputs={"x0": ("n", 3)}).outputs) == {"relu0": "float32[n, 3]"}


def test_an_input_without_a_shape_needs_one(builder):
    builder.inputs[0].type.tensor_type.ClearField("shape")
    with pytest.raises(opsmith.Error, match=r"input 'a': the file gives it no shape; give one"):
        load(builder)
    assert types(load(builder, inputs={"a": (1, 1)}).outputs) == {"sigmoid2": "float32[n, 3]"}


def test_cutting_at_outputs(builder):
    assert list(load(builder, outputs=["add1", "relu0"]).outputs) == ["add1", "relu0"]
    graph = load(builder, outputs=["relu0"])
    assert (list(graph.inputs), kinds(graph)) == (["a"], ["Relu"])


def test_cutting_at_an_input(builder):
    graph = load(builder, inputs={"relu0": (2, 3)}, outputs=["add1"])
    np.testing.assert_array_equal(compiled(graph, "ref").run({"relu0": X, "b": X})["add1"], 2 * X)


def test_a_cut_has_the_element_type_of_what_it_replaces():
    b = Builder()
    b.Neg(b.ArgMax(b.input(X)))
    assert types(load(b, inputs={"argmax0": (4,)}).inputs) == {"argmax0": "int64[4]"}
    assert types(load(single("Gather", X, ints(0)), inputs={"c0": (4,)}).inputs)["c0"] == "int64[4]"


def test_a_cut_leaves_out_what_is_unsupported():
    b = Builder()
    b.Relu(b.Unheard(b.input(X)))
    assert types(load(b, inputs={"unheard0": (4,)}).inputs) == {"unheard0": "float32[4]"}


def test_cutting_at_one_of_several_outputs():
    b = Builder()
    first, second = b.Split(b.input(X), ints(1, 1), outputs=2)
    b.Sub(first, second)
    result = compiled(load(b, inputs={first: (1, 3)}), "ref").run({"x0": X, first: X[1:]})
    assert not result["sub1"].any()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"inputs": {"c": (1,)}}, "no tensor 'c' to use as an input. The model's inputs are 'a', 'b'; .*'relu0'"),
        ({"outputs": ["add"]}, "no tensor 'add' .* outputs are 'sigmoid2'; its other tensors are 'add1'"),
        ({"inputs": {"a": (1, 2, 3)}}, r"input 'a' has 2 dimensions, \[n, 3\], but was given \[1, 2, 3\]"),
        ({"inputs": {"a": (1, 2)}}, "Add 'add1': .* do not broadcast"),
        ({"inputs": {"a": (1.5, 3)}}, "the shape of 'a' must be"),
        ({"inputs": {"a": (-2, 3)}}, "the shape of 'a' must be"),
        ({"inputs": {"a": X}}, "the shape of 'a' must be"),
        ({"inputs": ["a"]}, "inputs must map tensor names to shapes"),
        ({"outputs": "add1"}, "outputs must be a list"),
        ({"outputs": []}, "outputs must be a list"),
    ],
)
def test_wrong_options(builder, options, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(builder, **options)
