"""Quantized graphs, as pairs that ONNX Runtime fuses and that our reader folds back."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

import opsmith
from opsmith import Quantization, ops
from tests.formats.models import Builder, floats, ints, load
from tests.formats.onnx.writing.support import check_graph, kinds, on_ref, run, session, written
from tests.formats.tflite.models import LiteRT
from tests.quantization.networks import parsed
from tests.support import assert_close, graph_of, normal


@pytest.fixture
def network(rng):
    b = Builder()
    x = b.input(normal(rng, 4, 32, 6, 6), ("batch", 32, 6, 6))
    x = b.Relu(b.Conv(x, normal(rng, 64, 32, 3, 3) / 17, normal(rng, 64), pads=[1] * 4))
    y = b.Clip(b.Conv(x, normal(rng, 64, 64, 1, 1) / 8), np.float32(0), np.float32(6))
    x = b.GlobalAveragePool(b.MaxPool(b.Add(x, y), kernel_shape=[2, 2]))
    b.Gemm(b.Reshape(x, ints(-1, 64)), normal(rng, 64, 64) / 8, normal(rng, 64))
    return lambda scheme: opsmith.quantize(load(b), [b.feed], scheme=scheme, backends=["ref"], report=None), b


@pytest.mark.parametrize("scheme", ["qasymm_u8", "qasymm_s8", "qsymm_s8", "qsymm_s16"])
def test_integers(network, scheme):
    quantize, source = network
    graph = quantize(scheme)
    model, step = written(graph), next(iter(graph.outputs.values())).node.op.quantization.scale
    (expected,), back = on_ref(graph, source.feed).values(), load(model)
    for actual in run(model, source.feed), on_ref(back, source.feed):
        # Rounding otherwise in earlier layers moves a result by a step, and one of 16 bits by a few.
        assert abs(np.rint((next(iter(actual.values())) - expected) / step)).max() <= (3 if "16" in scheme else 1)
    assert "Transpose" not in kinds(model)
    assert {node.op.kind for node in back.nodes if not node.op.kind.startswith("Quantize")} <= {
        "Dequantize",
        "Reinterpret",
        "Transpose",
    }
    assert source.model().ByteSize() / model.ByteSize() > 3.4
    assert kinds(written(back))["QuantizeLinear"] == kinds(model)["QuantizeLinear"]


def test_onnx_runtime_fuses_every_pair(network, tmp_path):
    session(written(network[0]("qasymm_u8")), optimized=tmp_path / "fused.onnx")
    fused = kinds(onnx.load(tmp_path / "fused.onnx"))
    assert [fused[kind] for kind in ("QLinearConv", "QLinearAdd", "QGemm")] == [2, 1, 1]
    assert (fused["QuantizeLinear"], fused["DequantizeLinear"]) == (1, 1)


@pytest.mark.parametrize(
    ("scheme", "stored", "shrinks"),
    [
        ("float16", TensorProto.FLOAT16, 1.95),
        ("bfloat16", TensorProto.BFLOAT16, 1.95),
        ("weights8", TensorProto.INT8, 3.6),
        ("weights4", TensorProto.INT4, 6),
    ],
)
def test_weights_only(network, scheme, stored, shrinks):
    quantize, source = network
    graph = quantize(scheme)
    model = check_graph(graph, source.feed)
    assert [tensor.data_type for tensor in model.graph.initializer if np.prod(tensor.dims) > 4000] == [stored] * 3
    assert (kinds(model)["DequantizeLinear"], kinds(model)["Transpose"]) == (3 * scheme.startswith("weights"), 0)
    assert source.model().ByteSize() / model.ByteSize() > shrinks
    assert_close(*(next(iter(on_ref(it, source.feed).values())) for it in (load(model), graph)))


def test_wide_integers_are_moved_exactly_and_converted_by_arithmetic():
    builder, quantization = opsmith.GraphBuilder(), Quantization(0.25, 5)
    x = builder.input("x", "int32", (2, 1), quantization)
    builder.output("moved", x.T)
    builder.output("real", ops.dequantize(x))
    builder.output("steps", ops.quantize(builder.input("r", "float32", (3,)), "int32", quantization))
    model = check_graph(builder.build(), {"x": np.int32([[2**30 + 1], [-3]]), "r": floats(1.1, -1e12, 1e12)})
    assert model.graph.input[0].doc_string == "scale 0.25, zero point 5"


def test_linear_operators_of_integers_become_pairs(rng):
    b, scale, zero = Builder(), np.float32(0.02), np.uint8(120)
    x = b.input(rng.integers(0, 256, (1, 3, 5, 5), np.uint8))
    weight, scales = rng.integers(-60, 60, (4, 3, 2, 2), np.int8), floats(0.01, 0.02, 0.003, 0.01)
    y = b.QLinearConv(x, scale, zero, weight, scales, np.zeros(4, np.int8), scale, zero, np.int32([9, -700, 0, 3]))
    b.QLinearMatMul(y, scale, zero, weight.reshape(4, 12), np.float32(0.01), np.int8(0), scale, zero)
    assert kinds(check_graph(load(b), b.feed)) == {"DequantizeLinear": 5, "Conv": 1, "MatMul": 1, "QuantizeLinear": 2}


@pytest.mark.parametrize("after", [lambda y: y, lambda y: ops.standardize(y, axes=(-1,))], ids=["integer", "float"])
@pytest.mark.parametrize("scheme", ["qasymm_u8", "qasymm_s8", "qsymm_s8"])
def test_products_do_not_saturate_in_a_default_session(scheme, after):
    weight, feed = np.triu(np.ones((64, 64), np.float32)), {"x0": np.ones((4, 64), np.float32)}
    graph = graph_of(lambda x: after(x @ weight), feed["x0"])
    small = opsmith.quantize(graph, [feed], scheme, backends=["ref"], report=None)
    (actual,) = onnxruntime.InferenceSession(written(small).SerializeToString()).run(None, feed)
    assert_close(actual, on_ref(graph, feed)["y0"], 1 / 127)


def test_int8_weights_come_back_from_onnx_for_tflite(network, tmp_path):
    quantize, source = network
    graph = load(written(quantize("qasymm_s8")))
    with warnings.catch_warnings(action="error"):  # of floats in an integer model
        opsmith.save(graph, path := tmp_path / "model.tflite")
    (actual,), (expected,) = LiteRT(path.read_bytes()).run(source.feed).values(), on_ref(graph, source.feed).values()
    assert_close(actual, expected, 0.02)


@pytest.mark.parametrize("move", [lambda x: x.T, lambda x: ops.max_pool(x, window=(2, 2))], ids=["transpose", "pool"])
def test_int8_is_moved_beside_16_bits(move, rng):
    builder = opsmith.GraphBuilder()
    x = builder.input("x", "float32", (1, 3, 4, 2))
    narrow, wide = (ops.dequantize(ops.quantize(x, dtype, Quantization(0.03))) for dtype in ("int8", "int16"))
    builder.output("moved", move(narrow))
    builder.output("sum", ops.sin(move(narrow)) + move(wide))
    check_graph(builder.build(), {"x": normal(rng, 1, 3, 4, 2)})


@pytest.mark.parametrize("scheme", ["weights8", "weights4"])
def test_small_weights_in_a_branch(scheme, rng, tmp_path):
    text = """(float[2, 32] x, bool c) => (float[2, 32] y) {
        y = If(c) <then_branch = a () => (float[2, 32] t) { t = MatMul(x, w) },
                   else_branch = b () => (float[2, 32] u) { u = Relu(x) }>
    }"""
    graph = opsmith.quantize(parsed(text, tmp_path, w=normal(rng, 32, 32)), scheme=scheme, report=None)
    assert check_graph(graph, {"x": normal(rng, 2, 32), "c": np.array(True)}).ByteSize() < 2048
