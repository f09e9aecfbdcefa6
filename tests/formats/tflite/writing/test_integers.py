"""Quantized graphs keep TFLite's rules, and give our integers."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import opsmith
from opsmith import Quantization, ops
from opsmith.ops.quantized import FullyConnected
from tests.formats.onnx.test_quantized_models import Samples, network
from tests.formats.tflite.models import uniform
from tests.formats.tflite.writing.files import Written

DTYPES = ["int8", "uint8", "int16"]
SHAPE = (2, 6, 7, 4)


def spanning(dtype, reach, offset=0):
    """A quantization for about -reach to reach."""
    if dtype == "int16":
        return Quantization(reach / 32767)
    return Quantization(reach / 127, offset + (128 if dtype == "uint8" else 0))


class Net:
    def __init__(self, rng, dtype, rounding="litert"):
        self.rng, self.dtype, self.rounding, self.builder, self.feed = rng, dtype, rounding, opsmith.GraphBuilder(), {}
        self.x = self.input()

    def input(self, shape=SHAPE, dtype=None, reach=2.0):
        name, dtype = f"x{len(self.feed)}", dtype or self.dtype
        self.feed[name] = uniform(self.rng, dtype, *shape)
        return self.builder.input(name, dtype, shape, spanning(dtype, reach, -9))

    def weight(self, *shape, axis=0, per_channel=None):
        if per_channel or (per_channel is None and self.dtype != "uint8"):
            quantization = Quantization(self.rng.uniform(0.001, 0.003, shape[axis]), 0, axis)
            return self.builder.constant(uniform(self.rng, "int8", *shape).clip(-127), quantization=quantization)
        dtype = "uint8" if self.dtype == "uint8" else "int8"
        return self.builder.constant(uniform(self.rng, dtype, *shape), quantization=spanning(dtype, 0.3))

    def layer(self, *shape, **options):
        """A weight and its bias."""
        weight, dtype = self.weight(*shape, **options), "int64" if self.dtype == "int16" else "int32"
        steps = Quantization(np.multiply(weight.type.quantization.scales, self.x.type.quantization.scale), 0, 0)
        bias = self.rng.integers(-999, 999, shape[options.get("axis", 0)], dtype)
        return weight, self.builder.constant(bias, quantization=steps)

    def written(self, y, quantization=None, dtype=None):
        if y.dtype.kind == "f":
            dtype = dtype or self.dtype
            y = opsmith.quantized(y, dtype, quantization or spanning(dtype, 3, 5), self.rounding)
        self.builder.output("y", y)
        return Written(self.builder.build())

    def check(self, y, quantization=None, dtype=None, steps=0):
        written = self.written(y, quantization, dtype)
        assert not written.float_tensors and not written.warnings
        return written.check(self.feed, steps=steps)


def relu6(x):
    return ops.clip(x, low=0, high=6)


# What builds it, and the operators that it becomes.
EXACT = {
    "same conv": (lambda n: ops.relu(ops.conv(n.x, *n.layer(5, 3, 3, 4), pads=((1, 1), (1, 1)))), "CONV_2D"),
    "padded conv": (lambda n: ops.conv(n.x, n.weight(5, 3, 3, 4), pads=((2, 0), (1, 1))), "PAD CONV_2D"),
    "grouped conv": (lambda n: ops.conv(n.x, *n.layer(6, 1, 3, 2), groups=2, dilations=(1, 2)), "CONV_2D"),
    "depthwise": (lambda n: relu6(ops.conv(n.x, *n.layer(8, 3, 3, 1), groups=4, strides=(2, 2))), "DEPTHWISE_CONV_2D"),
    "1-D conv": (lambda n: ops.relu(ops.conv(n.input((2, 9, 4)), *n.layer(5, 3, 4))), "RESHAPE CONV_2D RESHAPE"),
    "odd clip": (
        lambda n: ops.clip(ops.conv(n.x, *n.layer(5, 1, 1, 4)), low=-0.5, high=0.7),
        "CONV_2D MAXIMUM MINIMUM",
    ),
    "transposed": (lambda n: ops.conv_transpose(n.x, *n.layer(3, 2, 2, 4), strides=(2, 2)), "TRANSPOSE_CONV"),
    "grouped transposed": (
        lambda n: ops.conv_transpose(n.x, *n.layer(4, 4, 4, 1), groups=4, strides=(2, 2), pads=((1, 1), (1, 1))),
        "TRANSPOSE_CONV",
    ),
    "dense": (lambda n: ops.relu(FullyConnected()(n.x, *n.layer(5, 4))), "FULLY_CONNECTED"),
    "add": (lambda n: ops.relu(n.x + n.input((7, 1), reach=1)), "ADD"),
    "sub": (lambda n: n.x - n.input(reach=1), "SUB"),
    "mul": (lambda n: n.x * n.input((4,)), "MUL"),
    "leaky relu": (lambda n: ops.leaky_relu(n.x, alpha=0.2), "LEAKY_RELU"),
    "relu": (lambda n: ops.relu(n.x), "RELU"),
    "mean": (lambda n: ops.mean(n.x, axes=(1, 2)), "MEAN"),
    "sum": (lambda n: ops.sum(n.x, axes=(3,), keepdims=True), "SUM"),
    "pad": (lambda n: ops.pad(n.x, pads=((0, 0), (1, 2), (0, 1), (0, 0))), "PAD"),
    "nearest": (lambda n: ops.resize(n.x, shape=(2, 12, 21, 4)), "RESIZE_NEAREST_NEIGHBOR"),
    "slice": (lambda n: n.x[:, ::-2].transpose(3, 1, 0, 2), "STRIDED_SLICE TRANSPOSE"),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_the_same_integers(rng, name, dtype):
    (build, kinds), net = EXACT[name], Net(rng, dtype)
    assert sorted(net.check(build(net)).kinds) == sorted(kinds.split())


NEAR = {
    **{name: build for name, (build, _) in EXACT.items()},
    "matmul": lambda n: n.x @ n.input((4, 3), reach=0.5),
    "affine": lambda n: n.x @ (pair := n.layer(4, 5, axis=1))[0] + pair[1],
    "float bias": lambda n: ops.conv(n.x, n.weight(3, 1, 1, 4), np.float32([0.3, -1, 0])),
    "float term": lambda n: n.x + np.float32([0.1, -0.7, 1, 0]),
    "float divisor": lambda n: n.x / np.float32(0.9),
    "prelu": lambda n: ops.prelu(n.x, np.float32([0.1, -0.3, 0.25, 0])),
    "concat": lambda n: ops.concat(n.x, n.input(reach=1), axis=-1),
    "maximum": lambda n: ops.maximum(n.x, n.input(reach=1)),
    "max pool": lambda n: ops.relu(ops.max_pool(n.x, window=(3, 3), strides=(2, 2), pads=((1, 1), (1, 1)))),
    "average pool": lambda n: ops.average_pool(n.x, window=(2, 2), strides=(2, 2)),
    "counted pads": lambda n: ops.average_pool(n.x, window=(3, 3), pads=((1, 1), (1, 1)), count_include_pad=True),
    "uncounted pads": lambda n: ops.average_pool(n.x, window=(3, 3), strides=(2, 2), pads=((1, 1), (1, 1))),
    "last windows": lambda n: ops.average_pool(
        n.x, window=(3, 4), strides=(2, 3), pads=((0, 0), (1, 0)), ceil_mode=True
    ),
    "global pool": lambda n: ops.average_pool(n.x, window=(6, 7)),
    "largest": lambda n: ops.max(n.x, axes=(1,)),
    "requantize": lambda n: ops.dequantize(n.x),
    "abs": lambda n: abs(n.x),
    "edge": lambda n: ops.pad(n.x, pads=((0, 0), (3, 2), (0, 1), (0, 0)), mode="edge"),
    "argmax": lambda n: ops.argmax(n.x, axis=-1),
}


@pytest.mark.sampled(0.4)
@pytest.mark.parametrize("rounding", ["litert", "onnx"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", NEAR)
def test_within_a_step_and_with_no_floats(rng, name, dtype, rounding):
    net = Net(rng, dtype, rounding)
    net.check(NEAR[name](net), steps=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [ops.softmax, ops.sigmoid, ops.tanh])
def test_kernels_with_a_scale_of_their_own_are_followed_by_quantize(rng, function, dtype):
    net = Net(rng, dtype)
    written = net.check(function(net.x), spanning(dtype, 100 if dtype == "int16" else 1.5), steps=1)
    assert written.kinds[1:] == ["QUANTIZE"]


def test_concatenated_parts_get_the_scale_of_the_whole(rng):
    net = Net(rng, "int8")
    written = net.check(ops.concat(net.x, net.input(reach=1), axis=1), net.x.type.quantization, steps=1)
    assert written.kinds == ["QUANTIZE", "CONCATENATION"]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("function", [ops.hard_sigmoid, ops.softplus, ops.sin, ops.hard_swish, ops.gelu, ops.exp])
def test_any_function_of_eight_bits_is_exact(rng, function, dtype):
    net = Net(rng, dtype)
    net.check(function(net.x))


def test_sixteen_bit_prelu_has_no_floats(rng):
    net = Net(rng, "int16")
    net.check(ops.prelu(net.x, net.builder.constant(np.int16([900, -20000, 0, 32767]), "", Quantization(2**-15))))


def test_uint8_with_weights_by_channel_is_shifted_once_each_way(rng):
    net = Net(rng, "uint8")
    y = opsmith.quantized(ops.conv(net.x, *net.layer(4, 3, 3, 4, per_channel=True)), "uint8", net.x.type.quantization)
    y = ops.conv(y.reshape(2, 2, 10, 4), *net.layer(3, 1, 1, 4, per_channel=True))
    assert net.check(y).kinds == ["QUANTIZE", "CONV_2D", "RESHAPE", "CONV_2D", "QUANTIZE"]


def test_int8_weights_with_a_zero_point(rng):
    net = Net(rng, "int8")
    weight = net.builder.constant(uniform(rng, "int8", 3, 3, 3, 4), quantization=Quantization(0.002, 20))
    net.check(ops.conv(net.x, weight))


@pytest.mark.parametrize(("given", "wanted"), [("int8", "int16"), ("int16", "int8"), ("int16", "uint8")])
def test_a_layer_between_two_widths(rng, given, wanted):
    net = Net(rng, given)
    net.check(ops.conv(net.x, *net.layer(5, 3, 3, 4)), dtype=wanted, steps=1)


def test_floats_in_an_integer_model_are_reported(rng):
    net = Net(rng, "int16")
    y = opsmith.quantized(net.x + net.x, "int16", spanning("int16", 4))
    written = net.written(net.builder.name("wave", ops.sin(y))).check(net.feed, steps=1)
    assert written.kinds == ["ADD", "DEQUANTIZE", "SIN", "QUANTIZE"]
    (warning,) = written.warnings
    assert "not integer-only" in warning and "Sin" in warning and "Add" not in warning


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("format", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
@pytest.mark.parametrize("activations", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_a_network_that_onnx_runtime_quantized(tmp_path, format, activations):
    builder, path = network(), tmp_path / "quantized.onnx"
    options = {"quant_format": format, "activation_type": activations, "per_channel": True}
    quantization.quantize_static(onnx.shape_inference.infer_shapes(builder.model()), path, Samples(), **options)
    graph = opsmith.load(path)
    written, expected = Written(graph), opsmith.compile(graph, backends=["ref"])(*builder.feed.values())
    assert not written.warnings and len(written.float_tensors) == 2 and written.counts["TRANSPOSE"] == 1
    (actual,) = written.run(builder.feed).values()
    np.testing.assert_allclose(actual, expected, atol=2.01 / 255)  # its own step, and one that the layers before add


@pytest.mark.parametrize(
    ("dtype", "name", "version"),
    [
        ("uint8", "same conv", 1),
        ("int8", "same conv", 3),
        ("int8", "grouped conv", 6),
        ("int8", "depthwise", 3),
        ("int8", "dense", 5),
        ("int8", "add", 2),
        ("int16", "sub", 5),
        ("int16", "mean", 3),
        ("int8", "nearest", 3),
    ],
)
def test_versions(rng, dtype, name, version):
    net = Net(rng, dtype)
    ((_, written),) = net.written(EXACT[name][0](net)).codes
    assert written == version
