import json
from pathlib import Path

import pytest


def test_reports_what_it_timed(command):
    report = json.loads(command("bench double.onnx --seconds 0.01 --threads 1 --json").stdout)
    assert report["inputs"] == {"x": {"dtype": "float32", "shape": [1, 3]}}
    assert report["threads"] == 1
    assert report["runs"] >= 3
    times = [report["run_seconds"][name] for name in ("minimum", "median", "percentile_90", "maximum")]
    assert times == sorted(times)


def test_given_input_sets_the_batch(command):
    Path("x.txt").write_text("1 2 3\n4 5 6")
    assert "x: float32[2, 3]" in command("bench double.onnx -i x.txt --seconds 0.01").stdout


def test_free_picture_size_must_be_fixed(command):
    assert "--shape" in command("bench colour.onnx", exit_code=1).stderr
    assert "image: float32[1, 3, 8, 6]" in command("bench colour.onnx --shape image=1,3,8,6 --seconds 0.01").stdout


@pytest.mark.parametrize("seconds", ["0", "nan", "inf", "soon"])
def test_time_must_be_positive_and_finite(command, seconds):
    assert "--seconds" in command(f"bench double.onnx --seconds {seconds}", exit_code=2).stderr
