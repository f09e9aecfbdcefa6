import ast
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import opsmith
from opsmith.api.plugins import load_plugin
from opsmith.backends import tuned
from opsmith.formats.missing import starting_command
from opsmith.ir import registry
from opsmith.ir.types import NUMBERS
from tests.formats.models import Builder, ints, normal

KINDS = ["elementwise", "composed", "kernel"]
X = normal(2, 5)


@pytest.fixture(autouse=True)
def plugins_are_forgotten():
    tables = [registry.operators, registry.translations.maps[0]]
    before = [dict(table) for table in tables]
    yield
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)
    for choices in tuned.registered.values():
        choices[:] = [found for found in choices if registry.is_built_in(found.kernel)]


def assert_tidy(path):
    """Where ruff is installed, as it is in CI."""
    ast.parse(Path(path).read_text())
    if ruff := shutil.which("ruff", path=Path(sys.executable).parent):
        for arguments in ["check", "--select", "B,E,F,I,UP,W"], ["format", "--diff"]:
            result = subprocess.run([ruff, *arguments, "--isolated", "--line-length=120", path], capture_output=True)
            assert result.returncode == 0, result.stdout.decode()


def hint(builder, path="my model.onnx"):
    onnx.save(builder.model(), path)
    with pytest.raises(opsmith.Error) as caught:
        opsmith.load(path)
    program, *arguments = shlex.split(str(caught.value).splitlines()[-1])
    assert program == "opsmith"
    return arguments


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_operator_passes_its_check(command, kind):
    assert "row_thing.py" in command(f"op new RowThing --kind {kind}").output
    assert_tidy("row_thing.py")
    output = command("op check row_thing.py").output
    assert "RowThing passes" in output
    assert "times the speed of NumPy" in output
    assert "refuses float16" not in output


def test_new_never_overwrites(command):
    Path("mine.py").write_text("precious")
    assert "exists already" in command("op new Mine", exit_code=1).stderr
    assert Path("mine.py").read_text() == "precious"


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(("name", "warning"), [("Softmax", "already"), ("MatMul", "already"), ("Random", "hides")])
def test_new_warns_of_a_name_in_use(command, name, warning):
    assert warning in command(f"op new {name}").stderr


@pytest.mark.parametrize("name", ["", "3d", "a b", "../up", "class", "None", "é", "x" * 300])
def test_new_refuses_a_bad_name(command, name):
    command(["op", "new", name], exit_code=1)
    assert not list(Path().glob("*.py"))


@pytest.mark.filterwarnings("ignore:.*placeholder")
@pytest.mark.parametrize("kind", KINDS)
def test_the_hint_starts_an_operator_that_loads_the_model_and_warns(command, kind):
    b = Builder()
    b.Relu(b.Fancy(b.input(X, ("batch", 5)), normal(5), domain="com.example", alpha=0.1, mode="fast", taps=[1, 2]))
    arguments = hint(b)
    assert arguments == ["op", "new", "com.example.Fancy", "--from", "my model.onnx"]
    command([*arguments, "--kind", kind])
    assert_tidy("fancy.py")
    text = Path("fancy.py").read_text()
    for line in "alpha: float = 0.1\n", 'mode: str = "fast"', "taps: tuple[int, ...] = (1, 2)", '(("batch", 5), (5,))':
        assert line in text
    assert 'source_names = {"onnx": "com.example.Fancy"}' in text
    command("op check fancy.py")
    with pytest.warns(UserWarning, match="Fancy is still a placeholder"):
        opsmith.compile("my model.onnx", backends=["cpu"])(X)


@pytest.mark.filterwarnings("ignore:.*placeholder")
def test_text_from_a_model_stays_text(command):
    odd = '"""\'\\\n\U0001f600 raise SystemExit #'
    attributes = {"class": 1, "infer": 2.5, "x": odd, "a b": [odd], "a_b": float("inf"), "int": 3, odd: 4, "9": 5}
    b = Builder()
    table = onnx.numpy_helper.from_array(ints(4, 2))
    b.node("1f`$(x)'\"", b.input(X, ('"\n', 5)), None, ints(0, 1), outputs=2, domain="a b", table=table, **attributes)
    command(hint(b))
    (path,) = Path().glob("*.py")
    assert_tidy(path)
    load_plugin(path)
    (node,) = opsmith.load("my model.onnx").nodes
    assert sorted(map(repr, vars(node.op).values())) == sorted(map(repr, [1, 2.5, odd, (odd,), np.inf, 3, 4, 5]))
    assert [x.data.tolist() for x in node.inputs[1:]] == [[0, 1], [4, 2]]
    assert len(node.outputs) == 2
    command(["op", "check", str(path)])


@pytest.mark.filterwarnings("ignore:.*placeholder")
def test_one_operator_serves_nodes_that_differ(command):
    b = Builder()
    b.Fancy(b.Fancy(b.input(X), alpha=2.0), normal(5), beta=3)
    command(hint(b))
    load_plugin("fancy.py")
    assert [len(node.inputs) for node in opsmith.load("my model.onnx").nodes] == [1, 2]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("kind", ["a'b\"$HOME `x`", "two\nlines\x1b", "--help"])
@pytest.mark.posix
def test_a_shell_reads_the_hint_back(kind):
    line = starting_command(kind, Path("a b.onnx"))
    assert line.isprintable()
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True).stdout.split("\0")
    assert {kind, "a b.onnx"} <= set(words)
    assert ("--" in words) == kind.startswith("-")


def test_from_needs_an_operator_that_the_model_lacks(command):
    assert "Those to add are: none" in command("op new Add --from double.onnx", exit_code=1).stderr
    assert "cannot read" in command("op new Add --from absent.onnx", exit_code=1).stderr


def test_a_failure_shows_the_case_the_values_and_the_line(command):
    command("op new Mine --kind elementwise")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("return x * lang", "return 2 * x * lang"))
    output = command("op check mine.py", exit_code=1).output
    for part in "Mine fails: cpu", "on float32[1, 1]", "at [0, 0]: got ", "def formula(self, x):":
        assert part in output
    failed, passed = json.loads(command("op check mine.py Arange --json", exit_code=1).stdout)
    assert (failed["passed"], Path(failed["failure"]["file"]).name, passed["passed"]) == (False, "mine.py", True)


def test_a_file_with_only_a_tuned_kernel_checks_its_operator(command):
    Path("quick.py").write_text(
        "import opsmith\n"
        "from opsmith.ops.activations import Tanh\n"
        "@opsmith.tuned('cpu', Tanh)\n"
        "def quick(op, y, x):\n"
        "    opsmith.lang.copy(y, x)\n"
    )
    output = command("op check quick.py", exit_code=1).output
    assert "Tanh fails" in output
    assert "quick.py:4" in output


def test_check_needs_something_to_check(command):
    Path("empty.py").touch()
    command("op check", exit_code=2)
    assert "defines no operator" in command("op check empty.py", exit_code=1).stderr
    assert "did you mean 'softmax'" in command("op check sofmax", exit_code=1).stderr


def test_list(command):
    command("op new Mine")
    entries = {entry["name"]: entry for entry in json.loads(command("op list --json --plugin mine.py").stdout)}
    assert entries["mine"]["attributes"] == [{"name": "epsilon", "type": "float", "default": "1e-06"}]
    assert entries["mine"]["backends"]["cpu"] == ["float32"]
    assert entries["matmul"]["backends"]["cpu"] == list(NUMBERS)
    for name, expected in ("sum", ["ReduceSum", "SUM", "Sum"]), ("logical_and", ["And", "LOGICAL_AND", "LogicalAnd"]):
        assert [entries[name]["sources"][format] for format in ("onnx", "tflite", "tensorflow")] == [
            [it] for it in expected
        ]
    assert "softmax(x)" in command("op list").output


def test_opencl_is_checked_but_not_for_all_operators_at_once(command, monkeypatch):
    monkeypatch.setattr(registry, "built_in", {"logical_not": registry.built_in["logical_not"]})
    plain, one = (json.loads(command(f"op check {it} --json").stdout)[0]["checks"] for it in ("--all", "logical_not"))
    assert ("opencl" in plain, "opencl" in one) == (False, True)


def test_a_kernel_for_two_backends_still_needs_a_case_on_cpu(command):
    Path("both.py").write_text(
        "import opsmith\n"
        "def never(op, x): return x.shape == (4099,)\n"
        "@opsmith.tuned('opencl', opsmith.ops.logical_not, applies=never)\n"
        "@opsmith.tuned('cpu', opsmith.ops.logical_not, applies=never)\n"
        "def wrong(op, y, x): opsmith.lang.copy(y, x)\n"
    )
    (report,) = json.loads(command("op check both.py --json", exit_code=1).stdout)
    assert "no case meets" in report["failure"]["message"]
