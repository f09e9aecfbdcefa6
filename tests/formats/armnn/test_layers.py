"""Each layer means here what it means in Arm NN."""

import numpy as np
import pytest

from opsmith.formats.armnn import schema, translations  # noqa: F401
from opsmith.ir import registry
from tests.formats.armnn import layers
from tests.formats.armnn.models import Network, assert_same, held, info, load, run, steps
from tests.formats.models import normal

# Arm NN rounds every gate of a QLstm to int16, and even every term of its sums.
STEPS = {"QLstm": 1, "QLstm projected": 1}
# What release 23.08 lacks, or misreads.
TOO_NEW = ("ScatterNd", "ElementwiseBinary FloorDiv", "Activation Gelu", "Activation SoftReLu")


def test_every_layer_has_a_translation():
    missing = [kind for kind in schema.KINDS if ("armnn", kind) not in registry.translations]
    assert missing == ["Input", "Output", "StandIn"]
    assert [kind.tag for kind in schema.KINDS.values()] == list(range(1, 74))


@pytest.mark.parametrize("name", layers.OLD)
def test_as_arm_nn_runs_it(name, armnn):
    network = layers.OLD[name]()
    graph = load(network)
    expected = armnn.run(network.content(), network.feed, graph.outputs)
    assert_same(run(graph, network.feed), list(expected.values()), STEPS.get(name, 0))


@pytest.mark.parametrize("name", layers.LATER)
def test_as_numpy_computes_it(name, newer_armnn):
    network, expected = layers.LATER[name]()
    graph = load(network)
    assert_same(run(graph, network.feed), [expected])
    if newer_armnn and not name.startswith(TOO_NEW):
        assert_same(list(newer_armnn.run(network.content(), network.feed, graph.outputs).values()), [expected])


@pytest.mark.sampled(0.06)
@pytest.mark.parametrize("name", [*layers.OLD, *layers.LATER])
def test_native_code_agrees(name):
    network = layers.OLD[name]() if name in layers.OLD else layers.LATER[name]()[0]
    graph = load(network)
    assert_same(run(graph, network.feed, "cpu"), run(graph, network.feed), int(name in STEPS))


@pytest.mark.parametrize("is_time_major", [False, True])
@pytest.mark.parametrize(
    "parts", [{}, {"coupled": True, "holes": True}, {"norms": True, "projected": True, "width": 2}]
)
def test_a_sequence_is_arm_nns_lstm_at_each_step(parts, is_time_major, armnn):
    step, x = layers.lstm(**parts), normal(4, 2, 2)
    states, rows = [step.feed["1"], step.feed["2"]], []
    weights, settings = layers.lstm_weights(**parts)
    network, arranged = Network(layers.NEW), (lambda it: it) if is_time_major else (lambda it: it.swapaxes(0, 1))
    shapes = [*(state.shape for state in states), arranged(np.empty((4, *states[0].shape))).shape]
    weights = {name: held(array) for name, array in weights.items()}
    network.UnidirectionalSequenceLstm(
        arranged(x), *states, out=shapes, weights=weights, activation=4, is_time_major=is_time_major, **settings
    )
    for now in x:
        feed = dict(zip("012", (now, *states), strict=True))
        _, *states, row = armnn.run(step.content(), feed, load(step).outputs).values()
        rows.append(row)
    assert_same(run(load(network), network.feed), [*states, arranged(np.stack(rows))])


def test_quantized_lstm():
    """Arm NN's reference backend lacks this layer. The types and scales are those that NNAPI fixes for it."""
    x, hidden, cell = steps(np.uint8, 2, 3), steps(np.uint8, 2, 4), steps(np.int16, 2, 4, reach=3000)
    parts = {"W": (np.uint8, 4, 3), "R": (np.uint8, 4, 4), "B": (np.int32, 4)}
    arrays = {
        f"{part}{gate}": steps(*kind, seed=seed, reach=9000 if part == "B" else None)
        for part, kind in parts.items()
        for seed, gate in enumerate("ifco")
    }
    network = Network()
    network.QuantizedLstm(
        network.input(x, 1 / 128, 128),
        network.input(cell, 2**-11),
        network.input(hidden, 1 / 128, 128),
        out=[info((2, 4), "int16", 2**-11), info((2, 4), "uint8", 1 / 128, 128)],
        weights={name: held(it, 0.01 / 128) if name[0] == "B" else held(it, 0.01, 100) for name, it in arrays.items()},
    )

    def total(gate):
        products = (x - 128.0) @ (arrays[f"W{gate}"] - 100.0).T + (hidden - 128.0) @ (arrays[f"R{gate}"] - 100.0).T
        return (products + arrays[f"B{gate}"]) * 0.01 / 128

    admitted, kept, shown = (1 / (1 + np.exp(-total(gate))) for gate in "ifo")
    new = kept * cell / 2048 + admitted * np.tanh(total("c"))
    expected = np.rint(new * 2048).astype(np.int16), np.rint(shown * np.tanh(new) * 128 + 128).astype(np.uint8)
    assert_same(run(load(network), network.feed), expected)


@pytest.mark.parametrize("truth", [False, True])
def test_merge_takes_the_branch_that_its_switch_chose(truth):
    network, x = layers.branched(truth), layers.ROWS
    assert_same(run(load(network), network.feed), [abs(x) if truth else np.floor(x)])
