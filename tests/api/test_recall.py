"""A warm start from a path skips reading the model, wherever that cannot change the answer."""

import numpy as np
import onnx
import pytest

import opsmith
from opsmith.api import compiling
from opsmith.ir import registry

X = np.array([[1, 2, 3]], np.float32)


@pytest.fixture
def loads(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setenv("OPSMITH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiling, "load", lambda path: calls.append(path) or opsmith.load(path))
    return calls


@pytest.fixture
def save(tmp_path):
    def save(factor, body="[scale] y = Mul(x, w)", opset=17, **options):
        text = f'<ir_version: 8, opset_import: ["": {opset}]> m (float[n, c] x) => (float[n, 3] y) {{ {body} }}'
        model = onnx.parser.parse_model(text)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(3, factor, np.float32), "w"))
        onnx.save(model, tmp_path / "model.onnx", **options)
        return tmp_path / "model.onnx"

    return save


def test_the_recalled_model_is_the_same(loads, save):
    path = save(2)
    cold, warm = opsmith.compile(path), opsmith.compile(path, threads=3)
    assert len(loads) == 1
    assert (warm.inputs, warm.outputs, warm.threads) == (cold.inputs, cold.outputs, 3)
    assert warm.run({"x": np.tile(X, (2, 1))})["y"].tolist() == [[2, 4, 6]] * 2
    with pytest.raises(
        opsmith.Error, match=r"model.onnx: Mul 'scale': the shape \[n, c\] does not broadcast to \[n, 3\]"
    ):
        warm(X[:, :2])


def test_a_changed_file_is_read_again(loads, save):
    assert [opsmith.compile(save(factor))(X)[0, 0] for factor in (2, 5, 2)] == [2, 5, 2]
    assert len(loads) == 2


def test_external_data_may_change(loads, save):
    path = save(2, save_as_external_data=True, location="weights", size_threshold=0)
    assert opsmith.compile(path)(X)[0, 0] == 2
    (path.parent / "weights").write_bytes(np.full(3, 5, np.float32).tobytes())
    assert opsmith.compile(path)(X)[0, 0] == 5


def test_a_users_translation_is_not_bypassed(loads, save, monkeypatch):
    path = save(2)
    opsmith.compile(path)
    monkeypatch.setitem(registry.translations.maps[0], ("onnx", "Mul"), lambda node: node.input(0) + node.input(1))
    assert opsmith.compile(path)(X).tolist() == [[3, 4, 5]]


IN_A_SEQUENCE = "rows = SplitToSequence(x) y = ConcatFromSequence <axis = 0> (rows)"


@pytest.mark.parametrize(
    ("options", "warning"),
    [({"opset": 99}, "opset 99"), ({"body": IN_A_SEQUENCE}, "reference backend")],
)
def test_warnings_are_given_every_time(loads, save, options, warning):
    path = save(2, **options)
    for _ in range(2):
        with pytest.warns(UserWarning, match=warning):
            opsmith.compile(path)


def test_a_lost_or_damaged_entry_costs_only_time(loads, save, tmp_path):
    path = save(2)
    opsmith.compile(path)
    for entry in list((tmp_path / "cache" / "code").iterdir()):
        entry.write_bytes(entry.read_bytes()[:-1])
        assert opsmith.compile(path)(X).tolist() == [[2, 4, 6]]
    assert len(loads) >= 5  # the file's entry, the plan, the weights and a kernel
