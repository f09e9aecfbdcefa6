"""The whole trip, as a user runs it."""

import json
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import opsmith
from tests.on_board import boards, needs_boards

pytestmark = needs_boards


def trip(folder, *options):
    """What it printed, and the spans of its trace."""
    command = [sys.executable, boards.HERE / "trip.py", folder, "--no-browser", *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    # On a busy machine, QEMU may take over a second to start and confirm its trigger.
    assert not [line for line in result.stderr.splitlines() if "did not confirm" not in line]
    assert "The board reads a 3" in result.stdout
    assert (folder / "report.html").stat().st_size > 10_000
    return result.stdout, json.loads((folder / "trace.json").read_text())


def test_two_models_reach_the_report(tmp_path):
    printed, events = trip(tmp_path)
    picture = np.load(tmp_path / "samples.npy")[12:13]
    novelty = opsmith.load(tmp_path / "novelty_int8.osm", rounding="micro")
    distance = opsmith.compile(novelty, backends=["ref"])(picture).item()
    assert np.float32(re.search(r"distance of (\S+)", printed)[1]) == distance > 0
    assert [it["args"]["name"] for it in events if it["name"] == "MODEL"] == ["digits", "novelty"]
    spans = Counter(it["name"] for it in events if it["ph"] == "B")
    assert spans == Counter(it["name"] for it in events if it["ph"] == "E")
    assert spans["INFERENCE::MODEL0"] == spans["INFERENCE::MODEL1"] == 3
    assert any("encode" in it["args"]["layers"] for it in events if it["name"].startswith("MODEL1::"))


@pytest.mark.sampled(0)
@pytest.mark.parametrize(("target", "format"), [("cortex-m55", "ctf"), ("cortex-m33", "text")])
def test_an_instrumented_board_takes_its_trigger_from_the_capture(target, format, tmp_path):
    _, events = trip(tmp_path, "--functions", "--target", target, "--format", format)
    entered = [it["name"].removeprefix("instr::") for it in events if it["ph"] == "B"]
    assert entered[:2] == ["classify", "digits_run"]
    assert [entered.count(name) for name in ("classify", "likeliest", "novelty_run", "serve")] == [3, 3, 3, 0]
