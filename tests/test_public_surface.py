"""docs/api.md lists the public surface: no more than the code has, and no less."""

import ast
import re
import subprocess
import sys
from importlib import resources

import pytest
from click.testing import CliRunner

import opsmith
from opsmith.cli import demo
from opsmith.cli.main import main
from opsmith.ir import registry
from tests import surface

ROOT = surface.PAGE.parents[1]
SECTIONS = surface.listed()
MODULES = surface.modules()
ADVICE = "If that is meant, `python -m tests.surface` updates docs/api.md. What was released may only grow."


def differences(title):
    stated, present = surface.lines(SECTIONS[title]), surface.lines(surface.in_code(title, SECTIONS[title]))
    added = set() if title == surface.OPERATORS else present - stated  # docs/operators.md lists a new one
    return [*(f"gone or changed: {it}" for it in sorted(stated - present)), *(f"add: {it}" for it in sorted(added))]


@pytest.mark.parametrize("title", list({**SECTIONS, **surface.DESCRIBERS}))
def test_the_page_and_the_code_agree(title):
    if found := differences(title):
        pytest.fail("\n".join([f"The code differs from the section {title}:", *found, ADVICE]), pytrace=False)


def option(command, name):
    return next(it for it in main.commands[command].params if it.name == name)


@pytest.mark.parametrize(
    ("title", "change", "expected"),
    [
        ("`opsmith`", lambda it: it.delattr(opsmith.Model, "session"), "gone or changed: session()  (under Model)"),
        ("`opsmith`", lambda it: it.setattr(opsmith.Model, "warm", 1, raising=False), "add: warm  (under Model)"),
        ("`opsmith`", lambda it: it.delattr(opsmith.Graph, "constants"), "gone or changed: constants()"),
        ("`opsmith`", lambda it: it.setitem(opsmith.compile.__kwdefaults__, "threads", 1), "threads=1"),
        ("`opsmith.nn`", lambda it: it.setattr(opsmith.nn, "__all__", [*opsmith.nn.__all__, "calls"]), "add: calls"),
        ("`opsmith.ops`", lambda it: it.delitem(registry.built_in, "relu"), "gone or changed: relu(x)"),
        ("`opsmith.ops`", lambda it: it.setitem(registry.built_in, "elu", registry.built_in["relu"]), "elu(x, alpha"),
        ("Commands", lambda it: it.setattr(option("run", "top"), "opts", ["--best"]), "add: --best K"),
        ("Commands", lambda it: it.setattr(option("run", "threads"), "default", 1), "add: --threads N (1)"),
    ],
)
def test_a_change_is_noticed(title, change, expected, monkeypatch):
    change(monkeypatch)
    assert expected in "\n".join(differences(title))


def test_new_operators_and_internal_members_need_no_line(monkeypatch):
    before = differences(surface.OPERATORS) + differences("`opsmith`")
    monkeypatch.setitem(registry.built_in, "new", registry.built_in["relu"])
    monkeypatch.setattr(opsmith.Graph, "helper", 1, raising=False)
    assert differences(surface.OPERATORS) + differences("`opsmith`") == before


def test_every_module_is_an_attribute():
    subprocess.run([sys.executable, "-c", "; ".join(["import opsmith", *MODULES])], check=True)


def test_the_demo_is_where_the_page_says():
    paths = re.findall(r"`(data/[\w/.]+)`", surface.PAGE.read_text("utf-8"))
    assert len(paths) == 2 and all(resources.files("opsmith").joinpath(path).is_file() for path in paths)


def test_exit_statuses(monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    monkeypatch.setattr(demo.demo, "callback", interrupt)
    calls = {"Success": "--help", "A bad model": "run absent.onnx", "A wrong call": "run", "Ctrl-C": "demo"}
    stated = re.findall(r"(?m)^\| (\d+) \| (.*) \|$", surface.PAGE.read_text("utf-8"))
    for (status, meaning), (start, line) in zip(stated, calls.items(), strict=True):
        assert meaning.startswith(start) and CliRunner().invoke(main, line).exit_code == int(status)


def is_public(path):
    """Whether a dotted name leaves the public modules by a public name. Users add to `ops`."""
    module = max((it for it in MODULES if f"{path}.".startswith(f"{it}.")), key=len)
    name = path.removeprefix(module).lstrip(".").partition(".")[0]
    if module == "opsmith.ops":
        return f"{module}.{name}" not in sys.modules or name in registry.built_in
    return not name or name in map(surface.name_of, SECTIONS[f"`{module}`"])


def internal_names(code):
    """Those of opsmith that the code imports, or reaches through what it imports."""
    nodes, bound, used = list(ast.walk(ast.parse(code))), {"opsmith": "opsmith"}, set()
    for node in nodes:
        if isinstance(node, ast.Import):
            used |= {it.name for it in node.names}
            bound |= {it.asname: it.name for it in node.names if it.asname}
        elif isinstance(node, ast.ImportFrom):
            names = {it.asname or it.name: f"{node.module}.{it.name}" for it in node.names}
            bound |= names
            if node.module.partition(".")[0] == "opsmith" and node.module not in MODULES:
                return [node.module]
            used |= set(names.values())
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            used |= {f"{bound[first]}.{rest}"} if first in bound and re.fullmatch(r"[\w.]+", rest) else set()
    return sorted(path for path in used if path.partition(".")[0] == "opsmith" and not is_public(path))


def programs():
    """Each page's blocks count as one program."""
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md"):
        yield page, "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8")))
    for path in ROOT.glob("examples/**/*.py"):
        yield path, path.read_text("utf-8")
    for path in ROOT.glob("src/opsmith/tools/scaffold/templates/*"):
        yield path, path.read_text("utf-8").replace("$", "")


def test_docs_examples_and_templates_use_only_public_names():
    found = {str(path.relative_to(ROOT)): internal_names(code) for path, code in programs()}
    assert len(found) > 40 and not {path: names for path, names in found.items() if names}


@pytest.mark.parametrize(
    "code",
    [
        "import opsmith.ir.graph",
        "from opsmith.ir.graph import Graph",
        "from opsmith import formats",
        "from opsmith.ops.softmax import Softmax",
        "from opsmith import lang as k\nk.tracer.target()",
        "opsmith.backends.catalogue.names()",
    ],
)
def test_an_internal_name_is_noticed(code):
    assert internal_names(code)
