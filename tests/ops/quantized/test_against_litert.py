"""Each integer form equals LiteRT's reference kernel bit for bit, on `ref` and on `cpu`, for random scales and data."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import opsmith
from opsmith import Quantization, TensorType, ops
from opsmith.ir.graph import Graph, Value, constant
from opsmith.ops.quantized import FullyConnected, L2Normalize, SquaredDifference, TemperedSoftmax, real, reinterpreted
from tests.formats.tflite.writing.files import Written
from tests.support import TARGETS, integers, native, pick

ROUNDING = "litert"
DTYPES = ("int8", "uint8", "int16")
ACTIVATIONS = {0: lambda y: y, 1: ops.relu, 2: lambda y: ops.clip(y, -1, 1), 3: lambda y: ops.clip(y, 0, 6)}


@dataclass
class Tensor:
    data: np.ndarray
    quantization: Quantization | None = None
    is_constant: bool = True


def scales(rng, dtype, reach, count=None):
    """Scales at which the type spans about `reach`."""
    return reach * np.exp(rng.uniform(-1, 1, count)) / 256 ** np.dtype(dtype).itemsize


def spanning(rng, dtype, reach=12):
    info = np.iinfo(dtype)
    return Quantization(
        scales(rng, dtype, reach), 0 if dtype == "int16" else rng.integers(info.min + 20, info.max - 20)
    )


def tensor(rng, dtype, shape, quantization=None):
    data = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return Tensor(data, quantization or spanning(rng, dtype), is_constant=False)


def every(dtype, quantization):
    return Tensor(np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype), quantization, False)


def weights(rng, x, shape, axis):
    """A weight, a bias or none, and an output's quantization that they fill."""
    dtype = x.data.dtype.name
    if dtype == "uint8":
        quantization = spanning(rng, dtype, 1)
    else:
        quantization = Quantization(scales(rng, "int8", 1, pick(rng, [1, shape[axis]])), 0, axis)
    data = rng.integers(0, 256, shape, "uint8") if dtype == "uint8" else rng.integers(-127, 128, shape, "int8")
    steps = Quantization(np.array(quantization.scales) * x.quantization.scale, 0, 0)
    bias = Tensor(rng.integers(-9999, 9999, shape[axis], "int64" if dtype == "int16" else "int32"), steps)
    return Tensor(data, quantization), bias, spanning(rng, dtype, 8 * np.sqrt(data.size / shape[axis]))


def one_operator(kind, tensors, output, options):
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, graph.tensors = 3, [graph], [schema.BufferT()], []
    for given in (*tensors, output):
        graph.tensors.append(stored := schema.TensorT())
        stored.shape, stored.type = given.data.shape, getattr(schema.TensorType, given.data.dtype.name.upper())
        if q := given.quantization:
            stored.quantization = schema.QuantizationParametersT()
            vars(stored.quantization).update(scale=q.scales, zeroPoint=q.zero_points, quantizedDimension=q.axis or 0)
        if given.is_constant:
            stored.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(given.data.tobytes(), np.uint8)
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, kind)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    operator.inputs, operator.outputs = list(range(len(tensors))), [len(tensors)]
    if options:
        name, fields = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name}Options")
        operator.builtinOptions = getattr(schema, f"{name}OptionsT")()
        vars(operator.builtinOptions).update(fields)
    graph.inputs = [number for number, given in enumerate(tensors) if not given.is_constant]
    graph.outputs, graph.operators, model.operatorCodes = operator.outputs, [operator], [code]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def peer(content, arrays):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def check(seed, kind, function, tensors, quantization, options=None, dtype=None):
    """`function` says in floats what the operator `kind` does."""
    values = [
        reinterpreted(constant(t.data), t.quantization)
        if t.is_constant
        else Value(TensorType(t.data.dtype, t.data.shape, t.quantization))
        for t in tensors
    ]
    activation = ACTIVATIONS[options[1].get("fusedActivationFunction", 0) if options else 0]
    dtype = dtype or next(t.data.dtype for t in tensors if t.quantization)
    y = activation(function(*map(real, values)))
    y = y if dtype == "float32" else opsmith.quantized(y, dtype, quantization, ROUNDING)
    graph = Graph({str(n): x for n, x in enumerate(values) if x.data is None}, {"y": y})
    arrays = [t.data for t in tensors if not t.is_constant]
    expected = peer(one_operator(kind, tensors, Tensor(np.empty(y.shape, dtype), quantization, False), options), arrays)
    for model in (opsmith.compile(graph, backends=["ref"]), native(graph, TARGETS[seed % len(TARGETS)], threads=1)):
        np.testing.assert_array_equal(model(*arrays), expected, strict=True)
    written = Written(graph)
    assert not written.warnings
    np.testing.assert_array_equal(peer(written.content, arrays), expected, strict=True)


def fused(rng, name, **fields):
    return name, {"fusedActivationFunction": pick(rng, [0, 0, 1, 2, 3]), **fields}


def sliding(rng, shape, window):
    """TFLite's options and ours, for a window that pads or does not."""
    strides, is_valid = integers(rng, 1, 2, 2), rng.random() < 0.4
    totals = [max((-(-n // s) - 1) * s + w - n, 0) for n, s, w in zip(shape[1:3], strides, window, strict=True)]
    pads = () if is_valid else tuple((total // 2, total - total // 2) for total in totals)
    return {"padding": int(is_valid), "strideH": strides[0], "strideW": strides[1]}, {"strides": strides, "pads": pads}


@pytest.mark.seeds(2)
@pytest.mark.parametrize("dtype", DTYPES)
def test_convolution(rng, seed, dtype):
    x = tensor(rng, dtype, (2, *integers(rng, 5, 14, 3)))
    weight, bias, output = weights(rng, x, (rng.integers(2, 40), *integers(rng, 1, 3, 2), x.data.shape[3]), 0)
    theirs, ours = sliding(rng, x.data.shape, weight.data.shape[1:3])
    check(seed, "CONV_2D", lambda *xs: ops.conv(*xs, **ours), [x, weight, bias], output, fused(rng, "Conv2D", **theirs))


@pytest.mark.seeds(2)
@pytest.mark.parametrize("dtype", DTYPES)
def test_depthwise_convolution(rng, seed, dtype):
    x, multiplier = tensor(rng, dtype, (2, *integers(rng, 5, 20, 3))), 1 + seed % 2
    weight, bias, output = weights(rng, x, (1, *integers(rng, 1, 3, 2), x.data.shape[3] * multiplier), 3)
    theirs, ours = sliding(rng, x.data.shape, weight.data.shape[1:3])

    def depthwise(x, weight, bias):
        return ops.conv(x, weight.transpose(3, 1, 2, 0), bias, groups=x.shape[3], **ours)

    options = fused(rng, "DepthwiseConv2D", depthMultiplier=multiplier, **theirs)
    check(seed, "DEPTHWISE_CONV_2D", depthwise, [x, weight, bias], output, options)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_transposed_convolution(rng, seed, dtype):
    x, strides = tensor(rng, dtype, (2, *integers(rng, 2, 9, 3))), integers(rng, 1, 3, 2)
    weight, bias, output = weights(rng, x, (rng.integers(2, 20), *integers(rng, 3, 4, 2), x.data.shape[3]), 0)
    space = (np.array(x.data.shape[1:3]) - 1) * strides + weight.data.shape[1:3]
    tensors = [Tensor(np.array([2, *space, len(weight.data)], "int32")), weight, x, bias]
    options = fused(rng, "TransposeConv", padding=1, strideH=strides[0], strideW=strides[1])

    def transposed(_, weight, x, bias):
        return ops.conv_transpose(x, weight, bias, strides=strides)

    check(seed, "TRANSPOSE_CONV", transposed, tensors, output, options, dtype)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("dtype", DTYPES)
def test_fully_connected(rng, seed, dtype):
    x = tensor(rng, dtype, (60, rng.integers(1, 20)))
    weight, bias, output = weights(rng, x, (rng.integers(30, 70), x.data.shape[1]), 0)
    check(
        seed,
        "FULLY_CONNECTED",
        FullyConnected(),
        [x, weight, bias][: 2 + seed % 2],
        output,
        fused(rng, "FullyConnected"),
    )


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_batch_matmul(rng, seed, dtype):
    tensors = [tensor(rng, dtype, (3, 30, 7)), tensor(rng, dtype, (1, 7, 21))]
    check(seed, "BATCH_MATMUL", ops.matmul, tensors, spanning(rng, dtype, 200), ("BatchMatMul", {}))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["Add", "Sub", "Mul"])
def test_arithmetic(rng, seed, dtype, name):
    a, b = tensor(rng, dtype, (9, 30, 37)), tensor(rng, dtype, pick(rng, [(9, 30, 37), (37,), (9, 1, 37)]))
    options = fused(rng, name, potScaleInt16=False)
    check(seed, name.upper(), getattr(ops, name.lower()), [a, b], spanning(rng, dtype, 30), options)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("name", ["Add", "Sub"])
def test_sums_whose_scales_are_powers_of_two(rng, seed, name):
    a, b = (tensor(rng, "int16", (999,), Quantization(2.0**n)) for n in rng.permutation([-12, -rng.integers(13, 16)]))
    check(seed, name.upper(), getattr(ops, name.lower()), [a, b], Quantization(2**-12), fused(rng, name))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_division(rng, seed, dtype):
    """LiteRT shifts by more than 31 bits for a quotient under one step, so there are none here."""
    a, b = tensor(rng, dtype, (9999,)), tensor(rng, dtype, (9999,))
    x, y = ((t.data.astype(int) - t.quantization.zero_point) * t.quantization.scale for t in (a, b))
    output = spanning(rng, dtype)
    sound = (y != 0) & (abs(x) > 4 * output.scale * abs(y))
    a.data, b.data = a.data[sound], b.data[sound]
    check(seed, "DIV", ops.div, [a, b], output, ("Div", {}))


@pytest.mark.seeds(1)
def test_squared_difference(rng, seed):
    tensors = [tensor(rng, "int8", (99, 37)), tensor(rng, "int8", (99, 37))]
    check(seed, "SQUARED_DIFFERENCE", SquaredDifference(), tensors, spanning(rng, "int8", 200))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "function"), [("AVERAGE_POOL_2D", ops.average_pool), ("MAX_POOL_2D", ops.max_pool)])
def test_pooling(rng, seed, dtype, kind, function):
    x, window = tensor(rng, dtype, (2, *integers(rng, 5, 20, 3))), integers(rng, 2, 4, 2)
    theirs, ours = sliding(rng, x.data.shape, window)
    options = fused(rng, "Pool2D", filterHeight=window[0], filterWidth=window[1], **theirs)
    check(seed, kind, lambda x: function(x, window=window, **ours), [x], x.quantization, options)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["MEAN", "SUM"])
def test_mean_and_sum(rng, seed, kind, dtype):
    x, axes = tensor(rng, dtype, (30, *integers(rng, 1, 7, 2), 35)), pick(rng, [(1, 2), (3,), (0, 2)])
    output, keep = spanning(rng, dtype, 8 if kind == "MEAN" else 300), bool(seed % 2)
    tensors, function = [x, Tensor(np.array(axes, "int32"))], getattr(ops, kind.lower())
    check(seed, kind, lambda x, _: function(x, axes, keep), tensors, output, ("Reducer", {"keepDims": keep}))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_product(rng, seed, dtype):
    x, axes = tensor(rng, dtype, (2, 99, 3), spanning(rng, dtype, 3)), pick(rng, [(0,), (2,), (2, 0)])
    tensors, keep = [x, Tensor(np.array(axes, "int32"))], bool(seed % 2)
    reach = abs(ops.dequantize(x.data, x.quantization).prod(axes)).max()  # far past it, LiteRT's int32 wraps
    options = "Reducer", {"keepDims": keep}
    check(seed, "REDUCE_PROD", lambda x, _: ops.prod(x, axes, keep), tensors, spanning(rng, dtype, 2 * reach), options)


@pytest.mark.seeds(1)
def test_fully_connected_with_wide_weights(rng, seed):
    x, weight = tensor(rng, "int16", (60, 5)), Tensor(tensor(rng, "int16", (30, 5)).data, spanning(rng, "int16", 1))
    bias = Tensor(rng.integers(-(2**28), 2**28, 30), Quantization(x.quantization.scale * weight.quantization.scale))
    options = "FullyConnected", {}
    check(seed, "FULLY_CONNECTED", FullyConnected(), [x, weight, bias], spanning(rng, "int16", 30), options)


@pytest.mark.seeds(2)
@pytest.mark.parametrize(("dtype", "result"), [*zip(DTYPES, DTYPES, strict=True), ("int8", "int16")])
def test_softmax(rng, seed, dtype, result):
    x, beta = tensor(rng, dtype, (200, rng.integers(2, 40)), spanning(rng, dtype, 25)), pick(rng, [1.0, 0.3])
    info = np.iinfo(result)
    output = Quantization(2**-15) if dtype == "int16" else Quantization(2**-info.bits, info.min)
    check(seed, "SOFTMAX", TemperedSoftmax(beta=beta), [x], output, ("Softmax", {"beta": beta}), result)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_log_softmax(rng, seed, dtype):
    x = tensor(rng, dtype, (900, rng.integers(2, 40)), spanning(rng, dtype, 25))
    check(seed, "LOG_SOFTMAX", ops.log_softmax, [x], Quantization(1 / 16, np.iinfo(dtype).max))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_l2_normalization(rng, seed, dtype):
    x = tensor(rng, dtype, (900, rng.integers(1, 20)))
    x.data[:100] = x.quantization.zero_point + rng.integers(-1, 2, x.data[:100].shape)
    check(
        seed, "L2_NORMALIZATION", L2Normalize(), [x], Quantization(1 / 128, np.iinfo(dtype).min + 128), ("L2Norm", {})
    )


FUNCTIONS = {
    "RELU": (ops.relu, DTYPES),
    "RELU6": (ACTIVATIONS[3], DTYPES),
    "RELU_N1_TO_1": (ACTIVATIONS[2], ["int8"]),
    "HARD_SWISH": (ops.hard_swish, ["int8", "uint8"]),
    "ELU": (ops.elu, ["int8"]),
    "GELU": (ops.gelu, ["int8", "uint8"]),
    "ABS": (ops.abs, ["int8", "int16"]),
    "EXP": (ops.exp, ["int8", "int16"]),
    "LOG": (ops.log, ["int8", "int16"]),
    "SQRT": (ops.sqrt, ["int8", "int16"]),
    "RSQRT": (ops.rsqrt, ["int8", "int16"]),
}


@pytest.mark.seeds(1)
@pytest.mark.parametrize(("kind", "dtype"), [(kind, dtype) for kind in FUNCTIONS for dtype in FUNCTIONS[kind][1]])
def test_functions_on_every_value(rng, seed, kind, dtype):
    x = every(dtype, spanning(rng, dtype))
    if "SQRT" in kind:
        x.data = x.data[x.data >= x.quantization.zero_point]
    check(seed, kind, FUNCTIONS[kind][0], [x], spanning(rng, dtype), ("Gelu", {}) if kind == "GELU" else None)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
def test_sigmoid_and_tanh_on_every_value(rng, seed, kind, dtype):
    low, is_tanh = np.iinfo(dtype).min, kind == "TANH"
    output = Quantization(2**-15) if dtype == "int16" else Quantization(2 ** (is_tanh - 8), low + 128 * is_tanh)
    given = Quantization(2.0 ** -rng.integers(10, 14)) if dtype == "int16" and seed % 2 else spanning(rng, dtype, 20)
    check(seed, kind, ops.tanh if is_tanh else ops.sigmoid, [every(dtype, given)], output)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_leaky_rectifiers(rng, seed, dtype):
    x, alpha = every(dtype, spanning(rng, dtype)), rng.uniform(-0.5, 1.5)
    options = "LeakyRelu", {"alpha": alpha}
    check(seed, "LEAKY_RELU", lambda x: ops.leaky_relu(x, alpha), [x], spanning(rng, dtype), options)
    slope = "uint8" if dtype == "uint8" else "int8"
    tensors = [tensor(rng, dtype, (99, 37)), tensor(rng, slope, (37,), spanning(rng, slope, 2))]
    check(seed, "PRELU", ops.prelu, tensors, spanning(rng, dtype))


@pytest.mark.seeds(1)
@pytest.mark.parametrize(
    ("dtype", "result"),
    [("int8", "uint8"), ("uint8", "int8"), ("int16", "int8"), ("int8", "int16"), ("int16", "int16")],
)
def test_requantizing(rng, seed, dtype, result):
    x = every(dtype, spanning(rng, dtype))
    check(seed, "QUANTIZE", lambda x: x, [x], spanning(rng, result), dtype=result)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_quantizing_and_dequantizing(rng, seed, dtype):
    x = every(dtype, spanning(rng, dtype))
    check(seed, "DEQUANTIZE", lambda x: x, [x], None, dtype="float32")
    ties = Tensor((np.arange(-600, 600) / 2 * x.quantization.scale).astype("float32"), is_constant=False)
    check(seed, "QUANTIZE", lambda x: x, [ties], x.quantization, dtype=dtype)


@pytest.mark.seeds(1)
def test_concatenation_with_other_scales(rng, seed):
    a, b, c = (tensor(rng, "uint8", (50, size)) for size in (3, 20, 17))
    options = "Concatenation", {"axis": 1}
    check(seed, "CONCATENATION", lambda *xs: ops.concat(*xs, axis=1), [a, b, c], a.quantization, options)
    b.quantization = c.quantization = Quantization(1 / 256)
    check(seed, "CONCATENATION", lambda *xs: ops.concat(*xs, axis=1), [b, c], Quantization(6 / 255, 9), options)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_padding_and_selecting(rng, seed, dtype):
    x, pads = tensor(rng, dtype, (2, 5, 6, 19)), ((0, 0), (1, 2), (3, 0), (0, 1))
    check(seed, "PAD", lambda x, _: ops.pad(x, pads=pads), [x, Tensor(np.array(pads, "int32"))], x.quantization)
    check(seed, "MAXIMUM", ops.maximum, [x, tensor(rng, dtype, (19,), x.quantization)], x.quantization)
    if dtype != "int16":
        options, axis = ("ArgMax", {"outputType": schema.TensorType.INT64}), Tensor(np.array([3], "int32"))
        check(seed, "ARG_MAX", lambda x, _: ops.argmax(x, 3, False), [x, axis], None, options, "int64")


@pytest.mark.seeds(1)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
def test_bilinear_resizing(rng, seed, dtype, coordinates):
    x, size = tensor(rng, dtype, (2, *integers(rng, 1, 12, 2), 11)), integers(rng, 1, 30, 2)

    def resize(x, _):
        return ops.resize(x, shape=(2, *size, 11), mode="linear", coordinates=coordinates)

    fields = {"alignCorners": coordinates == "align_corners", "halfPixelCenters": coordinates == "half_pixel"}
    tensors = [x, Tensor(np.array(size, "int32"))]
    check(seed, "RESIZE_BILINEAR", resize, tensors, x.quantization, ("ResizeBilinear", fields))
