import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

QUICK = "--seconds 0.001 --threads 1"
NAME = '</title><script>"&\x1b[31m'


def save(path, text, first_name=""):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    model.graph.node[0].name = first_name
    onnx.save(model, path)


@pytest.fixture
def scaled(command):
    """`b.onnx` is a tenth too large, from its first layer on."""
    for path, factor in ("a.onnx", 2), ("b.onnx", 2.2):
        save(path, f"(float[n, 3] x) => (float[n, 3] y) <float k = {{{factor}}}> {{ m = Mul(x, k) y = Neg(m) }}", NAME)
    np.save("x.npy", np.float32([[1, 2, 3], [-5, 0, 1]]))
    return lambda options: command(f"compare a.onnx b.onnx --samples x.npy --backends ref {QUICK} {options}").stdout


def test_json(scaled):
    report = json.loads(scaled("--json"), parse_constant=pytest.fail)
    off = pytest.approx({"snr_db": 20, "max_error": 1}, rel=1e-5)
    assert [(it["tensor"], it["accumulated"], it["alone"]) for it in report["layers"]] == [
        ("m", off, off),
        ("y", off, {"snr_db": "Infinity", "max_error": 0}),
    ]
    assert report["first_diverging"] == report["worst_alone"] == NAME
    assert (report["samples"], report["is_random"], report["outputs"]["y"]["top1_agreement"]) == (2, False, 1)
    assert report["b"]["file_bytes"] == Path("b.onnx").stat().st_size
    assert json.loads(scaled("--json --threshold 19"))["first_diverging"] is None


def test_table(scaled):
    text = scaled("")
    assert re.search(r"Neg +20.0 dB +1 +exact +0", text)
    assert re.search(r"First to diverge \(under 60 dB\): .*x1b.* \(Mul\), at 20.0 dB", text)
    assert "\x1b" not in text


def test_page_is_self_contained_and_names_stay_text(scaled):
    scaled("--html report.html")
    tags, links, texts = [], [], []

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name in ("href", "src"))

        def handle_data(self, data):
            texts.append(data)

    Parser().feed(page := Path("report.html").read_text(encoding="utf-8"))
    assert (tags.count("svg"), tags.count("circle"), tags.count("script"), tags.count("link")) == (2, 8, 0, 0)
    assert set(links) == {"#layer0", "#layer1"}
    assert '</title><script>"&\\x1b[31m' in texts
    assert not re.search(r"url\(|@import|\b(nan|inf)\b", page)


def test_lone_model_runs_on_ref_and_cpu_with_random_inputs(command):
    report = json.loads(command(f"compare double.onnx {QUICK} --json").stdout)
    assert (report["a"]["backends"], report["b"]["backends"], report["is_random"]) == (["ref"], ["cpu", "ref"], True)
    assert report["outputs"]["y"]["max_error"] == 0
    assert "seeded random" in command(f"compare pair.onnx --backends ref --backends ref {QUICK}").stdout


def test_shape_and_pictures_serve_a_channels_last_model_too(command):
    save("last.onnx", "(float[1, h, w, 3] in) => (float[1, 3] out) { out = ReduceMean<axes=[1, 2], keepdims=0>(in) }")
    Path("set").mkdir()
    Path("set/.DS_Store").touch()
    Image.new("RGB", (9, 9), (200, 100, 0)).save("set/a.png")
    line = f"compare colour.onnx last.onnx --backends ref {QUICK} --json"
    result = command(f"{line} --shape image=1,3,4,6 --samples set --mean 0.5")
    assert json.loads(result.stdout)["outputs"]["mean"]["max_error"] < 1e-6
    assert ".DS_Store" in result.stderr
    assert "--shape" in command(line, exit_code=1).stderr


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ("--backends ref,cpu", 2, "ref with itself"),
        ("--backends ref --backends ref --backends ref", 2, "at most twice"),
        ("--html double.onnx", 2, "must end in .html"),
        ("--mean 3", 2, "need --samples"),
        ("--html none/a.html", 1, "no folder none"),
        ("none.onnx", 1, "cannot read none.onnx"),
        ("double.onnx --rounding micro", 1, "no rounding"),
        ("--samples none", 1, "cannot read none"),
    ],
)
def test_wrong_call(command, options, exit_code, message):
    assert message in command(f"compare double.onnx {options}", exit_code=exit_code).stderr


def test_a_clip_that_is_written_as_a_narrower_range_is_a_layer(command):
    save("a.onnx", "(float[4] x) => (float[4] y) <float k = {1}> { m = Sin(x) e = Exp(m) c = Min(e, k) y = Neg(c) }")
    np.save("x.npy", np.float32([[1, 2, -1, -2], [0.5, 0, -0.5, 3]]))
    command("quantize a.onnx b.tflite --samples x.npy --override e=0,3 --backends ref")
    report = json.loads(command(f"compare a.onnx b.tflite --samples x.npy --backends ref {QUICK} --json").stdout)
    assert [it["tensor"] for it in report["layers"]] == ["m", "e", "c", "y"] and report["first_diverging"] is None
