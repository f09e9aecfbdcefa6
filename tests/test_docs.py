"""Runs the code on each page of the docs that asks for it, in a process and a folder of its own.

In order: a python block whose first line is `# name.py` is written to that file, any other runs in the page's one
namespace, and an sh block runs with `bash -e`. Other blocks, such as bash ones, are only shown.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[1] / "docs"
README = DOCS.with_name("README.md")
MARK = "<!-- The tests run the code on this page. -->"
PAGES = [page for page in (README, *sorted(DOCS.rglob("*.md"))) if MARK in page.read_text(encoding="utf-8")]
BLOCK = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_page(page):
    """In the page's process, whose main module is the page's namespace."""
    text, main = page.read_text(encoding="utf-8"), type(sys)("__main__")
    sys.modules["__main__"] = main
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "sh":
            subprocess.run(["bash", "-e", "-c", code], check=True)
        elif language == "python" and (file := re.match(r"# ([\w-]+\.py)\n", code)):
            Path(file[1]).write_text(code, encoding="utf-8")
            sys.path_importer_cache.pop(str(Path.cwd()), None)  # it may have listed the folder already
        elif language == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's lines
            exec(compile(padding + code, page, "exec"), vars(main))


def outcome(page, tmp_path):
    programs, folder = tmp_path / "programs", tmp_path / "work"
    programs.mkdir()
    folder.mkdir()
    if page == README:  # which is followed in a clone
        (folder / "src").symlink_to(README.with_name("src"))
    for name, arguments in ("python", ""), ("opsmith", "-P -m opsmith"):
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n', "utf-8")
        (programs / name).chmod(0o755)
    # A page may rewrite a file within a second, which cached bytecode would miss.
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-u", __file__, page]
    return subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )


pytestmark = pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="needs bash")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, request):
    if page.name.startswith("opencl"):
        request.getfixturevalue("opencl")
    result = outcome(page, tmp_path)
    assert result.returncode == 0, result.stdout


def test_the_guide_to_backends_is_run_and_shows_the_example_package():
    page = DOCS / "add-a-backend.md"
    assert page in PAGES
    backend = DOCS.parent / "examples/plugin/opsmith_example/backend.py"
    assert backend.read_text(encoding="utf-8") in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("```python\n# a.py\nb = 1\n```\n```python\nimport a\n```\n```python\nassert a.b\n```\n", True),
        ("```python\n# a.py\n1 / 0\n```\n```text\n1 / 0\n```\n```sh\ntest -f a.py\nopsmith --help\n```\n", True),
        ("```python\n1 / 0\n```\n", False),
        ("```sh\nfalse\ntrue\n```\n", False),
    ],
)
def test_the_convention(text, passes, tmp_path):
    (tmp_path / "page.md").write_text(text, encoding="utf-8")
    assert (outcome(tmp_path / "page.md", tmp_path).returncode == 0) == passes


if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())
    this_module = sys.modules["__main__"]  # kept alive once the page takes its name
    run_page(Path(sys.argv[1]))
