"""A model file, with every index in it checked, and a name for every tensor.

The file names layers only. So a tensor has the name of its layer, with `:1` and so on for further outputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from opsmith.formats import limits
from opsmith.formats.armnn import schema
from opsmith.formats.armnn.tensors import Tensor
from opsmith.formats.mapping import content_of
from opsmith.formats.ordering import FileNode, WiringError
from opsmith.formats.tables import Record, Tables
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Origin
from opsmith.ir.names import Names

_KINDS = {kind.tag: name for name, kind in schema.KINDS.items()}
_NEWEST_VERSION = 1


@dataclass(frozen=True)
class Layer:
    settings: Mapping[str, Any]
    constants: Mapping[str, Tensor]
    overrides: Mapping[int, Tensor]  # how it sees some of its inputs


Node: TypeAlias = FileNode[Layer]


class ModelFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tables = Tables(content_of(path), schema.TABLES, schema.ENUMS)
        root = self._tables.follow(0, schema.TABLES["Graph"], "graph")
        limits.check_nodes(len(root.layers))
        versions = vars(root.versions or self._tables.follow(None, schema.TABLES["Versions"], ""))
        for feature, version in versions.items():
            if version > _NEWEST_VERSION:
                raise UnsupportedError(f"it is from a newer Arm NN: its version of {feature} is {version}")
        self.has_old_depthwise_weights = not versions["weights_layout"]

        records = [self._record(number, layer) for number, layer in enumerate(root.layers)]
        self.tensors: dict[str, Tensor] = {}
        self._sources: dict[tuple[int, int], str] = {}
        # No other tensor may take the name that a binding id gives to an input or an output.
        self._names = Names(str(record.id) for kind, record in records if kind in ("Input", "Output"))
        origins = [self._origin(kind, record.base) for kind, record in records]
        self._nodes = [self._node(origin, record) for origin, (_, record) in zip(origins, records, strict=True)]
        self.producers = {name: node for node in self._nodes for name in node.outputs if node.origin.kind != "Input"}

        self.inputs, self.outputs = (
            self._bound(kind, ids.tolist(), [record for _, record in records], by_index=not versions["binding_ids"])
            for kind, ids in (("Input", root.inputs), ("Output", root.outputs))
        )
        # An Output layer's own name is another for what it receives.
        self.aliases = {it.origin.name: it.inputs[0] for it in self._nodes if it.origin.kind == "Output"}

    def _record(self, number: int, layer: Record) -> tuple[str, Record]:
        place = f"graph.layers[{number}]"
        if layer.tag not in _KINDS and layer.tag < len(_KINDS):
            raise Error(f"{place} is of no kind")
        kind = _KINDS.get(layer.tag, f"layer number {layer.tag}, of a newer Arm NN")
        record = self._tables.follow(
            layer.layer, schema.description(kind) if kind in schema.KINDS else "base:Base", place
        )
        record = getattr(record, "bound", record)
        if record is None or record.base is None:
            raise Error(f"{place} is empty")
        return kind, record

    def _origin(self, kind: str, base: Record) -> Origin:
        name = self._names.unique(base.name or f"{kind}_{base.index}")
        tensors = []
        with located(str(Origin(name, kind))):
            for slot in _in_order(base.outputs):
                if slot.info is None:
                    raise Error(f"output {slot.index} has no type")
                if (base.index, slot.index) in self._sources:
                    raise WiringError(f"another layer also has the index {base.index}")
                if kind == "Softmax" and schema.DTYPES.get(slot.info.type) == "uint8":
                    slot.info.scale, slot.info.offset = schema.SOFTMAX_SCALE, 0
                tensors.append(self._names.unique(f"{name}:{slot.index}") if slot.index else name)
                self._sources[base.index, slot.index], self.tensors[tensors[-1]] = tensors[-1], Tensor(slot.info)
        return Origin(name, kind, tuple(tensors))

    def _node(self, origin: Origin, record: Record) -> Node:
        with located(str(origin)):
            slots = _in_order(record.base.inputs)
            if loose := [slot for slot in slots if slot.source not in self._sources]:
                raise WiringError(f"input {loose[0].index} is connected to nothing in the model")
            counts = {"Input": (0, 1), "Output": (1, 0)}.get(origin.kind)
            if counts not in (None, (len(slots), len(origin.tensors))):
                raise WiringError(f"it cannot have {len(slots)} inputs and {len(origin.tensors)} outputs")
            fields = {name: it for name, it in vars(record).items() if name not in ("base", "id") and it is not None}
            description = schema.TABLES.get(f"{origin.kind}Settings", "")
            settings = fields.pop("settings", None) or self._tables.follow(None, description, "")
            fields |= vars(fields.pop("weights", Record()))
            constants = {name: self._constant(it, name) for name, it in fields.items() if it is not None}
        overrides = {slot.index: Tensor(slot.info) for slot in slots if slot.is_overridden and slot.info}
        inputs = tuple(self._sources[slot.source] for slot in slots)
        return FileNode(origin, inputs, origin.tensors, Layer(vars(settings), constants, overrides))

    def _constant(self, record: Record, name: str) -> Tensor:
        """The width comes from the element type, since release 20.08 leaves some constants without a tag."""
        if record.info is None:
            raise Error(f"its constant {name!r} has no type")
        _, description = schema.CONSTANT_DATA[Tensor(record.info).dtype.itemsize]
        return Tensor(record.info, self._tables.follow(record.data, description, name).bits)

    def _bound(self, kind: str, listed: list[int], records: Sequence[Record], *, by_index: bool) -> dict[str, str]:
        """The tensor of each binding id, in the order that the file lists them."""
        layers = [(node, it) for node, it in zip(self._nodes, records, strict=True) if node.origin.kind == kind]
        places = {key: place for place, key in enumerate(listed)}
        layers.sort(key=lambda layer: places.get(layer[1].base.index if by_index else layer[1].id, len(places)))
        bound: dict[str, str] = {}
        for node, record in layers:
            if str(record.id) in bound:
                raise WiringError(f"two {kind} layers have the binding id {record.id}")
            bound[str(record.id)] = (*node.inputs, *node.outputs)[0]
        return bound


def _in_order(slots: list[Record]) -> list[Record]:
    slots = sorted(slots, key=lambda slot: slot.index)
    if (numbers := [slot.index for slot in slots]) != list(range(len(slots))):
        raise WiringError(f"its slots must be numbered from 0 up, but are {numbers[:20]}")
    return slots
