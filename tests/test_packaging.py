"""Installed as users install it, the package runs its demo away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from opsmith.tools.catalogue import stub

CHECKOUT = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.skipif(
    os.environ.get("OPSMITH_TEST_INSTALL") != "1", reason="installing downloads packages; set OPSMITH_TEST_INSTALL=1"
)


@pytest.fixture
def installed(tmp_path):
    """Run a program of a fresh virtual environment."""
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    environment = os.environ | {"PYTHONPATH": "", "OPSMITH_CACHE": str(tmp_path / "cache")}
    return lambda name, *arguments: subprocess.check_output(
        [programs / name, *arguments], cwd=tmp_path, env=environment
    )


def test_wheel(installed, tmp_path):
    installed("pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
    [wheel] = tmp_path.glob("opsmith-*-py3-none-any.whl")
    assert zipfile.ZipFile(wheel).read(stub.PATH).decode() == stub.text()
    installed("pip", "install", "--no-compile", wheel)
    assert json.loads(installed("opsmith", "demo", "--json"))["digit"] == 3


@pytest.mark.skipif(not (shutil.which("git") and (CHECKOUT / ".git").exists()), reason="needs git and a clone")
def test_last_commit_from_git(installed):
    installed("pip", "install", "--no-compile", f"git+{CHECKOUT.as_uri()}")
    assert json.loads(installed("opsmith", "demo", "--json"))["digit"] == 3
