"""A graph as a pickle holds it: the description and the buffers of an .osm file, apart so that no weight is copied.

A file may name only operators that are safe to trust and easy to find. A pickle can run any code anyway, so it also
lists `objects`: the classes of other operators, and whole operators with attributes that a file cannot spell.
"""

from collections.abc import Mapping
from contextlib import suppress
from pickle import PickleBuffer
from typing import Any

import numpy as np

from opsmith.formats import limits
from opsmith.formats.osm import decoding, encoding, operators
from opsmith.formats.osm.schema import ENUMS, TABLES, VERSION, check_version
from opsmith.formats.osm.weights import Buffer, as_bytes, checksum
from opsmith.formats.table_writing import Member, packed
from opsmith.formats.tables import Record, Tables
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array

_OBJECT = "object."  # before a position in `objects`, as an operator's name
_NO_LIMITS = limits.Limits(nodes=1 << 62, rank=64, nesting=64, tensor_bytes=1 << 47)
_ALIGNMENT = 16  # of the widest element, and of a `bytes`


def fields_of(graph: Graph, protocol: int) -> dict[str, Any]:
    encoder = _Encoder()
    encoder.graph(graph)
    if encoder.refusals:
        raise UnsupportedError("; ".join(f"{label}: {reason}" for label, reason in encoder.refusals))
    description = packed(
        Member(TABLES["Model"], {"expressions": encoder.expressions.rows, **encoder.tables}), TABLES, ENUMS
    )
    return {
        "format": VERSION,
        "description": bytes(description),
        "buffers": [_buffer(array, protocol) for array in encoder.weights.arrays.values()],
        "checksums": [checksum(description), *encoder.weights.arrays],
        "objects": encoder.objects,
        "name": graph.name,
        "metadata": graph.metadata,
    }


def graph_of(fields: Mapping[str, Any]) -> Graph:
    check_version(fields["format"])
    description, *contents = parts = [_aligned(it) for it in (fields["description"], *fields["buffers"])]
    if list(map(checksum, parts)) != fields["checksums"]:
        raise Error("it does not match its checksums: the pickle is damaged")
    model = Tables(description, TABLES, ENUMS).follow(0, TABLES["Model"], "model")
    with limits.applied(_NO_LIMITS):  # the graph was in use, so whoever made it has accepted its size
        graph = _Decoder(model, list(map(Buffer, contents)), fields["objects"]).graph(0, depth=0)
    operators.refuse_absent(graph)
    graph.name, graph.metadata = fields["name"], dict(fields["metadata"])
    return graph


def _buffer(array: Array, protocol: int) -> PickleBuffer | bytes:
    content = as_bytes(array).data.toreadonly()
    return PickleBuffer(content) if protocol >= 5 else bytes(content)


def _aligned(content: Any) -> Array:
    array = np.frombuffer(content, np.uint8)
    return array.copy() if array.ctypes.data % _ALIGNMENT else array


class _Encoder(encoding._Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.objects: list[type[Operator] | Operator] = []
        self._numbers: dict[int, int] = {}  # by identity

    def _operator(self, op: Operator) -> int:
        row: encoding.Row
        try:
            attributes = [self._attribute(value, name) for name, value in operators.attributes_of(op).items()]
            row = {"name": self._name(type(op)), "version": op.version, "attributes": attributes}
        except UnsupportedError:
            row = {"name": self._object(op)}
        return self._listed("operators", repr(row), lambda: row)

    def _name(self, cls: type[Operator]) -> str:
        with suppress(UnsupportedError):
            if not (name := operators.name_of(cls)).startswith(operators.CUSTOM):
                return name
        return self._object(cls)

    def _object(self, item: type[Operator] | Operator) -> str:
        if (number := self._numbers.setdefault(id(item), len(self.objects))) == len(self.objects):
            self.objects.append(item)
        return f"{_OBJECT}{number}"


class _Decoder(decoding._Decoder):
    def __init__(self, model: Record, buffers: list[Buffer], objects: list[type[Operator] | Operator]) -> None:
        super().__init__(model, buffers)
        self._objects = objects

    def operator(self, position: int, depth: int) -> Operator:
        record = self._model.operators[position]
        if not record.name.startswith(_OBJECT):
            return super().operator(position, depth)
        if isinstance(item := self._objects[int(record.name.removeprefix(_OBJECT))], Operator):
            return item
        if record.version > item.version:
            raise Error(f"{item.__name__} was pickled at version {record.version}, but is at {item.version} here")
        return operators.made(item, record.version, {it.name: self._attribute(it, depth) for it in record.attributes})

    def _wrapped(self, position: int, depth: int) -> Operator:
        return self.operator(position, depth)
