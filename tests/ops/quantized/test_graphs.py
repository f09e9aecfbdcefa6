"""Quantized tensors as a user of `GraphBuilder` meets them. Expected values are worked by hand."""

import numpy as np
import pytest

import opsmith
from opsmith import Quantization, ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.graph import Node
from opsmith.ops.quantized import FullyConnected, node
from tests.formats.models import BOTH, compiled, kinds
from tests.support import kernel_kinds

HALVES = Quantization(0.5, 10)
ROWS = Quantization([1, 2, 4], [0, 1, -1], axis=0)
STEPS = np.int8([[10, 11], [8, 14], [0, 127]])


def built(function, quantization=HALVES, dtype="int8", shape=STEPS.shape):
    builder = opsmith.GraphBuilder()
    builder.output("y", function(builder.input("x", dtype, shape, quantization)))
    return builder.build()


def assert_gives(graph, x, expected):
    for backend in BOTH:
        assert compiled(graph, backend)(x).tolist() == expected


def test_a_plain_operator_sees_real_values():
    assert_gives(built(lambda x: x * 2 + 1), STEPS, [[1, 2], [-1, 5], [-9, 118]])
    assert_gives(built(lambda x: x.astype("int32")), STEPS, [[0, 0], [-1, 2], [-5, 58]])
    assert_gives(built(lambda x: x > 0), STEPS, [[False, True], [False, True], [False, True]])
    assert_gives(built(lambda x: ops.argmax(x, 0, False), ROWS), np.int8([[9, 0], [5, 0], [2, 0]]), [2, 2])


def test_a_node_cannot_be_made_on_the_integers_by_accident():
    with pytest.raises(opsmith.Error, match="Relu takes real values"):
        Node(ops.relu.operator(), list(built(lambda x: x).inputs.values()))


@pytest.mark.parametrize(
    ("move", "quantization"),
    [
        (lambda x: x.T, ROWS.along(1)),
        (lambda x: x.reshape(1, 3, 1, 2), ROWS.along(1)),
        (lambda x: x[:0:-1], Quantization([4, 2], [-1, 1], 0)),
        (lambda x: x[1], Quantization(2, 1)),
        (lambda x: ops.expand(x, (2, 3, 2)), ROWS.along(1)),
        (lambda x: ops.gather(x, np.array([1, 1, 0]), axis=1), ROWS),
        (lambda x: ops.concat(x, x, axis=1), ROWS),
        (lambda x: ops.concat(x, x, axis=0), None),
        (lambda x: ops.gather(x, np.array([2, 1, 0])), None),
        (lambda x: x.reshape(2, 3), None),
    ],
)
def test_scales_follow_their_axis_or_the_result_is_real(move, quantization):
    graph = built(move, ROWS)
    assert graph.outputs["y"].type.quantization == quantization
    reals = np.float32([[10, 11], [14, 26], [4, 512]])
    assert_gives(built(lambda x: move(x) + 0, ROWS), STEPS, move(reals).tolist())


def test_padding_is_the_zero_point():
    assert_gives(built(lambda x: ops.pad(x[0], pads=((2, 0),))), STEPS, [10, 10, 10, 11])


def test_a_product_with_a_bias_in_floats():
    def layer(x):
        weight = x.builder.constant(np.int8([[3]]), quantization=Quantization(0.5))
        return opsmith.quantized(x @ weight + np.float32([0.2]), "int8", Quantization(1))[:, 0]

    assert_gives(built(layer, Quantization(1), shape=(4, 1)), np.int8([[1], [3], [-1], [-3]]), [2, 5, -1, -4])


@pytest.mark.parametrize(
    ("rounding", "expected"), [("litert", [0, 1, -1, 2]), ("micro", [1, 1, -1, 2]), ("onnx", [0, 0, 0, 2])]
)
def test_each_runtime_rounds_in_its_own_way(rounding, expected):
    """Quarters. Rounding twice takes one quarter to a half, and that to 1."""

    def layer(x):
        weight = x.builder.constant(np.int8([[1]]), quantization=Quantization(0.25))
        return opsmith.quantized(FullyConnected()(x, weight), "int8", Quantization(1), rounding)[:, 0]

    assert_gives(built(layer, Quantization(1), shape=(4, 1)), np.int8([[1], [2], [-2], [6]]), expected)


def test_a_mean_over_a_free_size():
    graph = built(lambda x: opsmith.quantized(ops.mean(x, 0), "int8", Quantization(0.25, -3)), shape=("n", 2))
    assert_gives(graph, STEPS[:2], [-5, 2])
    assert_gives(graph, np.int8([[13, 0]] * 7), [3, -23])


def test_a_signed_sum():
    assert_gives(built(lambda x: opsmith.quantized(ops.sum(x, 0), "int8", Quantization(1, 3))), STEPS, [-3, 64])


class Cubed(opsmith.Elementwise, register=False):
    def reference(self, x):
        return x**3


class Blend(opsmith.Elementwise, register=False):
    def reference(self, a, b):
        return a * 0.25 + b

    formula = reference


def test_a_users_function_is_a_table_and_needs_no_formula():
    graph = built(lambda x: opsmith.quantized(Cubed()(x), "int8", Quantization(0.125)))
    assert_gives(graph, STEPS, [[0, 1], [-8, 64], [-128, 127]])
    assert kernel_kinds(graph) == ["lookup"]


def test_a_users_operator_is_dequantized_around_in_one_kernel():
    graph = built(lambda x: opsmith.quantized(ops.relu(Blend()(x, x)), "uint8", Quantization(0.125, 4)))
    assert_gives(graph, STEPS, [[4, 9], [4, 24], [4, 255]])
    assert kinds(graph) == ["QuantizedBlend"]
    assert len(kernel_kinds(graph)) == 1
    assert CpuBackend().plan_key(graph) is None  # its source may change


def test_a_users_integer_form_is_used_and_checked(monkeypatch):
    monkeypatch.setitem(node.forms, Blend, [])
    graph = built(lambda x: opsmith.quantized(Blend()(x, x), "int8", HALVES))
    opsmith.integer_form(Blend)(lambda op, node, a, b: node.clamped(a - b))
    assert_gives(graph, STEPS, [[0, 0]] * 3)
    opsmith.integer_form(Blend)(lambda op, node, a, b: a.astype("int32"))
    with pytest.raises(opsmith.Error, match="an integer form of Blend must give a graph value of int8"):
        compiled(graph, "cpu")


def test_floats_are_not_taken_for_an_inputs_integers():
    model = compiled(built(lambda x: x + 0, shape=(1,)), "ref")
    assert model([12]).tolist() == [1]
    for given in ([12.0], np.float32([12])):
        with pytest.raises(opsmith.Error, match=r"scale 0.5, zero point 10.*ops.quantize"):
            model(given)


def test_a_quantized_node_prints_its_operators_attributes():
    graph = built(lambda x: opsmith.quantized(ops.relu(ops.softmax(x, 0)), "uint8", Quantization(0.25)))
    line = "y: uint8[3, 2] (scale 0.25, zero point 0) = QuantizedSoftmax(x, axis=0, dtype='uint8', low=0.0)"
    assert line in str(graph)
