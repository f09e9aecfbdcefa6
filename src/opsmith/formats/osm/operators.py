"""The names that operators have in a file. A name is only ever looked up: no file can choose what is imported."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

import opsmith.ops  # noqa: F401 (importing registers them)
from opsmith.formats.cuts import listed, listed_nodes
from opsmith.formats.osm import members
from opsmith.ir import registry
from opsmith.ir.blame import blamed
from opsmith.ir.control import Control
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array

CUSTOM = "custom."  # before the name of a user's operator, which may also be that of a built-in one

# Those that readers make, but that are no functions in `opsmith.ops`. The others of that kind come only from passes and
# compositions, and trust what they are given, so no file may name them. Each is imported when a file needs it, since
# importing them all takes as long as opening a small model.
INTERNAL: Mapping[str, str] = {
    "if": "opsmith.ir.control:If",
    "loop": "opsmith.ir.control:Loop",
    "measure": "opsmith.ir.measures:Measure",
    "require": "opsmith.ir.control:Require",
    "stretch": "opsmith.ops.stretch:Stretch",
    "append_to_cache": "opsmith.ops.kv_cache:AppendToCache",
    "attend_to_cache": "opsmith.ops.kv_cache:AttendToCache",
    "quantized": "opsmith.ops.quantized.node:Quantized",
    "reinterpret": "opsmith.ops.quantized.conversion:Reinterpret",
    "affine": "opsmith.ops.quantized.operations:Affine",
    "fully_connected": "opsmith.ops.quantized.operations:FullyConnected",
    "identity": "opsmith.ops.quantized.operations:Identity",
    "l2_normalize": "opsmith.ops.quantized.operations:L2Normalize",
    "squared_difference": "opsmith.ops.quantized.operations:SquaredDifference",
    "tempered_softmax": "opsmith.ops.quantized.operations:TemperedSoftmax",
    "encoded_experts": "opsmith.ops.blocks.products:EncodedExperts",
    "encoded_linear": "opsmith.ops.blocks.products:EncodedLinear",
    "encoded_rows": "opsmith.ops.blocks.products:EncodedRows",
    "detection_post_process": "opsmith.formats.meanings.detection:DetectionPostProcess",
    "over_root": "opsmith.formats.meanings.integer_lstm:OverRoot",
    "has_value": "opsmith.formats.onnx.containers:HasValue",
    "join_list": "opsmith.formats.onnx.containers:JoinList",
    "list_erase": "opsmith.formats.onnx.containers:ListErase",
    "list_insert": "opsmith.formats.onnx.containers:ListInsert",
    "list_item": "opsmith.formats.onnx.containers:ListItem",
    "list_length": "opsmith.formats.onnx.containers:ListLength",
    "make_list": "opsmith.formats.onnx.containers:MakeList",
    "make_optional": "opsmith.formats.onnx.containers:MakeOptional",
    "split_to_list": "opsmith.formats.onnx.containers:SplitToList",
    "take_value": "opsmith.formats.onnx.containers:TakeValue",
}
_NAMES = {home: name for name, home in INTERNAL.items()}


class AbsentError(UnsupportedError):
    """This process does not have an operator as the file has it."""


class Absent(Control, register=False):
    """Stands for such an operator, until it is clear whether the wanted part of the model needs it."""

    reason: str

    def reference(self, *inputs: Array) -> None:
        raise Error(self.reason)


def built_in(name: str) -> type[Operator] | None:
    if name not in INTERNAL:
        return registry.built_in.get(name)
    module, _, cls = INTERNAL[name].partition(":")
    return getattr(importlib.import_module(module), cls)


def name_of(cls: type[Operator]) -> str:
    if name := _NAMES.get(f"{cls.__module__}:{cls.__qualname__}"):
        return name
    if registry.built_in.get(cls.function_name) is cls:
        return cls.function_name
    # It need not be the very class: a notebook defines its operators again and again.
    registered = registry.operators.get(cls.function_name)
    if registered is None or registry.is_built_in(cls) or registered.__qualname__ != cls.__qualname__:
        raise UnsupportedError(f"{cls.__name__} is not a registered operator, so no file could name it")
    return CUSTOM + cls.function_name


def attributes_of(op: Operator) -> dict[str, Any]:
    """All of them, so that a default may change; by name, so that their order may."""
    names = sorted(field.name for field in dataclasses.fields(op) if field.init)
    return {name: members.spelt(type(op), name, getattr(op, name)) for name in names}


def class_of(name: str, version: int) -> type[Operator]:
    if name.startswith(CUSTOM):
        cls, own = registry.find(name.removeprefix(CUSTOM)), name.removeprefix(CUSTOM)
        if cls is None or registry.is_built_in(cls):
            raise AbsentError(f"{own!r} (from a plug-in: install it, import it, or pass its file with --plugin)")
    elif (cls := built_in(name)) is None:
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
    fields = {field.name: field for field in dataclasses.fields(cls) if field.init}
    if unknown := [name for name in attributes if name not in fields]:
        raise AbsentError(f"{name_of(cls)!r} with the attribute {listed(unknown)} (it may be from a newer release)")
    for name, field in fields.items():
        if name not in attributes and field.default is field.default_factory is dataclasses.MISSING:
            raise Error(f"{cls.__name__} needs the attribute {name!r}")
    with blamed(refusals_pass=True):
        return cls(**{name: members.restored(cls, name, value) for name, value in attributes.items()})


def refuse_absent(graph: Graph) -> None:
    """All at once."""
    places: dict[str, dict[str, None]] = {}
    for it in (it for part in graph.nested() for it in part.nodes):
        if isinstance(it.op, Absent):
            places.setdefault(it.op.reason, {})[it.name or it.label] = None
    if places:
        lines = [f"  {reason}: {listed_nodes(names)}" for reason, names in places.items()]
        raise UnsupportedError("\n".join(["these operators are not supported, at these nodes:", *lines]))
