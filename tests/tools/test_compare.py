"""Every expected figure is worked out here with NumPy."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opsmith
from opsmith import Quantization, ops
from opsmith.backends.ref import RefBackend
from opsmith.data.samples import Samples
from opsmith.ir.graph import Graph, State, Value
from opsmith.ir.names import RESCALED
from opsmith.tools.compare.comparing import Subject, compare
from opsmith.tools.compare.noise import Noise

RANDOM = np.random.default_rng(1)
WEIGHTS = [RANDOM.normal(size=(4, 4)).astype(np.float32) for _ in range(3)]
ROWS = RANDOM.normal(size=(30, 4)).astype(np.float32)
CUBES = RANDOM.normal(size=(3, 4, 4, 4)).astype(np.float32)


def compared(a, b, samples=ROWS, backends=("ref",)):
    subjects = Subject(a, ["ref"]), Subject(b, backends)
    return compare(*subjects, lambda types: Samples(samples, types), seconds=1e-4, threads=1)


def figures(a, b):
    a = a.astype(np.float64)
    return pytest.approx((10 * np.log10(np.sum(a**2) / np.sum((a - b) ** 2)), np.abs(a - b).max()), rel=1e-3)


def found(difference):
    return difference.snr_db, difference.max_error


def named(value, name):
    return value.builder.name(name, value)


def dense(weights, names=("h0", "h1", "h2"), shape=("batch", 4), first=lambda x: x, last=lambda y: y):
    builder = opsmith.GraphBuilder()
    y = first(builder.input("x", "float32", shape))
    for weight, name in zip(weights, names, strict=True):
        y = named(ops.relu(y @ weight), name)
    builder.output("y", last(y))
    return builder.build()


def layer(x, weight):
    return np.maximum(x @ weight, 0)


def by_tensor(report):
    return {it.tensor: it for it in report.layers}


def test_planted_fault_is_the_first_to_diverge_and_the_only_one_alone():
    faulty = WEIGHTS[1] + np.float32(0.5) * np.eye(4, dtype=np.float32)
    report = compared(dense(WEIGHTS), dense([WEIGHTS[0], faulty, WEIGHTS[2]]))
    h0 = layer(ROWS, WEIGHTS[0])
    a1, b1 = layer(h0, WEIGHTS[1]), layer(h0, faulty)
    a2, b2 = layer(a1, WEIGHTS[2]), layer(b1, WEIGHTS[2])

    layers = by_tensor(report)
    assert found(layers["h0"].accumulated) == (math.inf, 0)
    assert found(layers["h1"].accumulated) == figures(a1, b1)
    assert found(layers["h2"].accumulated) == found(report.outputs["y"]) == figures(a2, b2)
    [culprit] = [it for it in report.layers if it.alone.max_error]
    assert culprit is report.first_diverging is report.worst_alone is report.layers[2]
    assert found(culprit.alone) == figures(h0 @ WEIGHTS[1], h0 @ faulty)
    assert 0 < report.outputs["y"].top1_agreement == np.mean(a2.argmax(1) == b2.argmax(1)) < 1
    assert (report.samples, report.threshold_db, report.a.weight_bytes) == (30, 60, 3 * 16 * 4)


def test_quantized_layers_are_fed_the_float_ones_inputs():
    step, weight_step = 0.125, 0.03125

    def rounded(x, step=step):
        return np.clip(np.rint(x / step), -128, 127) * step

    builder = opsmith.GraphBuilder()
    y = builder.input("input", "int8", ("batch", 4), Quantization(step))
    for number, weight in enumerate(WEIGHTS):
        steps = np.int8(rounded(weight, weight_step) / weight_step)
        product = y @ builder.constant(steps, f"w{number}", Quantization(weight_step))
        y = named(opsmith.quantized(ops.relu(product), "int8", Quantization(step), "onnx"), f"h{number}")
    builder.output("output", y)
    report = compared(dense(WEIGHTS), builder.build())

    a, b = ROWS, rounded(ROWS)
    for it, weight in zip(report.layers, WEIGHTS, strict=True):
        alone, b = (rounded(layer(x, rounded(weight, weight_step))) for x in (rounded(a), b))
        a = layer(a, weight)
        assert (it.operators, found(it.accumulated), found(it.alone)) == (
            "MatMul+Relu",
            figures(a, b),
            figures(a, alone),
        )
    assert found(report.outputs["y"]) == figures(a, b)
    assert (report.threshold_db, report.b.weight_bytes) == (20, 3 * 16)


@pytest.mark.parametrize("fault", [0, 0.5])
def test_equalised_channels_are_no_loss_and_hide_no_fault(fault):
    first, second = np.float32([1e-3, 1, 30, 0.1]), np.float32([100, 0.01, 2, 1])
    faulty = WEIGHTS[0] + np.float32(fault) * np.eye(4, dtype=np.float32)[::-1]
    weights = [faulty * first, WEIGHTS[1] / first[:, None] * second, WEIGHTS[2] / second[:, None]]

    def graph(weights, mark):
        builder = opsmith.GraphBuilder()
        y = builder.input("x", "float32", ("batch", 4))
        for weight, name in zip(weights, (f"0{mark}", f"1{mark}", "2"), strict=True):
            y = named(ops.relu(named(y @ weight, f"p{name}")), f"h{name}")
        builder.output("y", y)
        return builder.build()

    report = compared(graph(WEIGHTS, ""), graph(weights, RESCALED), [ROWS] if fault else ROWS)
    assert [it.is_rescaled for it in report.layers] == [True] * 4 + [False] * 2
    if fault:
        assert report.first_diverging is report.layers[0]
        a, b = ROWS @ WEIGHTS[0], ROWS @ weights[0]
        expected = a * (a * b).sum(0) / (a * a).sum(0)
        size = np.linalg.norm(a) / np.linalg.norm(expected)
        assert found(report.layers[0].alone) == figures(expected * size, b * size)
    else:
        assert min(min(it.alone.snr_db, it.accumulated.snr_db) for it in report.layers) > 100


@pytest.mark.parametrize("size", [4, 2])
def test_channels_last_model_is_the_same_even_where_shapes_cannot_tell(size):
    def to_last(x):
        return ops.transpose(x, (0, 2, 3, 1))

    def graph(is_first):
        builder = opsmith.GraphBuilder()
        y = builder.input("x", "float32", (1, 4, size, size) if is_first else (1, size, size, 4))
        for number, weight in enumerate(WEIGHTS):
            y = ops.transpose(to_last(y) @ weight, (0, 3, 1, 2)) if is_first else y @ weight
            y = named(ops.relu(y), f"h{number}")
        builder.output("y", y)
        return builder.build()

    report = compared(graph(True), graph(False), CUBES[..., :size, :size])
    assert list(by_tensor(report))[1::2] == ["h0", "h1", "h2"]
    assert min(min(it.alone.snr_db, it.accumulated.snr_db) for it in report.layers) > 100
    assert report.outputs["y"].snr_db > 100


def test_output_with_its_sides_swapped_is_no_layout():
    options = {"shape": (1, 4, 4, 4)}
    swapped = dense(WEIGHTS, last=lambda y: ops.transpose(y, (0, 2, 1, 3)), **options)
    report = compared(dense(WEIGHTS, **options), swapped, CUBES)
    y = layer(layer(layer(CUBES, WEIGHTS[0]), WEIGHTS[1]), WEIGHTS[2])
    assert found(report.outputs["y"]) == figures(y, y.swapaxes(1, 2))
    assert "An output is under 60 dB, but no layer is" in " ".join(report.findings())


def test_nan_in_one_layer_is_blamed_on_it_alone():
    spoilt = WEIGHTS[1].copy()
    spoilt[0, 0] = np.nan
    report = compared(dense(WEIGHTS), dense([WEIGHTS[0], spoilt, WEIGHTS[2]]))
    assert [it.alone.snr_db for it in report.layers] == [math.inf] * 2 + [-math.inf] + [math.inf] * 3
    assert report.outputs["y"].top1_agreement == 0


def test_like_infinities_agree():
    noise = Noise()
    noise.add(np.float32([-np.inf, np.nan, 3, 4]), np.float32([-np.inf, np.nan, 3, 4.5]))
    assert (noise.snr_db, noise.max_error) == (pytest.approx(20), 0.5)


def loaded(tmp_path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}'), tmp_path / "m.onnx")
    return opsmith.load(tmp_path / "m.onnx")


def test_sizes_that_depend_on_the_data(tmp_path):
    text = """(float[1, 4] x) => (float[?] y) <float limit = {%s}, int64[1] flat = {4}> {
        row = Reshape(x, flat) above = Greater(row, limit) kept = Compress(row, above) y = Neg(kept) }"""
    a = loaded(tmp_path, text % 0.0)
    assert compared(a, loaded(tmp_path, text % 0.0)).worst_alone is None
    report = compared(a, loaded(tmp_path, text % 0.5))
    assert (report.first_diverging.tensor, report.outputs["y"].snr_db) == ("above", -math.inf)
    assert [it.tensor for it in report.layers if it.alone.max_error] == ["above"]


def test_state_starts_afresh_for_each_sample():
    def graph(start):
        x, before = (Value(opsmith.TensorType("float32", (1, 4)), name) for name in ("x", "memory"))
        after = ops.relu(x) + before
        return Graph({"x": x}, {"y": after}, state={"memory": State(before, after, np.full((1, 4), start, "f"))})

    y = np.maximum(ROWS, 0)
    assert found(compared(graph(1), graph(1.5)).layers[-1].alone) == figures(y + 1, y + 1.5)


def test_each_side_runs_on_its_own_backend():
    class Swapping(RefBackend):
        name = "swapping"

        def refusal(self, node):
            return None if node.op.kind == "Tanh" else "it has only Tanh"

        def prepare(self, graph, threads):
            outputs = {name: ops.sigmoid(y.node.inputs[0]) for name, y in graph.outputs.items()}
            return super().prepare(Graph(graph.inputs, outputs), threads)

    graph = dense(WEIGHTS, first=ops.tanh)
    with pytest.warns(opsmith.FallbackWarning):
        report = compared(graph, graph, backends=[Swapping(), "ref"])
    assert [it.operators for it in report.layers if it.alone.max_error] == ["Tanh"]
    assert found(report.first_diverging.alone) == figures(np.tanh(ROWS), 1 / (1 + np.exp(-ROWS)))


def test_model_that_onnx_runtime_quantized(tmp_path, rng):
    import onnxruntime
    from onnxruntime import quantization

    weights = {name: rng.normal(size=(4, 4, 1, 1)).astype(np.float32) for name in ("u", "v")}
    nodes = [
        helper.make_node("Conv", ["x", "u"], ["c"], "conv1"),
        helper.make_node("Relu", ["c"], ["r"], "relu"),
        helper.make_node("Conv", ["r", "v"], ["y"], "conv2"),
    ]
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 4, 4, 4))] for name in "xy")
    graph = helper.make_graph(nodes, "g", x, y, [numpy_helper.from_array(it, name) for name, it in weights.items()])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "a.onnx")

    class Reader(quantization.CalibrationDataReader):
        samples = iter(CUBES[:, None])

        def get_next(self):
            return next(({"x": x} for x in self.samples), None)

    quantization.quantize_static(tmp_path / "a.onnx", tmp_path / "b.onnx", Reader())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = (onnxruntime.InferenceSession(tmp_path / name, options) for name in ("a.onnx", "b.onnx"))
    a, b = (np.array([session.run(None, {"x": x[None]}) for x in CUBES]) for session in sessions)

    first, second = compared(opsmith.load(tmp_path / "a.onnx"), opsmith.load(tmp_path / "b.onnx"), CUBES).layers
    assert (first.name, first.tensor, first.operators, second.name) == ("conv1", "r", "Conv+Relu", "conv2")
    assert found(second.accumulated) == figures(a, b)
    assert first.alone == first.accumulated


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            "(float[1, 5] x) => (float[1, 4] y) <float[5, 4] w = {ZEROS}> { y = MatMul(x, w) }",
            r"sample 0: the input 'x' is float32\[1, 4\] here, but",
        ),
        ("(float[1, 4] p, float[1, 4] q) => (float[1, 4] y) { y = Add(p, q) }", "inputs do not match"),
        ("(float[1, 4] x) => (float[1, 4] p, float[1, 4] q) { p = Neg(x) q = Abs(x) }", "outputs do not match"),
        ("(float[1, 4] x) => (float[1, 1] y) { y = ReduceSum(x) }", r"the output 'y' is float32\[batch, 4\], but"),
    ],
)
def test_unlike_models_are_refused(tmp_path, other, message):
    with pytest.raises(opsmith.Error, match=message):
        compared(dense(WEIGHTS), loaded(tmp_path, other.replace("ZEROS", ",".join("0" * 20))))


@pytest.fixture(scope="module")
def uneven():
    """A depthwise layer whose gains spread a thousandfold, which the next layer undoes, so that it is equalised."""
    random, gains = np.random.default_rng(0), np.geomspace(0.03, 30, 4)
    weights = {
        "first": random.normal(size=(4, 4, 3, 3)) / 6,
        "each": (random.uniform(0.5, 1, (4, 1, 3, 3)).T * gains).T / 4,
        "mix": random.normal(size=(4, 4, 1, 1)) / gains[:, None, None],
        "dense": random.normal(size=(64, 5)),
    }
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 4, 4, 4] x) => (float[1, 5] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, first) r = Relu(c) d = Conv<group = 4, pads = [1, 1, 1, 1]>(r, each)
        e = Relu(d) m = Conv(e, mix) s = Add(m, x) f = Flatten(s) y = MatMul(f, dense) }""")
    model.graph.initializer.extend(numpy_helper.from_array(it.astype("f"), name) for name, it in weights.items())
    return model


@pytest.mark.parametrize("suffix", [".osm", ".onnx", ".tflite", ".armnn"])
def test_quantized_model_keeps_its_layers_through_a_file(uneven, suffix, tmp_path):
    onnx.save(uneven, tmp_path / "float.onnx")
    graph = opsmith.load(tmp_path / "float.onnx")
    small = opsmith.quantize(graph, CUBES, backends=["ref"], report=None)
    opsmith.save(small, tmp_path / f"small{suffix}")
    report = compared(graph, opsmith.load(tmp_path / f"small{suffix}"), CUBES)
    layers = by_tensor(report)
    assert list(layers) == ["r", "e", "m", "s", "y"]
    assert layers["e"].is_rescaled
    # Eight bits give about 40 dB. A wrong match, layout or factor gives about 0.
    assert min(min(it.alone.snr_db, it.accumulated.snr_db) for it in report.layers) > 25
