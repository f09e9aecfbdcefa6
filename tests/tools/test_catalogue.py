import ast
import functools
import importlib
import json
from pathlib import Path

import pytest

import opsmith
from opsmith.ir import registry
from opsmith.tools.catalogue import generated, records, sources, stub

ROOT = Path(__file__).parents[2]
files = functools.cache(generated.files)


@pytest.fixture
def newcomer(monkeypatch):
    """An operator as if from a new file in `ops/`, with a source name and a translation."""
    importlib.import_module("opsmith.nnapi.operations")
    sources.sources()  # the formats register theirs for good
    for table in "operators", "built_in":
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))
    monkeypatch.setattr(registry.translations, "maps", list(map(dict, registry.translations.maps)))
    text = """if True:
        class Newcomer(opsmith.Elementwise):
            gain: float = 2.0
            source_names = {"onnx": "com.example.New"}

            def reference(self, x):
                return x * self.gain

        @opsmith.translates("tflite", "NEW")
        def new(node):
            return Newcomer()(node.input(0))
    """
    exec(text, {"__name__": "opsmith.ops.newcomer", "opsmith": opsmith})
    return registry.built_in["newcomer"]


@pytest.mark.parametrize("name", ["docs/operators.md", "docs/formats.md"])
def test_a_generated_file_is_fresh_even_beside_a_new_operator(name, newcomer):
    assert (ROOT / name).read_text("utf-8") == files(ROOT)[name], f"it is stale: run `{generated.COMMAND}`"


def test_a_new_operator_is_typed_and_listed_at_once(newcomer):
    assert "def newcomer(x: Value, gain: float = 2.0, *, out: Any = None) -> Value:" in stub.text()
    typed = {it.name for it in ast.parse(stub.text()).body if isinstance(it, ast.FunctionDef)}
    assert typed == {*registry.built_in, "__getattr__"}
    assert sources.sources()[newcomer] == {"onnx": ["com.example.New"], "tflite": ["NEW"]}


def test_a_release_records_only_what_is_new(newcomer, tmp_path):
    (tmp_path / "pyproject.toml").write_text('project.version = "2.0"')
    (folder := tmp_path / records.FOLDER).mkdir(parents=True)
    (folder / "1.0.json").write_text(json.dumps({name: {} for name in records.storable() if name != "newcomer"}))
    assert records.current(tmp_path) == folder / "2.0.json"
    assert json.loads(records.completed(tmp_path)) == {"newcomer": {"gain": []}}
