"""Names, cuts, and files that are odd or wrong."""

import numpy as np
import pytest

import opsmith
from opsmith.formats import armnn
from opsmith.formats.armnn import schema
from opsmith.formats.table_writing import Member
from opsmith.ir import registry
from tests.formats.armnn import layers
from tests.formats.armnn.layers import BYTES, IMAGE, ROWS
from tests.formats.armnn.models import Network, Slot, assert_same, held, info, load, run, single
from tests.formats.models import normal


def chain():
    network = Network()
    x = network.Floor(network.Abs(network.input(ROWS, id=256), name="size"), name="")
    network.Subtraction(x, network.input(ROWS[:1], id=7))
    return network


def test_inputs_and_outputs_are_named_by_binding_id_in_the_files_order():
    graph = load(chain())
    assert (list(graph.inputs), list(graph.outputs)) == (["256", "7"], ["0"])
    assert [node.label for node in graph.nodes] == ["Abs 'size'", "Floor 'Floor_2'", "Subtraction 'subtraction4'"]


def test_cuts_at_layers():
    assert_same(run(load(chain(), outputs=["size"]), {"256": ROWS}), [abs(ROWS)])
    graph = load(chain(), inputs={"size": (2, 4)})
    assert_same(run(graph, {"size": ROWS[:2], "7": ROWS[:1]}), [np.floor(ROWS[:2]) - ROWS[:1]])
    with pytest.raises(opsmith.Error, match=r"no tensor 'sise'.*'size'"):
        load(chain(), outputs=["sise"])


def test_an_input_may_be_given_other_sizes():
    network = layers.OLD["Convolution2d"]()
    graph, larger = load(network, inputs={"0": ("batch", None, None, None)}), np.concatenate([IMAGE, -IMAGE])
    expected = np.concatenate([run(load(network), {"0": x})[0] for x in (IMAGE, -IMAGE)])
    assert_same(run(graph, {"0": larger}), [expected])


def test_sizes_that_the_file_leaves_open_are_free():
    network = Network(layers.NEW)
    network.Floor(network.input(ROWS, shape=[0, 4], is_known=[False, True]), out=info([], dimensionality=0))
    assert_same(run(load(network), {"0": ROWS[:2]}), [np.floor(ROWS[:2])])


def test_it_is_told_by_its_structure():
    assert all(armnn.recognises(layers.OLD[name]().content()) for name in layers.OLD)
    others = b"\x1c\0\0\0TFL3" + bytes(40), b"\x10\0\0\0" + bytes(60), b"\x08\x07\x12\x04abcd" * 8, b"\x04\0\0\0"
    assert not any(map(armnn.recognises, others))


def test_rounding_may_be_that_of_litert():
    network = single("Addition", BYTES, BYTES)
    assert [load(network, rounding=it).nodes[0].op.rounding for it in (None, "litert")] == ["armnn", "litert"]
    with pytest.raises(opsmith.Error, match="rounding must be one of"):
        load(network, rounding="nearest")


def standing_in():
    network = Network()
    network.StandIn(network.input(*BYTES), name="Halve")
    return network


def test_a_stand_in_runs_a_users_operator(monkeypatch):
    with pytest.raises(opsmith.Error, match=r"(?s)StandIn: 'Halve'.*opsmith op new StandIn"):
        load(standing_in())
    monkeypatch.setitem(registry.translations.maps[0], ("armnn", "Halve"), lambda node: node.input(0) * 0.25)
    steps = (BYTES[0] - 120.0) / 4
    assert_same(run(load(standing_in()), {"0": BYTES[0]}), [np.rint(steps + 120).astype(np.uint8)], most_steps=1)


def test_all_that_is_unsupported_is_listed_at_once():
    network = Network()
    x = network.Normalization(IMAGE, method="LocalContrast", name="contrast")
    network.Floor(network.StandIn(network.Floor(x, name="future"), name="custom"))
    network.layers[2]["tag"] = 200
    with pytest.raises(
        opsmith.Error, match=r"(?s)LocalContrast.*'contrast'.*200, of a newer Arm NN: 'future'.*'custom'"
    ):
        load(network)


def wired(source):
    network = Network()
    network.Floor(Slot(source, network.input(ROWS).info))
    return network


def short_constant(shape):
    network, value = Network(), held(ROWS)
    value["info"]["shape"] = shape
    network.Addition(ROWS, network.Constant(out=value["info"], value=value))
    return network


def emptied():
    network = single("Floor", ROWS)
    network.layers[1]["layer"] = Member(schema.description("Floor"), {})
    return network


@pytest.mark.parametrize(
    ("network", "complaint"),
    [
        (lambda: wired((9, 0)), "Floor 'floor1': input 0 is connected to nothing"),
        (lambda: wired((1, 0)), "depends on itself"),
        (emptied, r"layers\[1\] is empty"),
        (lambda: short_constant([3, 5]), r"Constant 'constant0'.*\[3, 5\] has 12 elements"),
        (lambda: short_constant([2**31, 2**31]), "tensor_bytes"),
        (lambda: single("Floor", ROWS, out=(3, 5)), r"Floor 'floor1'.*declared with the shape \[3, 5\]"),
        (lambda: single("Floor", ROWS, out=info((3, 4), "bool")), "declared as Boolean"),
        (lambda: single("Floor", ROWS, versions=(1, 2, 0)), "from a newer Arm NN"),
        (lambda: single("Floor", (BYTES[0], -1.0, 0)), "input '0'.*scale must be finite and above zero"),
        (lambda: single("Convolution2d", IMAGE, stride_x=1, stride_y=1), "its weight is missing"),
        (lambda: single("Convolution2d", IMAGE, weight=held(normal(1, 5, 1, 1))), "strides .* must be from 1"),
        (lambda: single("Pad", ROWS, pads=[0, 2**31, 0, 2**31], out=info([], dimensionality=0)), "tensor_bytes"),
        (lambda: single("Transpose", ROWS, order=[0, 0]), "no order of 2 axes"),
        (lambda: single("Concat", ROWS, ROWS, **layers.origins(0, [0, 0], [3, 4])), "leave a gap"),
        (lambda: single("Concat", ROWS, ROWS, **layers.origins(0, [0, 0], [1, 1])), "overlap"),
        (lambda: single("Lstm", ROWS, ROWS, ROWS), "its Wo is missing"),
        (lambda: single("Floor", ROWS).content()[:-40], "truncated or damaged"),
    ],
)
def test_a_wrong_file_says_what_is_wrong(network, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(network())


def test_the_limit_on_nodes():
    with pytest.raises(opsmith.Error, match="nodes=3"):
        load(chain(), limits=opsmith.Limits(nodes=3))
