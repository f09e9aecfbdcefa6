"""Where ranges come from. The scales are worked by hand, from Arm NN's formulas and TFLite's rules."""

import tracemalloc

import numpy as np
import pytest

import opsmith
from opsmith import Quantization, ops
from tests.quantization.networks import built, convnet, inputs_for, kinds, outputs, quantize, snr, tensor
from tests.support import normal


def of_input(small):
    return next(node.outputs[0] for node in small.nodes if node.op.kind == "Quantize").type.quantization


def of_output(small):
    return small.outputs["y"].node.inputs[0].type.quantization


def dense(rng, size=8):
    return built(lambda _, x: x @ normal(rng, size, 4), x=("n", size))


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("qasymm_u8", Quantization(4 / 255, 64)),
        ("qasymm_s8", Quantization(4 / 255, -64)),
        ("qsymm_s8", Quantization(3 / 127)),
        ("qsymm_s16", Quantization(3 / 32767)),
    ],
)
def test_minmax_takes_the_extremes_of_all_samples(scheme, expected, rng):
    samples = [{"x": np.full((1, 8), value, np.float32)} for value in (0.5, -1, 3, 2)]
    assert of_input(quantize(dense(rng), samples, scheme, calibration="minmax")[0]) == expected


def test_percentiles_agree_with_numpy(rng):
    x = rng.exponential(size=(4, 2000, 8)).astype(np.float32) - 0.5
    found = of_input(quantize(dense(rng), list(x), calibration="percentile", percentile=99)[0])
    ends = (np.array([-128, 127]) - found.zero_point) * found.scale
    np.testing.assert_allclose(ends, np.percentile(x, [1, 99]), rtol=0.03)


def test_least_error_rounds_a_long_tail_better_than_minmax(rng):
    x = rng.laplace(size=(250_000, 8)).astype(np.float32)
    x[-1, 0] = 25
    graph = built(lambda _, x: x[:4] @ normal(rng, 8, 4), x=x.shape)

    def error(calibration):
        found = of_input(quantize(graph, [x], calibration=calibration)[0])
        steps = np.rint(x / found.scale + found.zero_point).clip(-128, 127)
        return np.mean(np.square((steps - found.zero_point) * found.scale - x))

    assert error("least_error") < 0.9 * error("minmax")


@pytest.mark.parametrize(
    ("function", "scheme", "expected"),
    [
        (ops.softmax, "qasymm_s8", Quantization(1 / 256, -128)),
        (ops.softmax, "qasymm_u8", Quantization(1 / 256, 0)),
        (ops.softmax, "qsymm_s16", Quantization(2**-15)),
        (ops.sigmoid, "qasymm_s8", Quantization(1 / 256, -128)),
        (ops.tanh, "qasymm_s8", Quantization(1 / 128, 0)),
        (ops.tanh, "qasymm_u8", Quantization(1 / 128, 128)),
        (ops.log_softmax, "qasymm_s8", Quantization(1 / 16, 127)),
    ],
)
def test_fixed_ranges_are_those_that_tflite_requires(function, scheme, expected, rng):
    graph = built(lambda _, x: function(x), x=(4, 8))
    assert of_output(quantize(graph, inputs_for(graph, rng, 2), scheme, full_integer=True)[0]) == expected


def test_a_fixed_range_is_converted_to_that_of_a_concatenation(rng):
    graph = built(lambda b, x: ops.concat(b.name("odds", ops.sigmoid(x)), x * 3, axis=1), x=(4, 8))
    samples = inputs_for(graph, rng, 4)
    small, _ = quantize(graph, samples)
    joined = small.outputs["y"].node.inputs[0]
    assert tensor(small, "odds").type.quantization == Quantization(1 / 256, -128)
    assert {x.type.quantization for x in joined.node.inputs} == {joined.type.quantization}
    assert snr(graph, small, samples) > 33


def test_an_operator_says_how_it_quantizes(rng):
    class Squashed(opsmith.Elementwise, register=False):
        fixed_range = (-2, 2)

        def reference(self, x):
            return 2 * x / (1 + abs(x))

    class Reversed(opsmith.Operator, register=False):
        quantizes = "keep"

        def infer(self, x):
            return x

        def reference(self, x):
            return x[::-1]

    class Stretched(Squashed, register=False):  # a new meaning does not inherit the range
        quantizes = "rescale"

        def reference(self, x):
            return 10 * x

    graph = built(lambda b, x: Stretched()(b.name("turned", Reversed()(Squashed()(x)))), x=(4, 8))
    samples = inputs_for(graph, rng, 4)
    small, _ = quantize(graph, samples)
    assert kinds(small)[1:-1] == ["QuantizedSquashed", "QuantizedReversed", "QuantizedStretched"]
    assert tensor(small, "turned").type.quantization == Quantization(4 / 256)
    assert snr(graph, small, samples) > 33


@pytest.mark.parametrize(("trait", "value"), [("quantizes", "yes"), ("fixed_range", (1, 0)), ("fixed_range", 3)])
def test_a_wrong_trait_is_named(trait, value, rng):
    members = {trait: value, "reference": lambda self, x: x}
    graph = built(lambda _, x: type("Odd", (opsmith.Elementwise,), members, register=False)()(x), x=(4,))
    with pytest.raises(opsmith.Error, match=f"Odd.{trait} must be"):
        quantize(graph, inputs_for(graph, rng, 1))


def test_overrides_win(rng, tmp_path):
    graph = convnet(rng, tmp_path)
    overrides = {"x": (-5.1, 5.1), "n": (-8, 9), "p": (0, 25.5)}  # an input, one before a relu, one after a pool
    small, _ = quantize(graph, inputs_for(graph, rng, 2), "qasymm_u8", overrides=overrides)
    assert of_input(small).scale == pytest.approx(0.04)
    assert tensor(small, "n").type.quantization == Quantization(17 / 255, 120)
    assert tensor(small, "p").type.quantization == tensor(small, "t").type.quantization == Quantization(0.1)


def test_without_samples_the_ranges_are_arm_nns(rng):
    def network(b, x):
        product = b.name("product", x @ normal(rng, 8, 8))
        total = b.name("sum", product + b.name("leaky", ops.leaky_relu(x)))
        clipped = b.name("clipped", ops.clip(total @ normal(rng, 8, 8), low=0, high=6))
        return ops.softmax(b.name("joined", ops.concat(clipped, b.name("rectified", ops.relu(x)), axis=0)))

    with pytest.warns(opsmith.QuantizationWarning, match="only good for timing"):
        small, report = quantize(built(network, x=(2, 8)), None, "qasymm_u8")
    widths = {"product": 30, "sum": 40, "leaky": 20, "joined": 15}
    assert {name: round(255 * tensor(small, name).type.quantization.scale) for name in widths} == widths
    assert (of_input(small).scale, of_output(small)) == (np.float32(30 / 255), Quantization(1 / 256))
    assert report.snr is None and 35 < report.weight_snr < 60


@pytest.mark.parametrize("calibration", ["minmax", "percentile", "least_error"])
@pytest.mark.parametrize("value", [0, 7, -1e-9])
def test_a_constant_tensor_gets_a_usable_scale(calibration, value):
    graph = built(lambda _, x: ops.relu(x @ np.eye(4, dtype=np.float32)) @ np.zeros((4, 4), np.float32) + x, x=(2, 4))
    samples = [{"x": np.full((2, 4), value, np.float32)}]
    small = opsmith.quantize(graph, samples, calibration=calibration, backends=["ref"], report=None)
    np.testing.assert_allclose(outputs(small, samples), value, rtol=0.01)


def test_memory_is_flat_in_the_number_of_samples(rng):
    graph = dense(rng, 256)

    def peak(count):
        tracemalloc.start()
        try:
            quantize(graph, ({"x": normal(rng, 256, 256)} for _ in range(count)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40) < peak(4) + 4 * 256 * 256 * 4  # the bytes of four samples
