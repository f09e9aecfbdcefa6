"""Quantised operators and narrow casts. Integers must match exactly."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import opsmith
from opsmith.ir.errors import UnsupportedError
from tests.formats.models import BOTH, Builder, check, codes, compiled, floats, load, normal, positive, single


def packed(x, format, shape):
    builder = Builder(29)
    builder.DequantizePacked(builder.input(x), format=format, shape=shape)
    return builder


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((7,), {}),
        ((5,), {"axis": -1}),
        ((2, 3, 5), {"block_size": 3}),
        ((2, 7, 1), {"axis": 2, "block_size": 8}),
    ],
)
def test_there_and_back(dtype, shape, attributes):
    builder, scale, zero = Builder(), positive(*shape) / np.float32(40), codes(dtype, *shape)
    x = builder.input(normal(2, 7, 5) * 3, (2, 7, 5) if "block_size" in attributes else ("n", 7, 5))
    quantized = builder.QuantizeLinear(x, scale, zero, **attributes)
    check(builder, quantized, builder.DequantizeLinear(quantized, scale, zero, **attributes))


def test_ties_go_to_even_before_the_zero_point_is_added():
    builder = single("QuantizeLinear", floats(0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -np.inf), np.float32(1), np.uint8(3))
    check(builder, expected=[np.uint8([3, 5, 5, 3, 1, 255, 0])])


def test_four_bits_saturate_and_come_back():
    builder, zero = Builder(), np.array(1, ml_dtypes.int4)
    quantized = builder.QuantizeLinear(builder.input(floats(-100, -3, 5, 100)), np.float32(2), zero)
    check(builder, builder.DequantizeLinear(quantized, np.float32(2), zero), expected=[floats(-18, -4, 4, 12)])


@pytest.mark.parametrize("x", [normal(3, 40), positive(9), -positive(9), np.zeros(5, np.float32)])
def test_dynamic_ranges(x):
    check(single("DynamicQuantizeLinear", x, outputs=3))


def test_products_are_exact_past_what_float32_holds():
    a, b = np.full((2, 1001), 255, np.uint8), np.full((1001, 3), -128, np.int8)
    zeros = np.uint8([0, 2]), np.int8([127, 0, -1])
    expected = np.outer([255, 253], [-255, -128, -127]).astype(np.int32) * 1001
    check(single("MatMulInteger", a, b, *zeros), expected=[expected])
    builder = single("ConvInteger", a[..., None], b.T[..., None], np.uint8(0), zeros[1])
    check(builder, expected=[expected[[0, 0], :, None]])


def test_quantised_layers():
    unit, middle = np.float32(0.02), np.uint8(120)
    weight, bias = codes(np.uint8, 6, 2, 3, 2), codes(np.int16, 6).astype(np.int32)
    builder = Builder()
    x = builder.input(codes(np.uint8, 2, 4, 7, 9), ("n", 4, "h", "w"))
    operands = unit, middle, weight, positive(6) / 300, np.full(6, 131, np.uint8), unit * 2, np.uint8(99), bias
    y = builder.QLinearConv(x, *operands, group=2, pads=[1, 0, 2, 1], strides=[2, 1])
    operands = unit, middle, codes(np.uint8, 9, 5), positive(5) / 300, np.full(5, 127, np.uint8), unit * 2, middle
    check(builder, y, builder.QLinearMatMul(x, *operands))


@pytest.mark.parametrize(
    ("builder", "complaint"),
    [
        (single("QuantizeLinear", normal(2, 3), positive(2)), "scale .* does not fit"),
        (single("QuantizeLinear", normal(2, 6), positive(2, 2), block_size=2), r"must be \[2, 3\]"),
        (single("QuantizeLinear", normal(2), positive(), np.int8(0), output_dtype=2), "output_dtype is uint8"),
        (single("DequantizeLinear", codes(np.int8, 2), positive(), np.uint8(0)), "one element type"),
        (
            packed(codes(np.uint8, 19), "gguf:q4_0", [32]),
            r"\[19\]",
        ),
    ],
)
def test_parameters_that_do_not_fit(builder, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(builder)


@pytest.mark.parametrize(
    ("name", "length"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}.items(),
)
def test_packed_blocks(name, length):
    x = codes(np.uint8, 6, length)
    x[:, : 1 if name == "mxfp4" else 4] = x[:, :1] // 8 + (110 if name == "mxfp4" else 40)  # moderate scales
    builder = packed(x.ravel(), f"gguf:{name}", [3, 64])
    check(builder, expected=ReferenceEvaluator(builder.model()).run(None, builder.feed))


def test_another_packed_format_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="gguf:q6_k"):
        load(packed(codes(np.uint8, 210), "gguf:q6_k", [256]))


def there_and_back(x, to, opset, **attributes):
    builder = Builder(opset)
    builder.Cast(builder.Cast(builder.input(x), to=to, **attributes), to=TensorProto.FLOAT)
    return builder


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("to", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"])
def test_casts_to_eight_bits(to, saturate):
    x = np.concatenate([normal(50) * 20, floats(0, 1e-3, 1e6, -1e6, np.inf, -np.inf, np.nan)])
    check(there_and_back(x, getattr(TensorProto, to), 21, saturate=saturate))


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [2, 2, 4, 2.0**-127, 2.0**127, 2.0**127, np.nan]),
        ({"round_mode": "down"}, [1, 1, 4, 2.0**-127, 2.0**127, 2.0**127, np.nan]),
        ({"round_mode": "nearest", "saturate": 0}, [1, 2, 4, np.nan, np.nan, np.nan, np.nan]),
    ],
)
def test_casts_to_a_power_of_two(attributes, expected, backend):
    x = floats(1.1, 1.5, 4, 0, 3e38, np.inf, np.nan)
    graph = load(there_and_back(x, TensorProto.FLOAT8E8M0, 24, **attributes))
    np.testing.assert_array_equal(compiled(graph, backend)(x), floats(*expected))
