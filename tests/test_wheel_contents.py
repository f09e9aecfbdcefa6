"""The wheel has the package's every file, its licence, and types that hold a user's program to account."""

import email
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from opsmith.tools.catalogue import stub

CHECKOUT = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.skipif(
    os.environ.get("OPSMITH_TEST_INSTALL") != "1", reason="building downloads packages; set OPSMITH_TEST_INSTALL=1"
)


def test_files_metadata_and_types(tmp_path):
    """One test, so that the wheel is built once however the tests are spread."""
    pytest.importorskip("mypy")
    pytest.importorskip("build")
    site, source = tmp_path / "site", CHECKOUT / "src"

    def python(*arguments, path=""):
        environment = os.environ | {"PYTHONPATH": str(path)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    python("-m", "build", "--outdir", tmp_path, CHECKOUT)
    [path] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(site)
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}

    files = (it for it in (source / "opsmith").rglob("*") if it.is_file() and "__pycache__" not in it.parts)
    assert shipped == {it.relative_to(source).as_posix() for it in files} | {"opsmith/py.typed", stub.PATH}

    [info] = site.glob("*.dist-info")
    metadata = email.message_from_bytes((info / "METADATA").read_bytes())
    assert metadata["License-Expression"] == "Apache-2.0" and "Typing :: Typed" in metadata.get_all("Classifier")
    assert (info / "licenses/LICENSE").read_bytes() == (CHECKOUT / "LICENSE").read_bytes()

    program = shutil.copy(Path(__file__).with_name("typed_program.py"), tmp_path)
    python("-m", "mypy", "--strict", "--cache-dir", os.devnull, program, path=site)
    python(program, path=site)
