"""The names that operators have in a file. A name is only ever looked up: no file can have anything imported."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import opsmith.ops  # noqa: F401 (importing registers them)
from opsmith.formats.cuts import listed
from opsmith.formats.onnx import containers
from opsmith.ir import registry
from opsmith.ir.blame import blamed
from opsmith.ir.control import Control, If, Loop, Require
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph
from opsmith.ir.measures import Measure
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array
from opsmith.ops.quantized import conversion, node, operations
from opsmith.ops.stretch import Stretch

CUSTOM = "custom."  # before the name of a user's operator, which may also be that of a built-in one

# Those that readers make, but that are no functions in `opsmith.ops`. The others of that kind come only from passes and
# compositions, and trust what they are given, so no file may name them.
INTERNAL: Mapping[str, type[Operator]] = {
    "if": If,
    "loop": Loop,
    "measure": Measure,
    "require": Require,
    "stretch": Stretch,
    "quantized": node.Quantized,
    "reinterpret": conversion.Reinterpret,
    "affine": operations.Affine,
    "fully_connected": operations.FullyConnected,
    "identity": operations.Identity,
    "l2_normalize": operations.L2Normalize,
    "squared_difference": operations.SquaredDifference,
    "tempered_softmax": operations.TemperedSoftmax,
    "has_value": containers.HasValue,
    "join_list": containers.JoinList,
    "list_erase": containers.ListErase,
    "list_insert": containers.ListInsert,
    "list_item": containers.ListItem,
    "list_length": containers.ListLength,
    "make_list": containers.MakeList,
    "make_optional": containers.MakeOptional,
    "split_to_list": containers.SplitToList,
    "take_value": containers.TakeValue,
}
_NAMES = {cls: name for name, cls in INTERNAL.items()}
_MOST_NODES_LISTED = 8


class AbsentError(UnsupportedError):
    """This process does not have an operator as the file has it."""


class Absent(Control, register=False):
    """Stands for such an operator, until it is clear whether the wanted part of the model needs it."""

    reason: str

    def reference(self, *inputs: Array) -> None:
        raise Error(self.reason)


def name_of(cls: type[Operator]) -> str:
    if cls in _NAMES:
        return _NAMES[cls]
    if registry.built_in.get(cls.function_name) is cls:
        return cls.function_name
    # It need not be the very class: a notebook defines its operators again and again.
    registered = registry.operators.get(cls.function_name)
    if registered is None or registry.is_built_in(cls) or registered.__qualname__ != cls.__qualname__:
        raise UnsupportedError(f"{cls.__name__} is not a registered operator, so no file could name it")
    return CUSTOM + cls.function_name


def attributes_of(op: Operator) -> dict[str, Any]:
    """All of them, so that a default may change; by name, so that their order may."""
    return {name: getattr(op, name) for name in sorted(field.name for field in dataclasses.fields(op))}


def class_of(name: str, version: int) -> type[Operator]:
    if name.startswith(CUSTOM):
        cls, own = registry.find(name.removeprefix(CUSTOM)), name.removeprefix(CUSTOM)
        if cls is None or registry.is_built_in(cls):
            raise AbsentError(f"{own!r} (from a plug-in: install it, import it, or pass its file with --plugin)")
    elif (cls := INTERNAL.get(name) or registry.built_in.get(name)) is None:
        raise AbsentError(f"{name!r} (it may be from a newer opsmith)")
    if version > cls.version:
        raise AbsentError(f"{name!r} at the newer version {version} (the one here is at {cls.version}; upgrade it)")
    if version < 1:
        raise Error(f"the operator {name!r} has no version")
    return cls


def made(cls: type[Operator], version: int, attributes: dict[str, Any]) -> Operator:
    """An attribute that the file lacks takes its default."""
    if version < cls.version:
        with blamed(refusals_pass=True):
            attributes = cls.upgraded(attributes, version)
        if not isinstance(attributes, Mapping):
            raise Error(f"{cls.__name__}.upgraded must return a dict of attributes, not {attributes!r:.60}")
    fields = {field.name: field for field in dataclasses.fields(cls)}
    if unknown := [name for name in attributes if name not in fields]:
        raise AbsentError(f"{name_of(cls)!r} with the attribute {listed(unknown)} (it may be from a newer release)")
    for name, field in fields.items():
        if name not in attributes and field.default is field.default_factory is dataclasses.MISSING:
            raise Error(f"{cls.__name__} needs the attribute {name!r}")
    with blamed(refusals_pass=True):
        return cls(**attributes)


def refuse_absent(graph: Graph) -> None:
    """All at once."""
    places: dict[str, dict[str, None]] = {}
    for it in (it for part in graph.nested() for it in part.nodes):
        if isinstance(it.op, Absent):
            places.setdefault(it.op.reason, {})[it.name] = None
    if places:
        lines = [f"  {reason}: {listed(names, _MOST_NODES_LISTED)}" for reason, names in places.items()]
        raise UnsupportedError("\n".join(["these operators are not supported, at these nodes:", *lines]))
