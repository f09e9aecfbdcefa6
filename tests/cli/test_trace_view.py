import base64
import gzip
import json
import re
from pathlib import Path

from tests.tools.report.traces import SAMPLES, sample


def content(name):
    [packed] = re.findall(r'type="application/gzip">([^<]*)<', Path(name).read_text(encoding="utf-8"))
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def test_a_cut_off_capture_shows_the_rest_and_what_was_lost(command):
    sample("made/two_models.tef.json")
    Path("cut.bin").write_bytes((SAMPLES / "made/packet_interleaved.bin").read_bytes()[:-5])
    result = command("trace view cut.bin -o r.html")
    shown = content("r.html")
    assert "MODEL::CONV_2D_0_0" in [kind["name"] for kind in shown["kinds"]]
    assert any("to 861" in line and line in result.stderr for line in shown["problems"])


def test_a_model_file_gives_the_graph(command):
    events = [it for it in sample("tef/tflm_profiler.json") if it["name"] != "MODEL"]
    Path("t.json").write_text(json.dumps(events))
    result = command("trace view t.json -o r.html --model pair.onnx --json")
    assert json.loads(result.stdout)["path"] == "r.html"
    types = [node["type"] for node in content("r.html")["models"][0]["nodes"]]
    assert types == ["input", "input", "Add", "Mul", "output", "output"]


def test_no_page_comes_of_bad_input(command):
    Path("t.json").write_text("[]")
    assert "it is the trace itself" in command("trace view t.json -o t.json", 1).stderr
    for name in "absent", "double.onnx":
        assert name in command(f"trace view {name} -o r.html", 1).stderr
    assert not Path("r.html").exists()
