import os
import subprocess
import sys
import warnings
from contextlib import suppress
from importlib.metadata import version

import pytest

import opsmith
from opsmith.cli import loading
from opsmith.ir.errors import Error, FallbackWarning


def test_version(command):
    assert version("opsmith") in command("--version").stdout
    assert opsmith.__version__ == version("opsmith")


@pytest.mark.filterwarnings("default")
def test_warning_is_one_line_and_an_error_keeps_its_lines(command, monkeypatch):
    def compile(*_, **__):
        warnings.warn("[b]slow\n  node\x07", FallbackWarning, stacklevel=1)
        raise Error("unsupported:\n  \x1b[2JOdd")

    monkeypatch.setattr(loading, "compile", compile)
    assert command("run double.onnx", exit_code=1).stderr.splitlines() == [
        r"Warning: [b]slow node\x07",
        "Error: unsupported:",
        r"  \x1b[2JOdd",
    ]


def test_ctrl_c_exits_as_a_shell_expects(command, monkeypatch):
    def compile(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(loading, "compile", compile)
    assert command("run double.onnx", exit_code=130).stderr.split() == ["Interrupted."]


@pytest.mark.parametrize("group", ["", "op", "trace", "nnapi"])
def test_help_cuts_no_summary_short(command, group):
    assert "..." not in command(f"{group} --help").stdout.partition("Commands:")[2]


def test_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "opsmith", "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"PIL", "rich", "onnx", "llvmlite"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_shows_only_on_a_terminal(command):
    assert not command("demo").stderr

    screen, terminal = os.openpty()
    arguments = [sys.executable, "-m", "opsmith", "demo"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as run:
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", buffering=0) as file, suppress(OSError):  # Linux ends a terminal with an error.
            while chunk := file.read(4096):
                shown += chunk
        assert b"This is a 3" in run.stdout.read()
    assert b"Compiling digits.onnx" in shown
