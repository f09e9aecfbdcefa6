"""The schedules under Oclgrind, which reports the races and stray accesses that a processor's driver hides.

It also compiles far faster than PoCL, so this is where every option of every schedule is compared with `ref`.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends.opencl.kernels.cases import CASES

pytestmark = [
    pytest.mark.skipif(not shutil.which("oclgrind"), reason="Debian's oclgrind is missing"),
    pytest.mark.usefixtures("opencl"),
]

ROOT = Path(__file__).resolve().parents[4]
IN_GROUPS = ["product of one row/split", "softmax/", "norm/", "argmax/", "attention/32"]


def complaints(tmp_path, runs, sabotage=""):
    """Oclgrind's log, and how the cases ended. `sabotage` is a statement that runs first."""
    log = tmp_path / "oclgrind.log"
    script = f"import sys\nfrom tests.backends.opencl.kernels import cases\n{sabotage}\ncases.main(*sys.argv[1:])"
    options = ["--data-races", "--uniform-writes", "--max-errors", "5", "--num-threads", "1", "--log", log]
    command = ["oclgrind", *options, sys.executable, "-c", script, *runs]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert "on Oclgrind" in ended.stdout, ended.stderr
    return log.read_text() if log.exists() else "", ended


def assert_clean(tmp_path, runs):
    log, ended = complaints(tmp_path, runs)
    assert (log, ended.returncode) == ("", 0), ended.stdout + ended.stderr + log
    assert len(ended.stdout.splitlines()) >= len(runs)


def test_each_schedule_with_and_without_local_memory(tmp_path):
    staged = [f"discrete/{name}/staged 4x4 by 8x8" for name in ("product", "product of halves", "convolution of bytes")]
    direct = [f"mobile/{name}/" for name in ("product of free sizes", "convolution", "depthwise", "transpose")]
    grouped = [f"{device}/{run}" for device in ("discrete", "mobile") for run in IN_GROUPS]
    assert_clean(tmp_path, [*staged, *direct, *grouped])


@pytest.mark.sampled(0)
@pytest.mark.parametrize(("device", "option"), [("discrete", "*"), ("mobile", ""), ("processor", "")])
def test_every_case(tmp_path, device, option):
    assert_clean(tmp_path, [f"{device}/{name}/{option}" for name in CASES])


def printing(old, new):
    return (
        "from opsmith.codegen import opencl_c as c; module = c.module\n"
        f"c.module = lambda *arguments: module(*arguments).replace({old!r}, {new!r})"
    )


@pytest.mark.parametrize(
    ("run", "old", "new", "complaint"),
    [
        ("discrete/softmax/", "barrier(CLK_LOCAL_MEM_FENCE);", "", "data race at local memory"),
        # The results stay right, so only the race detection can tell.
        ("mobile/softmax/", " | CLK_GLOBAL_MEM_FENCE", "", "data race at global memory"),
    ],
    ids=["no barrier", "a weak fence"],
)
def test_a_race_is_reported(tmp_path, run, old, new, complaint):
    log, _ = complaints(tmp_path, [run], printing(old, new))
    assert complaint in log
