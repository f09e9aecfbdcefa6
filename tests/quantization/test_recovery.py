"""Getting accuracy back: equalisation, bias correction and budgets."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from tests.quantization.networks import (
    built,
    convnet,
    inputs_for,
    outputs,
    parsed,
    quantize,
    snr,
    spread_depthwise,
    tensor,
)
from tests.support import normal


def test_a_ruined_model_is_said_to_be(rng):
    graph = spread_depthwise(rng)
    samples = inputs_for(graph, rng)
    with pytest.warns(opsmith.QuantizationWarning, match="ruined: the output 'y'"):
        small, _ = quantize(graph, samples, equalize=False)
    assert snr(graph, small, samples) < 10


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("activation", [ops.relu, ops.leaky_relu, lambda x: x])
@pytest.mark.parametrize("per_channel", [True, False])
def test_equalisation_undoes_a_thousandfold_spread(activation, per_channel, rng):
    graph = spread_depthwise(rng, activation)
    small, _ = quantize(graph, inputs_for(graph, rng), per_channel=per_channel)
    assert snr(graph, small, inputs_for(graph, rng)) > 27
    assert tensor(small, "depthwise/equalized").dtype == np.int8


def test_equalisation_needs_no_samples_for_weights(rng):
    graph = spread_depthwise(rng)
    plain, even = (quantize(graph, None, "weights8", equalize=choice)[0] for choice in (False, True))
    samples = inputs_for(graph, rng)
    assert snr(graph, plain, samples) < 20 and snr(graph, even, samples) > 38


def test_equalisation_stops_at_what_does_not_keep_gains(rng):
    graph = spread_depthwise(rng, lambda x: ops.clip(x, low=0, high=300))
    small, _ = quantize(graph, inputs_for(graph, rng), "weights8")
    assert tensor(small, "depthwise").dtype == np.float32


@pytest.mark.parametrize(
    ("equalize", "widened"), [(True, {}), (False, {"depthwise": "int16", "undoing": "int16"})], ids=["on", "off"]
)
def test_a_budget_finds_both_tensors_at_fault(equalize, widened, rng):
    graph = spread_depthwise(rng)
    small, report = quantize(graph, inputs_for(graph, rng), budget=25, equalize=equalize)
    assert report.widened == widened and all(repr(name) in str(report) for name in widened)
    assert all(tensor(small, name).dtype == dtype for name, dtype in widened.items())
    assert snr(graph, small, inputs_for(graph, rng), "cpu") > 25


def test_a_higher_budget_widens_more_and_ends_in_floats(rng, tmp_path):
    graph = convnet(rng, tmp_path)
    samples, found = inputs_for(graph, rng, 3), []
    for budget in 42, 100:
        small, report = quantize(graph, samples, budget=budget)
        assert snr(graph, small, samples) >= budget
        found.append(list(report.widened.values()))
    assert set(found[0]) == {"int16"} and "float32" in found[1] and len(found[0]) < len(found[1])


def test_a_budget_for_weights_alone(rng):
    graph = spread_depthwise(rng)
    samples = inputs_for(graph, rng, 4)
    small, report = quantize(graph, samples, "weights8", budget=35, equalize=False)
    assert report.widened == {"undoing": "int16"} and snr(graph, small, samples) > 35


def test_a_budget_reaches_the_weights_in_a_loop(rng, tmp_path):
    text = """(float[2, 32] x) => (float[2, 32] y) {
        y = Loop(count, , x) <body = step (int64 i, bool c, float[2, 32] s) => (bool d, float[2, 32] t) {
            d = Identity(c)
            t = MatMul(s, w)
        }>
    }"""
    graph = parsed(text, tmp_path, w=normal(rng, 32, 32), count=np.int64(2))
    samples = inputs_for(graph, rng, 2)
    small, report = quantize(graph, samples, budget=60)
    assert report.widened == {"y:weights": "int16"} and snr(graph, small, samples) > 60


def test_a_budget_that_cannot_be_met_is_a_warning(rng):
    graph = built(lambda _, x: x @ normal(rng, 8, 8), x=(4, 8))
    with pytest.warns(opsmith.QuantizationWarning, match="budget of 80 dB cannot be met"):
        small, _ = quantize(graph, inputs_for(graph, rng, 2), budget=80, integer_io=True)
    assert small.inputs["x"].dtype == small.outputs["y"].dtype == np.int8


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("scheme", ["qsymm_s16", "weights4"])
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: x @ w.reshape(8, -1)[:, :16].T.copy(), (64, 16)),
        (lambda x, w: ops.conv(x, w[..., :8].copy(), groups=2, pads=((1, 1), (1, 1))), (4, 3, 3, 16)),
        (lambda x, w: ops.conv_transpose(x, w, strides=(2, 2)), (4, 3, 3, 16)),
    ],
    ids=["matmul", "conv", "conv_transpose"],
)
def test_bias_correction_cancels_the_mean_error(function, shape, scheme, rng):
    graph = built(lambda _, x: function(x, normal(rng, 8, 3, 3, 16)), x=shape)
    samples = [{"x": normal(rng, *shape) + 20} for _ in range(8)]

    def drift(correct_bias):
        small, _ = quantize(graph, samples, scheme, correct_bias=correct_bias)
        return abs((outputs(small, samples) - outputs(graph, samples)).reshape(-1, 8).mean(0)).mean()

    assert drift(True) < drift(False) / 10
