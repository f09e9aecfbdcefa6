"""Operators in a file: users' own, other versions of them, and those that are not there."""

import dataclasses
import enum
from typing import Literal

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.formats.osm import operators
from opsmith.ir import registry
from opsmith.passes.fusion import Fused
from opsmith.tools.checker.wiring import Copy
from tests.formats.osm.support import SUFFIXES, content_of, document_of, from_document, loaded, operator_in
from tests.support import graph_of

X = np.float32([-1, 2, 3])


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "operators", dict(registry.operators))


def scaling(**namespace):
    """Defines `Scaling` again, as another release of a plug-in would."""
    fields = {name: type(value) for name, value in namespace.items() if name not in ("version", "upgraded")}

    def reference(self, x):
        return x * getattr(self, "factor", 1) * getattr(self, "percent", 100) / 100 + getattr(self, "offset", 0)

    body = {"__annotations__": fields, "__module__": __name__, "reference": reference, **namespace}
    return type("Scaling", (opsmith.Elementwise,), body)


def result(graph):
    return opsmith.compile(graph, backends=["ref"])(X).tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_users_operator_keeps_attributes_of_every_kind(suffix):
    class Everything(opsmith.Elementwise):
        flag: bool
        seed: int
        mode: Literal["a", 1, None]
        either: int | float | None
        key: bytes
        rows: tuple[tuple[str, float, bool], ...]
        nothing: tuple[int, ...]

        def reference(self, x):
            return x

    op = Everything(flag=True, seed=2**64, mode=None, either=1.0, key=b"\0\xff", rows=[("", -0.0, False)], nothing=())
    graph = loaded(content_of(graph_of(op, X), suffix))
    assert (type(graph.nodes[0].op), repr(graph.nodes[0].op)) == (Everything, repr(op))
    assert not graph.is_self_contained  # or a warm start would miss a change to the plug-in


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_members_of_enumerations_are_saved_by_name(suffix):
    Mode, Level = enum.StrEnum("Mode", "low high"), enum.IntEnum("Level", "low high")

    class Choosing(opsmith.Elementwise):
        either: tuple[Mode | Level | str, ...]
        only: Literal[Mode.high]

        def reference(self, x):
            return x

    op = Choosing(either=(Mode.low, Level.low, "Mode.low"), only=Mode.high)
    assert repr(loaded(content_of(graph_of(op, X), suffix)).nodes[0].op) == repr(op)


def test_members_may_be_renumbered_but_one_that_is_gone_is_an_error():
    content = content_of(graph_of(scaling(colour=enum.Enum("Colour", "red blue").red)(), X))
    scaling(colour=(colour := enum.Enum("Colour", "blue red")).blue)
    assert loaded(content).nodes[0].op.colour is colour.red
    scaling(colour=enum.Enum("Colour", "blue").blue)
    with pytest.raises(opsmith.Error, match=r"'colour' is 'Colour\.red', which its annotation does not have"):
        loaded(content)


def test_operators_that_print_alike_stay_apart():
    class Shift(opsmith.Elementwise):
        by: float = dataclasses.field(repr=False)
        unit: float = dataclasses.field(default=1.0, init=False)

        def reference(self, x):
            return x + self.by * self.unit

    assert result(loaded(content_of(graph_of(lambda x: Shift(by=1)(Shift(by=10)(x)), X)))) == [10, 13, 14]


def test_a_changed_default_does_not_change_a_file_and_a_new_attribute_takes_its_default():
    content = content_of(graph_of(scaling(factor=2.0)(), X))
    scaling(factor=5.0, offset=1.0)
    assert result(loaded(content)) == [-1, 5, 7]


def test_an_earlier_version_is_upgraded():
    def upgraded(cls, attributes, version):
        assert version == 1
        return {"percent": attributes["factor"] * 100}

    content = content_of(graph_of(scaling(factor=2.0)(), X))
    scaling(percent=100.0, version=2, upgraded=classmethod(upgraded))
    assert result(graph := loaded(content)) == [-2, 4, 6]
    assert operator_in(document_of(graph), "custom.scaling")["version"] == 2

    scaling(percent=100.0, version=2)
    with pytest.raises(opsmith.Error, match="Scaling is now at version 2, and has no `upgraded`"):
        loaded(content)
    scaling(percent=100.0, version=2, upgraded=classmethod(lambda cls, attributes, version: attributes["scale"]))
    with pytest.raises(opsmith.Error, match=r"KeyError: 'scale'\n  at .*test_operators"):
        loaded(content)


@pytest.mark.parametrize(
    ("newer", "complaint"), [({"version": 3}, "at the newer version 3"), ({"offset": 1.0}, "the attribute 'offset'")]
)
def test_a_newer_operator_is_not_taken_for_this_one(newer, complaint):
    content = content_of(graph_of(scaling(factor=2.0, **newer)(), X))
    scaling(factor=2.0)
    with pytest.raises(opsmith.Error, match=complaint):
        loaded(content)


def test_a_users_operator_and_the_built_in_one_of_its_name_stay_apart():
    built_in = registry.built_in["relu"]

    class Relu(opsmith.Elementwise):
        def reference(self, x):
            return x + 10

    content = content_of(graph_of(lambda x: Relu()(built_in()(x)), X))
    assert result(loaded(content)) == [10, 12, 13]
    registry.operators["relu"] = built_in
    with pytest.raises(opsmith.Error, match=r"'relu' \(from a plug-in"):
        loaded(content)


def test_missing_operators_are_listed_at_once_and_can_be_cut_away():
    builder = opsmith.GraphBuilder()
    before = builder.name("before", ops.neg(builder.input("x", "float32", [3])))
    odd = builder.name("second", ops.abs(builder.name("first", scaling()()(before))))
    builder.output("y", ops.relu(odd))
    document = document_of(builder.build())
    operator_in(document, "abs")["name"] = "os.system"
    del registry.operators["scaling"]
    with pytest.raises(opsmith.Error, match=r"'scaling' .*--plugin\): 'first'\n  'os.system' .*newer.*: 'second'"):
        from_document(document)
    assert result(from_document(document, outputs=["before"])) == [1, -2, -3]
    assert result(from_document(document, inputs={"second": [3]})) == [0, 2, 3]


def test_what_cannot_be_saved_is_listed_by_node(tmp_path):
    builder, colour = opsmith.GraphBuilder(), enum.Flag("Colour", "red blue")
    x = builder.name("tinted", scaling(colour=colour.red | colour.blue)()(builder.input("x", "float32", [3])))
    builder.output("y", Copy()(x))
    with pytest.raises(opsmith.Error, match=r"'tinted': an attribute is a Colour.*\n.*Copy is not a registered"):
        opsmith.save(builder.build(), tmp_path / "model.osm")
    assert not list(tmp_path.iterdir())


def test_operators_that_passes_make_cannot_be_named():
    document = document_of(graph_of(ops.relu, X))
    for name in Fused.function_name, f"custom.{Fused.function_name}":
        document["operators"][0]["name"] = name
        with pytest.raises(opsmith.Error, match="not supported"):
            from_document(document)


def test_no_name_stands_for_two_operators():
    assert all(operators.built_in(name) is cls for name, cls in registry.built_in.items())
