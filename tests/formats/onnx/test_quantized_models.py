"""Models that ONNX Runtime's quantizer writes give its answers, and run on the integer kernels."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import InferenceSession, quantization
from onnxruntime.quantization import QuantFormat, QuantType

import opsmith
from tests.formats.models import (
    BOTH,
    Builder,
    check,
    codes,
    compiled,
    floats,
    kinds,
    load,
    normal,
    positive,
    session,
    single,
)
from tests.support import kernel_kinds

MICROSOFT = {"domain": "com.microsoft"}
SHAPE = (2, 5, 12, 10)


def network():
    builder = Builder(17)
    x = builder.input(normal(*SHAPE), ("n", *SHAPE[1:]))
    y = builder.Relu(builder.Conv(x, normal(16, 5, 3, 3) / 6, normal(16), pads=[1] * 4))
    depthwise = builder.Conv(y, normal(16, 1, 3, 3) / 3, normal(16, seed=1), group=16, pads=[1] * 4)
    y = builder.Add(y, builder.LeakyRelu(builder.Conv(depthwise, normal(16, 16, 1, 1) / 4), alpha=0.1))
    y = builder.Mul(y, builder.Sigmoid(builder.GlobalAveragePool(y)))
    pools = (builder.node(kind, y, kernel_shape=[2, 2], strides=[2, 2]) for kind in ("MaxPool", "AveragePool"))
    y = builder.Gemm(builder.Flatten(builder.Concat(*pools, axis=1)), normal(24, 960) / 30, normal(24), transB=1)
    builder.Softmax(builder.MatMul(y, normal(24, 10) / 5))
    return builder


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x0": normal(*SHAPE, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.feeds, None)


def assert_on_integer_kernels(graph, count):
    assert sum(map(kernel_kinds(graph, "avx2").count, ("integer_conv", "integer_depthwise", "integer_matmul"))) == count


@pytest.mark.parametrize(
    ("format", "activations", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, True),
        (QuantFormat.QOperator, QuantType.QInt8, False),
    ],
)
def test_a_statically_quantized_network(tmp_path, format, activations, per_channel):
    """Seven-bit weights, since without VNNI the peer's own products saturate."""
    builder, path = network(), tmp_path / "quantized.onnx"
    options = {"quant_format": format, "activation_type": activations, "per_channel": per_channel, "reduce_range": True}
    quantization.quantize_static(onnx.shape_inference.infer_shapes(builder.model()), path, Samples(), **options)
    graph = opsmith.load(path)
    (expected,) = InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, builder.feed)
    for backend in BOTH:
        np.testing.assert_allclose(compiled(graph, backend).run(builder.feed).popitem()[1], expected, atol=1.01 / 255)
    assert not {"Conv", "MatMul"} & {*kinds(graph)}
    assert_on_integer_kernels(graph, 5)


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_dynamically_quantized_network(tmp_path, is_fused):
    builder, path = Builder(17), tmp_path / "quantized.onnx"
    x = builder.input(normal(3, 7, 40), ("n", "m", 40))
    y = builder.Add(builder.MatMul(x, normal(40, 33)), normal(33))
    builder.MatMul(builder.Relu(builder.Add(y, builder.MatMul(x, normal(40, 33, seed=1)))), normal(33, 9))
    quantization.quantize_dynamic(builder.model(), path, per_channel=True, reduce_range=True)
    if is_fused:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        InferenceSession(path, options, providers=["CPUExecutionProvider"])
        path = tmp_path / "fused.onnx"
        counts = collections.Counter(node.op_type for node in onnx.load(path).graph.node)
        assert (counts["MatMulIntegerToFloat"], counts["DynamicQuantizeMatMul"]) == (2, 1)
    graph, (expected,) = opsmith.load(path), session(onnx.load(path)).run(None, builder.feed)
    for backend in BOTH:
        np.testing.assert_allclose(compiled(graph, backend)(*builder.feed.values()), expected, atol=1e-4)
    assert_on_integer_kernels(graph, 3)


def test_a_folded_group_leaves_its_real_values_to_other_readers():
    builder, unit = Builder(), np.float32(1 / 16)
    x = builder.DequantizeLinear(builder.input(codes(np.int8, 1, 3, 5, 5)), unit, np.int8(3))
    weight = builder.DequantizeLinear(codes(np.int8, 4, 3, 2, 2), floats(1, 2, 4, 8) / 512, axis=0)
    y = builder.Conv(x, weight, floats(1, -2, 3, 0.5))
    steps = builder.QuantizeLinear(builder.Clip(y, np.float32(-3), np.float32(6)), unit, np.uint8(100))
    again = builder.QuantizeLinear(builder.DequantizeLinear(steps, unit, np.uint8(100)), unit * 2, np.int8(0))
    graph = check(builder, x, y, steps, again, builder.Cast(steps, to=onnx.TensorProto.INT32))
    assert {"Conv", "QuantizedConv", "QuantizedIdentity"} <= {*kinds(graph)}
    (folded,) = (node for node in graph.nodes if node.op.kind == "QuantizedConv")
    assert [origin.kind for origin in folded.origins] == ["Conv", "Clip", "QuantizeLinear"]


def test_a_bias_at_the_end_of_int32_does_not_wrap():
    builder, unit, tiny = Builder(), np.float32(2**-4), np.float32(2**-24)
    x = builder.DequantizeLinear(builder.input(np.full((1, 3, 2, 2), 100, np.int8)), unit)
    weight = builder.DequantizeLinear(np.int8([[[[99]]] * 3, [[[-99]]] * 3]), tiny)
    bias = builder.DequantizeLinear(np.int32([2**31 - 1, -(2**31)]), unit * tiny)
    builder.QuantizeLinear(builder.Conv(x, weight, bias), np.float32(1), np.int8(0))
    check(builder, expected=[np.int8([[[[8] * 2] * 2, [[-8] * 2] * 2]])])


GRID = np.float32(0.05), np.uint8(120)
OTHER = np.float32(0.0731), np.uint8(90)


@pytest.mark.parametrize(
    ("kind", "rest", "attributes"),
    [
        ("QLinearAdd", (codes(np.uint8, 6), *OTHER, np.float32(0.0917), np.uint8(77)), {}),
        ("QLinearMul", (codes(np.uint8, 5, 1), *OTHER, np.float32(0.3171), np.uint8(128)), {}),
        ("QLinearSigmoid", (np.float32(1 / 256), np.uint8(0)), {}),
        ("QLinearLeakyRelu", OTHER, {"alpha": 0.2}),
        ("QLinearAveragePool", OTHER, {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "channels_last": 1}),
        ("QLinearAveragePool", OTHER, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("QLinearGlobalAveragePool", OTHER, {"channels_last": 1}),
        ("QLinearSoftmax", (np.float32(1 / 256), np.uint8(0)), {"axis": 1, "opset": 13}),
    ],
)
def test_microsoft_operators(kind, rest, attributes):
    builder = Builder()
    builder.node(kind, builder.input(codes(np.uint8, 2, 4, 5, 6)), *GRID, *rest, **attributes, **MICROSOFT)
    (expected,) = session(builder.model()).run(None, builder.feed)
    for backend in BOTH:
        errors = compiled(load(builder), backend)(*builder.feed.values()).astype(int) - expected
        assert abs(errors).max() <= (kind == "QLinearSoftmax")  # the peer's has a table of its own


@pytest.mark.parametrize("output", [(), OTHER])
def test_gemm(output):
    weight = codes(np.int8, 5, 7) // 2, positive(5) / 99, np.zeros(5, np.int8)
    bias = codes(np.int8, 3, 1).astype(np.int32)
    options = {"alpha": 0.5, "transA": 1, "transB": 1, **MICROSOFT}
    check(single("QGemm", codes(np.uint8, 7, 3), *GRID, *weight, bias, *output, **options))


@pytest.mark.parametrize(
    ("builder", "complaint"),
    [
        (single("QuantizeLinear", normal(2), np.float32(0)), "scale 'c0' holds 0"),
        (single("DequantizeLinear", codes(np.int8, 1, 2), floats(1, np.inf)), "scale 'c0' holds inf"),
        (single("QLinearSigmoid", codes(np.uint8, 1, 2), positive(2), None, *GRID, **MICROSOFT), "one number"),
        (single("QLinearConcat", *GRID, codes(np.uint8, 2), axis=0, **MICROSOFT), "three inputs for each part"),
    ],
)
def test_bad_parameters_are_named(builder, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(builder)
