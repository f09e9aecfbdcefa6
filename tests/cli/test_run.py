import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "x.txt").write_text("1 3 2")
    (tmp_path / "colours.txt").write_text("red\ngreen\nblue\n")
    Image.new("RGB", (6, 4), (255, 51, 0)).save(tmp_path / "red.png")


def words(result):
    return [line.split() for line in result.stdout.splitlines()]


def outputs(result):
    return json.loads(result.stdout)["outputs"]


def test_shows_values(command):
    assert command("run double.onnx -i x.txt").stdout == "y: float32[1, 3]\n  2 6 4\n"


def test_shortens_long_outputs(command):
    np.save("x.npy", np.arange(12.0).reshape(4, 3))
    assert "  0 2 4 6 8 10 12 14 16 18 ... (from 0 to 22)\n" in command("run double.onnx -i x.npy").stdout


def test_saves_every_output(command):
    np.savez("b.npz", b=[3.0, 4.0])
    Path("a.raw").write_bytes(np.float32([1, 2]).tobytes())
    result = command("run pair.onnx -i a=a.raw -i b.npz -o out.npz --json")
    assert outputs(result)["sum"] == {"dtype": "float32", "shape": [2]}
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"sum": [4, 6], "product": [3, 8]}


def test_ranks_a_picture_with_labels(command):
    result = command("run colour.onnx -i red.png --shape image=1,3,4,4 --labels colours.txt --top 2 --backends cpu")
    assert words(result)[1:] == [["class", "score", "label"], ["0", "1", "red"], ["1", "0.2", "green"]]


def test_image_options(command):
    options = "--resize crop --bgr --pixel-max 255 --mean 1,1,5 --std 2"
    result = command(f"run colour.onnx -i red.png --shape image=1,3,2,2 {options} --json")
    assert np.ravel(outputs(result)["mean"]["values"]).tolist() == [-0.5, 25, 125]


def test_ranks_each_sample(command):
    Path("x.txt").write_text("1 3 2\n9 0 1")
    lines = words(command("run double.onnx -i x.txt --top 1"))
    assert lines[1::3] == [["sample", "0"], ["sample", "1"]]
    assert lines[3::3] == [["1", "6"], ["0", "18"]]
    assert outputs(command("run double.onnx -i x.txt --top 1 --json"))["y"]["top"] == [
        [{"index": 1, "label": None, "score": 6}],
        [{"index": 0, "label": None, "score": 18}],
    ]


def test_json_stays_valid_without_finite_values(command):
    Path("x.txt").write_text("nan -inf 1")
    assert outputs(command("run double.onnx -i x.txt --json"))["y"]["values"] == [["NaN", "-Infinity", 2]]


def test_names_and_labels_are_neither_markup_nor_escapes(command):
    model = onnx.load("double.onnx")
    model.graph.output[0].name = model.graph.node[0].output[0] = "[/bold]\x1b]0;title\x07"
    onnx.save(model, "double.onnx")
    Path("labels.txt").write_text("[red]a[/oops]\n:smile:\n\x1b[2J\u202e\n", encoding="utf-8")
    text = command("run double.onnx -i x.txt --labels labels.txt").stdout
    for shown in (r"[/bold]\x1b]0;title\x07", "[red]a[/oops]", ":smile:", r"\x1b[2J\u202e"):
        assert shown in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.onnx -i x.txt", "absent.onnx"),
        ("red.png -i x.txt", "red.png"),
        ("double.onnx", "'x' (float32[batch, 3]); use --input"),
        ("double.onnx -i absent.npy", "cannot read absent.npy"),
        ("double.onnx -i red.png", "red.png: is an image"),
        ("double.onnx -i x.txt --labels absent.txt", "cannot read absent.txt"),
        ("double.onnx -i x.txt --labels x.txt -o out.npz", "each of the 1 labels"),
        ("double.onnx -i x.txt -o absent/out.npz", "cannot write"),
    ],
)
def test_bad_input_is_one_message(command, arguments, message):
    result = command(f"run {arguments}", exit_code=1)
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr
    assert not result.stdout
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    "option",
    [
        "--top 0",
        "--threads 0",
        "--output out.txt",
        "--shape 1,3",
        "--shape x=1,-3",
        "--shape x=1,3 --shape x=2,3",
        "--mean red",
        "--mean nan",
        "--std 1,0,1",
        "--pixel-max 0",
        "--resize squash",
    ],
)
def test_wrong_call_exits_with_two(command, option):
    assert option.split()[0] in command(f"run double.onnx -i x.txt {option}", exit_code=2).stderr


@pytest.mark.parametrize("name", ["run", "bench"])
def test_a_model_that_gives_a_sequence_is_refused(command, name):
    graph = "(float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x, x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> twice {graph}'), "twice.onnx")
    assert "the output 'y' is list of float32[3]" in command(f"{name} twice.onnx -i x.txt --backends ref", 1).stderr
