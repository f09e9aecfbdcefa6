"""LSTM, GRU and RNN against ONNX Runtime."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import BOTH, Builder, assert_matches, check, compiled, kinds, load, normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(kind, units, time=5, batch=3, *, fed=False, lengths=None, full=True, free=False, opset=14, **attributes):
    builder, directions = Builder(opset), 1 + (attributes.get("direction") == "bidirectional")
    columns, weight = GATES[kind] * units, builder.input if fed else lambda array: array
    x = builder.input(normal(time, batch, 6), ("time", "batch", 6) if free else None)
    inputs = [x, weight(normal(directions, columns, 6) / 3), weight(normal(directions, columns, units) / units)]
    if full:
        states = [normal(directions, batch, units, seed=seed) for seed in range(1 + (kind == "LSTM"))]
        inputs += [weight(normal(directions, 2 * columns) / 2), lengths and builder.input(np.array(lengths, np.int32))]
        inputs += [*map(builder.input, states), *[weight(normal(directions, 3 * units))] * (kind == "LSTM")]
    builder.node(kind, *inputs, outputs=2 + (kind == "LSTM"), hidden_size=units, **attributes)
    return builder


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize(
    "options",
    [
        {"units": 19, "batch": 8, "opset": 7},
        {"units": 4, "direction": "reverse", "lengths": [5, 0, 2], "clip": 0.4},
        {"units": 11, "direction": "bidirectional", "lengths": [1, 5, 3], "fed": True},
    ],
)
def test_every_input(kind, options):
    check(layer(kind, **options))


@pytest.mark.parametrize("kind", GATES)
def test_free_length_and_batch_are_one_product_and_one_recurrence(kind):
    builder = layer(kind, 9, full=False, free=True, direction="bidirectional")
    graph = check(builder, feeds=[[normal(1, 1, 6)], [normal(7, 14, 6)]])
    assert [name for name in kinds(graph) if name in ("MatMul", kind.title())] == ["MatMul", kind.title()]


def test_cell_variants():
    check(layer("GRU", 10, linear_before_reset=1, clip=0.7))
    check(layer("LSTM", 10, input_forget=1))


@pytest.mark.parametrize(
    ("kind", "names", "alphas", "betas"),
    [
        ("LSTM", ["HardSigmoid", "LeakyRelu", "Softsign", "Tanh", "ScaledTanh", "Elu"], [0.3, 0.1, 2, 1], [0.4, 2]),
        ("GRU", ["Sigmoid", "Affine", "Sigmoid", "Softplus"], [0.5], [0.1]),
        ("GRU", ["Sigmoid", "Relu", "Sigmoid", "ThresholdedRelu"], [0.2], [0.0]),
    ],
)
def test_each_direction_has_its_own_activations(kind, names, alphas, betas):
    check(layer(kind, 3, direction="bidirectional", activations=names, activation_alpha=alphas, activation_beta=betas))


def test_batch_first_layout_is_the_same_layer_transposed():
    x, h = normal(5, 3, 6), normal(2, 3, 4)
    answers = []
    for layout, order in enumerate([(0, 1, 2), (1, 0, 2)]):
        builder = Builder()
        inputs = builder.input(x.transpose(order)), normal(2, 12, 6), normal(2, 12, 4), None, None, h.transpose(order)
        builder.GRU(*inputs, outputs=2, hidden_size=4, direction="bidirectional", layout=layout)
        answers.append(list(compiled(load(builder), "cpu").run(builder.feed).values()))
    assert_matches(answers[1][0], answers[0][0].transpose(2, 0, 1, 3), 1e-6)
    assert_matches(answers[1][1], answers[0][1].transpose(1, 0, 2), 1e-6)


@pytest.mark.parametrize("backend", BOTH)
def test_a_length_out_of_range_is_an_error(backend):
    builder = layer("RNN", 4, lengths=[1, 2, 3])
    model = compiled(load(builder), backend)
    for wrong in 6, -1:
        with pytest.raises(opsmith.Error, match=r"RNN.*length"):
            model.run(builder.feed | {"x1": np.array([1, wrong, 3], np.int32)})


def test_bad_settings_are_named():
    with pytest.raises(opsmith.Error, match="the activation 'Swish'"):
        load(layer("RNN", 4, activations=["Swish"]))
    builder = Builder()
    builder.LSTM(builder.input(normal(2, 1, 6)), normal(1, 16, 6), normal(1, 16, 4), hidden_size=5)
    with pytest.raises(opsmith.Error, match=r"R must have the shape \[1, 20, 5\]"):
        load(builder)
