"""Plug-ins change what a whole process knows, so most of these tests start one."""

import json
import os
import subprocess
import sys

import onnx
import pytest

import opsmith
from opsmith.api.plugins import load_plugin
from opsmith.backends import interface, tuned
from opsmith.ir import registry


def operator(name, factor, claim=""):
    return f"""
import opsmith

class {name}(opsmith.Operator):
    source_names = { ({"onnx": claim} if claim else {}) }
    def infer(self, x): return x
    def reference(self, x): return x * {factor}
    def compose(self, x): return x * {factor}
"""


BACKEND = """
from opsmith.backends import Backend

class Idle(Backend):
    name = "idle"
    def hardware(self): return "an abacus"
    def refusal(self, node): return "it is resting"
    def prepare(self, graph, threads): pass
"""


@pytest.fixture
def python(tmp_path):
    """Run Python in a folder that has a model for each of three operators, with what `install` has installed."""
    for name, node in ("custom", "com.example.Scale"), ("relu", "Relu"), ("neg", "Neg"):
        header = '<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>'
        model = onnx.parser.parse_model(f"{header} m (float[1] x) => (float[1] y) {{ y = {node}(x) }}")
        onnx.save(model, tmp_path / f"{name}.onnx")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        result = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return result

    return python


@pytest.fixture
def install(tmp_path):
    def install(module, source, group="operators", entry=None):
        metadata = tmp_path / "site" / f"{module}-1.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[opsmith.{group}]\n{entry or f'{module} = {module}'}\n")
        (tmp_path / "site" / f"{module}.py").write_text(source)

    return install


def answers(*models):
    return f"print([opsmith.compile(name + '.onnx')([1]).item() for name in {models}])"


def test_a_file_is_imported_once_under_a_name_of_its_own(tmp_path):
    source = (
        "from __future__ import annotations\nimport dataclasses, typing\n"
        "@dataclasses.dataclass\nclass Point:\n    x: int\n    count: typing.ClassVar[int] = 0\n"
    )
    (tmp_path / "other").mkdir()
    for path in tmp_path / "json.py", tmp_path / "other" / "json.py":
        path.write_text(source)
    module = load_plugin(tmp_path / "json.py")
    assert module.Point(1).x == 1
    assert load_plugin(tmp_path / "other" / ".." / "json.py") is module
    assert load_plugin(tmp_path / "other" / "json.py").__name__ != module.__name__
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0\n", r"ZeroDivisionError: division by zero\n  at .*bad.py:2: 1 / 0"),
        ("x = 1\ndef f(:\n", r"SyntaxError: .*\n  at .*bad.py:2: def f\(:"),
        ("import sys\nsys.exit(3)\n", r"SystemExit: 3\n  at .*bad.py:2"),
        ("import opsmith\nclass A(opsmith.Operator): pass\n", r"needs a method `infer`\n  at .*bad.py:2"),
        ("import opsmith\nclass A(opsmith.backends.Backend): name = 'cpu'\n", "needs a name of its own"),
        ("\0", "null bytes"),
        (None, "cannot read .*bad.py: No such file"),
    ],
)
def test_a_failure_is_an_error_at_the_authors_line(tmp_path, source, message):
    if source is not None:
        (tmp_path / "bad.py").write_text(source)
    with pytest.raises(opsmith.Error, match=message):
        load_plugin(tmp_path / "bad.py")


def test_a_file_that_fails_halfway_leaves_nothing_and_may_be_tried_again(tmp_path):
    def registered():
        kernels = [found for choices in tuned.registered.values() for found in choices]
        return dict(registry.operators), dict(registry.translations), dict(interface.defined), kernels

    before, path = registered(), tmp_path / "half.py"
    kernel = "from opsmith.ops.matmul import MatMul\nopsmith.tuned('cpu', MatMul)(lambda *_: None)\n"
    path.write_text(operator("Relu", 2, "Relu") + operator("Fresh", 2) + BACKEND + kernel + "raise ValueError")
    with pytest.raises(opsmith.Error, match="ValueError"):
        load_plugin(path)
    assert registered() == before
    path.write_text("mended = True")
    assert load_plugin(path).mended


@pytest.mark.parametrize("first", ["", "opsmith.load('relu.onnx')"], ids=["before any load", "after a load"])
def test_claiming_custom_and_built_in_names(python, first):
    translation = "opsmith.translates('onnx', 'Neg')(lambda node: node.input(0) * 7)"
    script = ["import opsmith", first, operator("Scale", 3, "com.example.Scale"), operator("Mine", 5, "Relu")]
    assert (
        python("-c", "\n".join([*script, translation, answers("custom", "relu", "neg")])).stdout == "[3.0, 5.0, 7.0]\n"
    )


def test_a_translation_claims_a_custom_domain(python):
    script = "import opsmith\nopsmith.translates('onnx', 'com.example.Scale')(lambda node: node.input(0) + 1)\n"
    assert python("-c", script + answers("custom")).stdout == "[2.0]\n"


@pytest.mark.parametrize("need", ["opsmith.load('custom.onnx')", "opsmith.ops.scale", "'scale' in dir(opsmith.ops)"])
def test_installed_operators_arrive_when_they_are_needed(python, install, need):
    install("scaling", operator("Scale", 3, "com.example.Scale"))
    install("resting", BACKEND, "backends", "idle = resting:Idle")
    imported = "print(sorted({'scaling', 'resting'} & set(sys.modules)))"
    script = f"import sys, opsmith\n{imported}\nassert {need}\n{imported}"
    assert python("-c", script).stdout == "[]\n['scaling']\n"


def test_without_plugins_discovery_imports_nothing(python):
    script = "import sys, opsmith; before = set(sys.modules); dir(opsmith.ops); print(set(sys.modules) - before)"
    assert python("-c", script).stdout == "set()\n"


def test_the_users_own_definition_beats_an_installed_one(python, install):
    install("scaling", operator("Scale", 3, "com.example.Scale"))
    script = operator("Scale", 4, "com.example.Scale") + answers("custom") + "\nprint(opsmith.ops.scale([1.0]))"
    assert python("-c", script).stdout == "[4.0]\n[4.]\n"


def test_the_users_kernel_comes_first_though_the_others_register_later(python, install):
    kernel = "import opsmith\nfrom opsmith.ops.matmul import MatMul\nopsmith.tuned('cpu', MatMul)(lambda *_: None)\n"
    install("tuning", kernel)
    homes = "[found.kernel.__module__.partition('.')[0] for found in opsmith.backends.tuned.registered['cpu', MatMul]]"
    script = f"{kernel}opsmith.compile('relu.onnx')\nprint({homes}[:3])"
    assert python("-c", script).stdout == "['__main__', 'tuning', 'opsmith']\n"


def test_a_broken_plugin_is_reported_once_and_breaks_nothing_else(python, install):
    # It imports a sound plug-in and opsmith's own translations first, and those must survive it.
    imports = "import scaling, opsmith.formats.onnx.reader\n"
    install("broken", imports + operator("Relu", 9, "Relu") + "raise SystemExit('no licence')")
    install("scaling", operator("Scale", 3, "com.example.Scale"))
    install("driver", "import missing_driver", "backends", "npu = driver:Npu")
    fallback = "opsmith.compile('neg.onnx', backends=['npu', 'cpu'])\n"
    result = python("-W", "always", "-c", "import opsmith\n" + 2 * fallback + answers("custom", "relu", "neg"))
    assert result.stdout == "[3.0, 1.0, -1.0]\n"
    assert result.stderr.count("failed to load: SystemExit: no licence") == 1
    assert result.stderr.count("failed to load: ModuleNotFoundError") == 1


def test_the_command_lists_backends_and_failures(python, install):
    install("broken", "1 / 0")
    install("resting", BACKEND, "backends", "idle = resting:Idle")
    install("wrong", "Npu = 1", "backends", "npu = wrong:Npu")
    result = python("-m", "opsmith", "backends", "--json")
    report = json.loads(result.stdout)
    backends = {backend["name"]: backend for backend in report["backends"]}
    assert [name for name in backends if backends[name]["available"]] == ["cpu", "ref", "idle"]
    assert backends["idle"]["hardware"] == "an abacus"
    assert "must be a subclass" in backends["npu"]["reason"]
    assert [failure["name"] for failure in report["failed_plugins"]] == ["broken = broken", "npu = wrong:Npu"]
    assert not result.stderr
    assert "broken.py:1: 1 / 0" in python("-m", "opsmith", "backends").stdout


def test_plugin_files_on_the_command_line(python, tmp_path):
    (tmp_path / "scale.py").write_text(operator("Scale", 3, "com.example.Scale"))
    (tmp_path / "idle.py").write_text(BACKEND)
    line = "--plugin scale.py inspect custom.onnx --plugin idle.py --plugin scale.py --backends idle,CpuAcc --json"
    [node] = json.loads(python("-m", "opsmith", *line.split()).stdout)["nodes"]
    assert (node["backends"], node["refusals"]) == (["cpu"], ["idle: it is resting"])
