import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from opsmith.cli import profile_table
from opsmith.tools import limits, profile
from tests.llm.chatting import write_tiny_llama


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(limits, "host_limits", lambda threads: limits.HostLimits(threads, 1e3, 1e15))
    monkeypatch.setattr(profile, "_WARM_UP_SECONDS", 0.001)


def save(name, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(it, key) for key, it in weights.items())
    onnx.save(model, name)


@pytest.fixture
def dense(command):
    text = """(float[batch, 16] x) => (float[batch, 4] y) {
        [first] a = MatMul(x, u)  [act] b = Relu(a)  [second] y = MatMul(b, v)
    }"""
    save("dense.onnx", text, u=np.ones((16, 32), np.float32), v=np.ones((32, 4), np.float32))
    return "profile dense.onnx --threads 1 --runs 3"


def test_figures_are_in_the_files_names_and_for_the_sizes_that_ran(command, dense):
    np.save("x.npy", np.ones((5, 16), np.float32))
    report = json.loads(command(f"{dense} -i x.npy --json").stdout)
    first, second = report["layers"]
    assert (first["names"], first["type"], first["backend"]) == (["first", "act"], "MatMul+Relu", "cpu")
    assert (second["flops"], second["weight_bytes"]) == (2 * 5 * 32 * 4, 4 * 32 * 4)
    assert second["bytes"] == 4 * (5 * 32 + 32 * 4 + 5 * 4)
    assert second["arena_bytes"] >= 4 * 5 * 32
    assert first["share"] + second["share"] == pytest.approx(1)
    assert (report["threads"], report["runs"]) == (1, 3)


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_a_lookup_does_not_count_its_whole_table(backend, command):
    text = "(int64[3] ids) => (float[3, 8] y) { y = Gather(table, ids) }"
    save("lookup.onnx", text, table=np.ones((1000, 8), np.float32))
    [layer] = json.loads(command(f"profile lookup.onnx --runs 1 --backends {backend} --json").stdout)["layers"]
    assert (layer["bytes"], layer["weight_bytes"]) == (3 * 8 + 2 * 3 * 8 * 4, 1000 * 8 * 4)


def test_the_table_says_why_a_peak_is_passed(command, dense):
    lines = command(f"{dense} --backends ref --top 2").stdout.splitlines()
    assert lines[1].split()[:4] == ["layer", "type", "time", "share"]
    assert [line.split()[-1:] for line in lines[2:5]] == [["ref"], ["ref"], []]
    assert "Winograd" in lines[-1] and "in a cache" not in "".join(lines)


def test_the_table_fits_a_narrow_terminal(monkeypatch, capsys):
    layer = profile.Layer(["model/" * 9 + "end"], "DEPTHWISE_CONV_2D", "cpu", [0], 1, 1e-4, 10**7, 10**6, 999, 10**6)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    profile_table.print_profile("m", profile.Profile(1, 1e-4, [layer]), [layer], limits.HostLimits(1, 2e11, 4e10))
    row = capsys.readouterr().out.splitlines()[2]
    assert len(row) <= 80
    assert re.fullmatch(r"\.\.\.\S*/end 100.0 us 100.0% 100.0 50% 10.0 25% 976.6 KiB cpu", " ".join(row.split()))


def test_every_format_holds_the_same_runs(command, dense):
    command(f"{dense} --trace t.json --ctf ctf --html r.html")
    command("trace convert ctf -o again.json")
    events = json.loads(Path("t.json").read_text())
    assert events == json.loads(Path("again.json").read_text())
    begun = [it["name"] for it in events if it["ph"] == "B"]
    assert begun == ["INFERENCE::MODEL", "MODEL::MatMul+Relu_0_0", "MODEL::MatMul_0_1"] * 3
    assert "<title>dense.onnx</title>" in Path("r.html").read_text(encoding="utf-8")


def test_a_loop_longer_than_a_usual_buffer_is_counted_whole(command):
    text = """(float[2] x) => (float[2] y) {
        y = Loop(turns, "", x) <body = b (int64 n, bool go, float[2] a) => (bool on, float[2] c) {
            on = Identity(go)  [turn] c = Tanh(a)
        }>
    }"""
    save("loop.onnx", text, turns=np.array(33_000))
    result = command("profile loop.onnx --runs 1 --json")
    assert [it["calls"] for it in json.loads(result.stdout)["layers"] if "turn" in it["names"]] == [33_000]
    assert not result.stderr
    assert "lower --runs" in command("profile loop.onnx --runs 1000", 1).stderr


def test_a_language_model_decodes_one_token(command):
    Path("tiny").mkdir()
    write_tiny_llama(Path("tiny"))
    config = json.loads(Path("tiny/config.json").read_text())
    report = json.loads(command("profile tiny --runs 2 --prompt-tokens 3 --context 4 --backends ref --json").stdout)
    assert 2 * config["vocab_size"] * config["hidden_size"] in [it["flops"] for it in report["layers"]]
    assert "do not fit" in command("profile tiny --prompt-tokens 4 --context 4 --backends ref", 1).stderr


def test_a_model_that_computes_nothing(command):
    save("none.onnx", "(float[2] x) => (float[2] x) {}")
    assert "Times are medians of one run" in command("profile none.onnx --runs 1 --html r.html").stdout


def test_wrong_calls(command, dense):
    assert "for language models" in command(f"{dense} --prompt-tokens 3", 2).stderr
    assert "cannot write no/r.html" in command(f"{dense} --html no/r.html", 1).stderr
    assert "it is the model" in command(f"{dense} --trace dense.onnx", 1).stderr
    assert "--shape" in command("profile colour.onnx", 1).stderr
