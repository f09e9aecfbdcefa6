"""What each scheme stores, and how near its answers are."""

import numpy as np
import pytest

import opsmith
from benchmarks.quantizer import digits
from opsmith import ops
from opsmith.ir.fingerprint import fingerprint
from tests.quantization.networks import built, convnet, inputs_for, kinds, outputs, quantize, snr, tensor
from tests.support import kernel_kinds, normal


# A bit is worth 6 dB. Each floor is that of the weights' bits, less 18 dB for their peaks and for several layers.
@pytest.mark.parametrize(
    ("scheme", "stored", "computed", "floor", "shrinks"),
    [
        ("qasymm_s8", "int8", "int8", 30, 3.5),
        ("qasymm_u8", "int8", "uint8", 30, 3.5),
        ("qsymm_s8", "int8", "int8", 30, 3.5),
        ("qsymm_s16", "int8", "int16", 36, 3.5),
        ("float16", "float16", "float32", 60, 1.9),
        ("bfloat16", "bfloat16", "float32", 42, 1.9),
        ("weights8", "int8", "float32", 36, 3.5),
        ("weights4", "int4", "float32", 14, 6),
    ],
)
def test_each_scheme(scheme, stored, computed, floor, shrinks, rng, tmp_path):
    graph = convnet(rng, tmp_path)
    samples, before = inputs_for(graph, rng), (fingerprint(graph), str(graph))
    small, report = quantize(graph, samples, scheme)
    assert (fingerprint(graph), str(graph)) == before
    assert {value.dtype.name for value in small.constants() if value.data.size > 800} == {stored}
    assert tensor(small, "r").dtype == computed
    assert [value.type for value in (small.inputs["x"], small.outputs["y"])] == [
        value.type for value in (graph.inputs["x"], graph.outputs["y"])
    ]
    assert not any("BatchNorm" in kind for kind in kinds(small))
    assert snr(graph, small, inputs_for(graph, rng, 4)) > floor
    assert report.snr == pytest.approx(snr(graph, small, samples), abs=0.01)
    assert report.bytes_before / report.bytes_after > shrinks
    if scheme.startswith("qsymm"):
        assert all(y.type.quantization.zero_point == 0 for y in map(tensor, [small] * 3, "rtp"))


@pytest.mark.parametrize("scheme", ["qasymm_s8", "bfloat16", "weights4"])
def test_it_runs_natively_and_its_file_is_smaller(scheme, rng, tmp_path):
    weight = normal(rng, 256, 256)
    graph = built(lambda _, x: ops.relu(x @ weight), x=(2, 256))
    samples = inputs_for(graph, rng, 2)
    small, _ = quantize(graph, samples, scheme)
    opsmith.save(small, tmp_path / "small.osm")
    bits = {"qasymm_s8": 8, "bfloat16": 16, "weights4": 4.5}[scheme]
    assert (tmp_path / "small.osm").stat().st_size < 1.2 * weight.size * bits / 8
    expected = outputs(small, samples)
    np.testing.assert_allclose(outputs(opsmith.load(tmp_path / "small.osm"), samples, "cpu"), expected, atol=1e-4)


def test_a_convolutional_network_is_integer_from_end_to_end(rng, tmp_path):
    graph = convnet(rng, tmp_path)
    small, report = quantize(graph, inputs_for(graph, rng, 2))
    assert [kind for kind in kinds(small) if not kind.startswith("Quantized")] == ["Quantize", "Dequantize"]
    assert not report.float_nodes
    assert [origin.kind for origin in tensor(small, "r").node.origins] == ["Conv", "BatchNormalization", "Relu"]
    assert tensor(small, "p").type.quantization == tensor(small, "t").type.quantization
    assert sum(kind in ("integer_conv", "integer_winograd") for kind in kernel_kinds(small)) == 2


@pytest.mark.parametrize(
    ("scheme", "per_channel", "weights", "biases"),
    [
        ("qasymm_s8", True, "int8", "int32"),
        ("qasymm_u8", False, "uint8", "int32"),
        ("qsymm_s16", True, "int8", "int64"),
    ],
)
def test_weights_and_biases(scheme, per_channel, weights, biases, rng, tmp_path):
    graph = convnet(rng, tmp_path)
    small, _ = quantize(graph, inputs_for(graph, rng, 2), scheme, per_channel=per_channel)
    x, weight, bias = tensor(small, "d").node.inputs
    assert (weight.dtype, bias.dtype) == (weights, biases)
    assert len(weight.type.quantization.scales) == (32 if per_channel else 1)
    steps = x.type.quantization.scale * np.array(weight.type.quantization.scales)
    np.testing.assert_allclose(bias.type.quantization.scales, steps, rtol=1e-6)


@pytest.mark.parametrize("scheme", ["qasymm_s8", "qsymm_s16"])
def test_a_large_bias_beside_tiny_or_zero_weights_does_not_overflow(scheme, rng):
    weight, bias = normal(rng, 8, 4) * np.float32([1, 1e-12, 0, 1e-30]), np.float32([1, 9, -7, 5])
    graph = built(lambda _, x: x @ weight + bias, x=(4, 8))
    samples = inputs_for(graph, rng, 4)
    y = outputs(quantize(graph, samples, scheme)[0], samples).reshape(-1, 4)
    np.testing.assert_allclose(y[:, 1:], np.broadcast_to(bias[1:], (16, 3)), atol=0.06)


def test_a_long_sum_does_not_overflow():
    graph = built(lambda _, x: x @ np.ones((100_000, 2), np.float32), x=(1, 100_000))
    samples = [{"x": np.ones((1, 100_000), np.float32)}]
    np.testing.assert_allclose(outputs(quantize(graph, samples)[0], samples), 100_000, rtol=0.01)


def test_integer_inputs_and_outputs(rng, tmp_path):
    graph = convnet(rng, tmp_path)
    samples = inputs_for(graph, rng, 4)
    small, report = quantize(graph, samples, "qasymm_u8", integer_io=True)
    x, y = small.inputs["x"].type, small.outputs["y"].type
    assert (x.dtype, y.dtype) == ("uint8", "uint8") and all(kind.startswith("Quantized") for kind in kinds(small))
    steps = [
        {"x": np.uint8(np.rint(it["x"] / x.quantization.scale + x.quantization.zero_point).clip(0, 255))}
        for it in samples
    ]
    real = (outputs(small, steps) - y.quantization.zero_point) * y.quantization.scale
    np.testing.assert_allclose(real, outputs(graph, samples), atol=5 * y.quantization.scale)
    assert report.snr > 30


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_model_of_other_floats(dtype, rng):
    builder = opsmith.GraphBuilder()
    builder.output("y", ops.relu(builder.input("x", dtype, (8, 16)) @ normal(rng, 16, 8).astype(dtype)))
    graph, samples = builder.build(), [{"x": normal(rng, 8, 16).astype(dtype)}]
    small, _ = quantize(graph, samples)
    assert small.outputs["y"].dtype == dtype and "int8" in {value.dtype.name for value in small.constants()}
    assert snr(graph, small, samples) > 35
    with pytest.warns(opsmith.QuantizationWarning, match="'x', 'y' cannot be integer"):
        quantize(graph, samples, integer_io=True)


def test_weights_beyond_float16_stay_as_they_are(rng):
    graph = built(lambda _, x: x @ (normal(rng, 8, 8) * 1e6) @ (normal(rng, 8, 8) * 1e-9), x=(1, 8))
    samples = inputs_for(graph, rng, 2)
    np.testing.assert_array_equal(outputs(quantize(graph, samples, "float16")[0], samples), outputs(graph, samples))


def test_real_digits_lose_under_half_a_point():
    pytest.importorskip("sklearn")
    exact, small = digits()
    assert exact > 95 and exact - small < 0.5
