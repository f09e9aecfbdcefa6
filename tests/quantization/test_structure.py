"""What must survive: masks, sizes, integers, control flow and state. And what is refused."""

import numpy as np
import pytest

import opsmith
from benchmarks import store
from opsmith import ops
from opsmith.ir.graph import Graph, State, Value
from tests.quantization.networks import built, convnet, inputs_for, kinds, parsed, quantize, snr
from tests.support import kernel_kinds, normal

MODELS = store.SHARED / "models"


def transformer(rng, hide, outlier=1):
    builder = opsmith.GraphBuilder()
    tokens, mask = builder.input("tokens", "int64", (1, "n")), builder.input("mask", "int64", (1, "n"))
    outliers = np.where(np.arange(32) == 3, outlier, 1).astype(np.float32)
    x = ops.standardize(ops.gather(normal(rng, 50, 32), tokens)) * outliers
    q, k, v = (x @ (normal(rng, 32, 32) / outliers[:, None] / 8) for _ in range(3))
    mixed = ops.softmax(q @ k.transpose((0, 2, 1)) + (1 - mask.astype("float32")) * hide) @ v
    builder.output("y", ops.standardize(mixed @ normal(rng, 32, 32) + normal(rng, 32)))
    return builder.build()


def sentences(rng, hidden):
    return [{"tokens": rng.integers(50, size=(1, n)), "mask": np.int64([np.arange(n) >= hidden])} for n in range(8, 24)]


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("hide", [-1e4, -3.4e38])
@pytest.mark.parametrize("full_integer", [False, True])
def test_a_mask_works_though_no_sample_used_it(hide, full_integer, rng):
    graph = transformer(rng, hide)
    small, report = quantize(graph, sentences(rng, hidden=0), full_integer=full_integer)
    assert small.inputs["tokens"].type == graph.inputs["tokens"].type and report.float_nodes
    assert snr(graph, small, sentences(rng, hidden=6)) > 25


def test_a_transformers_products_are_integer_and_its_attention_is_fused(rng):
    graph, samples = transformer(rng, -1e4, outlier=20), sentences(rng, hidden=2)
    small, _ = quantize(graph, samples)
    launches = kernel_kinds(small)
    assert launches.count("integer_matmul") == 4 and "matmul" not in launches
    assert kinds(small).count("Quantize") == 2  # one for queries, keys and values together
    assert snr(graph, small, samples) > snr(graph, quantize(graph, samples, equalize=False)[0], samples) + 10


def test_a_mask_that_is_an_input_stays_float(rng):
    graph = built(lambda _, x, mask: ops.softmax(x @ normal(rng, 8, 8) + mask), x=(4, 8), mask=(4, 8))
    samples = [it | {"mask": np.float32(-1e9) * (it["mask"] > 0.5)} for it in inputs_for(graph, rng)]
    assert snr(graph, quantize(graph, samples)[0], samples) > 28


@pytest.mark.parametrize("full_integer", [False, True])
def test_sizes_and_positions_stay_exact(full_integer, rng, tmp_path):
    text = """(float[n, 8] x, float[3] places) => (float[3, 8] y, int64[n] best) <float[1] third = {0.334}> {
        h = MatMul(x, w)
        best = ArgMax <axis = 1, keepdims = 0> (h)
        size = Shape <end = 1> (x)
        real = Cast <to = 1> (size)
        part = Mul(real, third)
        moved = Add(places, part)
        rows = Cast <to = 7> (moved)
        y = Gather(h, rows)
    }"""
    graph = parsed(text, tmp_path, w=normal(rng, 8, 8))
    samples = [{"x": normal(rng, n, 8), "places": np.float32([0, 301, 598])} for n in (900, 1000)]
    small, report = quantize(graph, samples, full_integer=full_integer)
    assert snr(graph, small, samples) > 30 and report.outputs["best"].snr > 13  # under 5% of the labels differ


def test_weights_shrink_inside_control_flow(rng, tmp_path):
    text = """(float[4, 32] x, bool flag) => (float[4, 32] y) {
        h = MatMul(x, w)
        g = If(flag) <then_branch = a () => (float[4, 32] p) { p = MatMul(h, v) },
                      else_branch = b () => (float[4, 32] q) { q = Relu(h) }>
        y = MatMul(g, u)
    }"""
    graph = parsed(text, tmp_path, **{name: normal(rng, 32, 32) / 6 for name in "wvu"})
    samples = [{"x": normal(rng, 4, 32), "flag": np.array(n % 2 == 0)} for n in range(8)]
    small, report = quantize(graph, samples)
    assert snr(graph, small, samples) > 30
    assert report.bytes_after < report.bytes_before / 3


def test_state_is_carried_while_calibrating_and_afterwards(rng):
    x, before = (Value(opsmith.TensorType("float32", (1, 16)), name) for name in ("x", "memory"))
    after = before * 0.9 + abs(x) @ abs(normal(rng, 16, 16))
    state = {"memory": State(before, after, np.zeros((1, 16), np.float32))}
    graph = Graph({"x": x}, {"y": after @ normal(rng, 16, 16)}, state=state)
    samples = inputs_for(graph, rng, 10)
    small, _ = quantize(graph, samples)
    assert (list(small.inputs), list(small.outputs), list(small.state)) == (["x"], ["y"], ["memory"])
    assert snr(graph, small, samples) > 28
    assert snr(graph, quantize(graph, samples, budget=50)[0], samples) > 49


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("full_integer", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "tflite/mlperf_resnet8_float.tflite",
        "tflite/mnist_lstm_float.tflite",
        "onnx/dtln_stage1.onnx",
        "onnx/sentence_split_bilstm.onnx",
        "caffe/mtcnn_det2.caffemodel",
    ],
)
def test_published_models_keep_their_recorded_answers(name, full_integer):
    if not (path := MODELS / name).exists():
        pytest.skip(f"there is no {path}")
    recorded = np.load(path.with_suffix(".expected.npz"))
    inputs = {key[3:]: recorded[key] for key in recorded if key.startswith("in:")}
    graph = opsmith.load(path.with_suffix(".prototxt"), weights=path) if "caffe" in name else opsmith.load(path)
    small, report = quantize(graph, [inputs], full_integer=full_integer)
    assert report.bytes_before > 3 * report.bytes_after
    for key, actual in opsmith.compile(small, backends=["ref"]).run(inputs).items():
        assert np.linalg.norm(actual - recorded[f"out:{key}"]) < 0.1 * np.linalg.norm(recorded[f"out:{key}"])


def test_the_loss_is_printed_unless_it_is_taken(rng, tmp_path, capsys):
    graph = convnet(rng, tmp_path)
    opsmith.quantize(tmp_path / "network.onnx", inputs_for(graph, rng, 2), backends=["ref"])
    assert "output 'y': signal to noise" in capsys.readouterr().err


@pytest.mark.parametrize("scheme", ["qasymm_s8", "weights8", "weights4"])
def test_a_quantized_model_is_said_to_be(scheme, rng, tmp_path):
    graph = convnet(rng, tmp_path)
    samples = inputs_for(graph, rng, 1)
    with pytest.raises(opsmith.Error, match="already quantized"):
        quantize(quantize(graph, samples, scheme)[0], samples)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"scheme": "int8"}, "scheme must be one of qasymm_s8"),
        ({"calibration": None}, "calibration must be one of"),
        ({"percentile": 101}, "percentile must be"),
        ({"budget": float("nan")}, "budget is a signal to noise"),
        ({"budget": 30, "samples": None}, "a budget needs samples"),
        ({"overrides": {"rr": (0, 1)}}, "'rr' names no tensor that .*; the nearest are 'r'"),
        ({"overrides": {"b": (0, 1)}}, "'b' names no computed float32 tensor"),
        ({"overrides": {"r": (1, 0)}}, "override for 'r' must be two finite numbers"),
        ({"overrides": {"r": (0, np.inf)}}, "override for 'r' must be two finite numbers"),
        ({"overrides": [1]}, "overrides must be a dict"),
        ({"overrides": {"r": (0, 1)}, "scheme": "float16"}, "no ranges to override"),
        ({"integer_io": True, "scheme": "weights8"}, "no integer tensors"),
        ({"samples": []}, "no samples"),
        ({"samples": [{"x": np.zeros((1, 3, 8, 9), np.float32)}]}, "sample 0.*'x'"),
        ({"samples": [{"x": np.full((1, 3, 8, 8), np.nan, np.float32)}]}, "sample 0.*NaN"),
    ],
)
def test_bad_input(options, complaint, rng, tmp_path):
    graph = convnet(rng, tmp_path)
    with pytest.raises(opsmith.Error, match=complaint):
        opsmith.quantize(graph, **{"samples": inputs_for(graph, rng, 1), "backends": ["ref"]} | options)


def test_weights_that_are_not_finite_are_refused(rng):
    graph = built(lambda b, x: b.name("broken", x @ np.full((4, 4), np.nan, np.float32)), x=(1, 4))
    with pytest.raises(opsmith.Error, match=r"'broken'.*NaN"):
        quantize(graph, inputs_for(graph, rng, 1))
