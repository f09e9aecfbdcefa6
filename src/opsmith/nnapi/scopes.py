"""Reads the operations of one subgraph, given the values of its inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opsmith.formats import limits
from opsmith.formats.translating import translate
from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Origin, Value, constant
from opsmith.ir.types import BOOL, Array
from opsmith.nnapi.forms import Slot
from opsmith.nnapi.model import Lifetime, Model, Operand, Operation, Subgraph
from opsmith.nnapi.nodes import Source, declared, quantization_of, translated
from opsmith.nnapi.signatures import form_of
from opsmith.ops.quantized import reinterpreted


@dataclass
class Scope:
    model: Model
    subgraph: Subgraph
    values: dict[int, Value | None] = field(default_factory=dict)  # by operand; None for one that is omitted
    prefix: str = ""
    counter: Iterator[int] = field(default_factory=lambda: itertools.count(1))  # of operations read, in all scopes

    def read_all(self) -> list[Value]:
        """The subgraph's outputs."""
        for number in range(len(self.subgraph.operations)):
            self.read(number)
        outputs = [y for y in map(self.value, self.subgraph.outputs) if y is not None]
        if len(outputs) < len(self.subgraph.outputs):
            raise Error("an output of a subgraph has no value")
        return outputs

    def read(self, number: int) -> None:
        operation = self.subgraph.operations[number]
        origin = Origin(f"{self.prefix}operation {number}", operation.type.name)
        limits.check_nodes(next(self.counter))  # a few subgraphs that call each other twice can ask for any number
        with located(str(origin)):
            translation, node = translation_of(operation), self._source(operation)
            results = translate(lambda _: translated(translation, node), node, origin, range(node.output_count))
        for position, index in enumerate(operation.outputs):
            y = self.values[index] = results[position]
            y.name = y.name or f"{self.prefix}operand {index}"

    def value(self, index: int) -> Value | None:
        operand = self.subgraph.operands[index]
        if index not in self.values:
            if operand.lifetime != Lifetime.NO_VALUE and operand.value is None:
                raise Error(f"operand {index} is read before it is written")
            self.values[index] = None if operand.lifetime == Lifetime.NO_VALUE else fixed(operand.array(), operand)
        return self.values[index]

    def _source(self, operation: Operation) -> Source:
        operands, attributes, settings = self.subgraph.operands, dict[str, Any](), dict[str, Any]()
        slots, indices = [], []
        for slot, index in zip(form_of(operation, self.subgraph, self.model).inputs, operation.inputs, strict=True):
            if not slot.is_attribute:
                slots.append(slot)
                indices.append(index)
            elif (setting := self._setting(slot, index)) is not None:
                name = {"fused": "fused", "layout": "is_nchw"}.get(slot.kind)
                (settings if name else attributes)[name or slot.name] = setting
        inputs = [self._given(slot, index) for slot, index in zip(slots, indices, strict=True)]
        return Source(
            *(operation.type.name, 1, attributes, inputs, len(operation.outputs)),
            slots=slots,
            operands=[operands[index] for index in indices],
            results=[operands[index] for index in operation.outputs],
            **settings,
        )

    def _given(self, slot: Slot, index: int) -> Value | None:
        if (x := self.value(index)) is None and slot.suffix != "?" and slot.kind != "any":
            raise Error(f"{slot.name} cannot be omitted")
        return x

    def _setting(self, slot: Slot, index: int) -> Any:
        if (number := self.subgraph.operands[index].subgraph) is not None:
            return Callee(self, number)
        if (x := self._given(slot, index)) is None:
            return None
        if x.data is None:
            raise UnsupportedError(f"{slot.name} is computed while the model runs, which is not supported")
        return x.data.item()


@dataclass(frozen=True)
class Callee:
    """A subgraph that IF or WHILE names. Calling it reads it on the caller's values."""

    outer: Scope
    number: int

    @property
    def subgraph(self) -> Subgraph:
        return self.outer.model.referenced[self.number]

    def __call__(self, arguments: Sequence[Value | None]) -> list[Value]:
        outer, subgraph = self.outer, self.subgraph
        values = {
            index: None if x is None else declared(x, subgraph.operands[index], f"the subgraph's input {position}")
            for position, (index, x) in enumerate(zip(subgraph.inputs, arguments, strict=True))
        }
        prefix = f"subgraph {self.number}, "
        return Scope(outer.model, subgraph, values, prefix, outer.counter).read_all()


def translation_of(operation: Operation) -> registry.Translation:
    registry.discover()
    if (translation := registry.translations.get(("nnapi", operation.type.name))) is None:
        raise UnsupportedError("opsmith has no operator for it; a plug-in can claim it")
    return translation


def fixed(array: Array, operand: Operand) -> Value:
    """A constant. Any byte but zero is true, and a pool need not align its contents."""
    array = array.view(np.uint8) != 0 if array.dtype == BOOL else np.require(array, requirements="A")
    return reinterpreted(constant(array), quantization_of(operand))
