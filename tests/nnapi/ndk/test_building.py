"""`opsmith nnapi build`, and real clients of what it makes."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from opsmith import Error
from opsmith.nnapi.ndk import building

HERE = Path(__file__).parent
needs_libpython = pytest.mark.skipif(not building.shared_python(), reason="needs a shared libpython")


def run(command, folder, **variables):
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def built(name, folder):
    program = folder.parent / name
    flags = "-Wall", "-Werror", "-pthread", f"-I{folder}", f"-L{folder}", "-lneuralnetworks", "-lm"
    subprocess.run(["cc", HERE / f"{name}.c", "-o", program, *flags], check=True)
    return program


@pytest.fixture(scope="module")
def program(folder):
    return built("client", folder)


@needs_libpython
def test_a_c_program(program, folder):
    done = run([program], folder, PATH="", PYTHONPATH="", LANG="C.UTF-8", OPSMITH_NNAPI_BACKENDS="cpu")
    assert (done.returncode, done.stdout, done.stderr) == (0, "all match\n", "")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_pytorch(folder):
    done = run([sys.executable, HERE / "torch_client.py"], folder, OPSMITH_NNAPI_BACKENDS="cpu")
    assert (done.returncode, done.stdout) == (0, "all match\n"), done.stderr


@needs_libpython
@pytest.mark.parametrize("thread", ["main", "another"])
def test_a_c_program_may_exit_with_work_in_flight(folder, tmp_path, thread):
    done = run([built("exiting", folder), thread], folder, OPSMITH_CACHE=str(tmp_path))
    assert (done.returncode, done.stdout) == (7, "old shape: 1, new shape: 9\n"), done.stderr
    assert "nothing can be compiled while the program exits" in done.stderr


FAULTY_PLUGIN = """
import opsmith

class Faulty(opsmith.Operator):
    source_names = {"nnapi": "EXP"}

    def infer(self, x):
        return x

    def reference(self, x):
        raise LookupError("out of ideas")
"""


@needs_libpython
def test_an_exception_in_a_plugin_is_a_failed_operation(folder, tmp_path):
    (plugin := tmp_path / "faulty.py").write_text(FAULTY_PLUGIN)
    done = run([built("exiting", folder), "main"], folder, OPSMITH_NNAPI_PLUGINS=str(plugin))
    assert "Execution_compute(execution_for(1)) gave 5" in done.stdout and "out of ideas" in done.stderr


@needs_libpython
def test_a_bad_setting_makes_the_device_unavailable(program, folder):
    done = run([program], folder, OPSMITH_NNAPI_THREADS="many")
    assert "gave 9" in done.stdout and "OPSMITH_NNAPI_THREADS must be a whole number, not 'many'" in done.stderr


@needs_libpython
def test_the_home_of_another_python_does_not_end_the_program(program, folder, tmp_path):
    done = run([program], folder, PYTHONHOME=str(tmp_path))
    assert "gave 9" in done.stdout and "unset PYTHONHOME" in done.stderr


def test_without_a_shared_libpython(program, tmp_path, monkeypatch):
    monkeypatch.setattr(building, "shared_python", lambda: None)
    monkeypatch.setattr(sys, "executable", '/odd "name\\ ??/ é\n/python')
    with pytest.warns(UserWarning, match="only Python programs"):
        building.build(tmp_path)
    done = run([program], tmp_path)
    assert "gave 9" in done.stdout and f"no libpython for {sys.executable}" in done.stderr


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("compiler", "message"), [("no-such-cc", "was not found"), ("false", "made no library")])
def test_a_bad_compiler_leaves_nothing(tmp_path, monkeypatch, compiler, message):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(Error, match=message):
        building.build(tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("folder")
def test_no_compiler_and_one_that_is_not_a_program(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Error, match="no cc, gcc or clang was found"):
        building.build(tmp_path / "out")
    (tmp_path / "cc").touch(0o755)
    with pytest.raises(Error, match="cannot run the C compiler"):
        building.build(tmp_path / "out")
    assert not (tmp_path / "out").exists()
