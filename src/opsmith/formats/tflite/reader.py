"""Builds a graph from the nodes of a file that the wanted outputs need."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from opsmith.formats import limits
from opsmith.formats.cuts import Cuts, listed
from opsmith.formats.inputs import InputShapes
from opsmith.formats.tflite import ROUNDINGS
from opsmith.formats.tflite.file import ModelFile, Node, Signature
from opsmith.formats.tflite.scopes import Reading, Scope, Subgraph
from opsmith.formats.translating import Refusals
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Graph, Origin, State, Value
from opsmith.ir.measures import measuring
from opsmith.ir.names import Names
from opsmith.ir.types import Array
from opsmith.ops.quantized import Rounding

_MOST_STATE_BYTES = 1 << 32


class Reader:
    def __init__(self, file: ModelFile, cuts: Cuts, signature: str | None, rounding: str) -> None:
        if rounding not in ROUNDINGS:
            raise Error(f"rounding must be one of {listed(ROUNDINGS)}, not {rounding!r}")
        self._cuts, self._entry = cuts, _entry(file, signature)
        self._reading = Reading(file, cast(Rounding, rounding), Refusals(file.path))
        self._scope = Scope(self._reading, self._entry.body, {})
        body, inputs, outputs = self._entry.body, self._entry.inputs, self._entry.outputs
        cuts.check_names(inputs, outputs, {**inputs, **outputs, **body.tensors})
        self._outputs = {name: outputs.get(name, name) for name in cuts.outputs} or outputs
        if not self._outputs:
            raise Error("the model has no outputs")
        self._nodes = self._needed(assigning=False)
        if self._reading.does(self._nodes, "READ_VARIABLE"):
            self._nodes = self._needed(assigning=True)
        self._reading.node_count = len(self._nodes)
        limits.check_nodes(len(self._nodes))

    def graph(self, as_stored: bool = False) -> Graph:
        inputs, outputs, refusals = self._read_inputs(as_stored), {}, self._reading.refusals
        with measuring({name for x in inputs.values() for size in x.shape for name in dims.symbols(size)}) as measures:
            initial = self._initial_state()
            before = dict(self._scope.variables)
            self._scope.read(self._nodes, self._outputs.values())
        for name, tensor in self._outputs.items():
            try:
                self._refuse_inner_types(tensor)
                outputs[name] = self._scope.value(tensor)
            except UnsupportedError as error:
                refusals.add(Origin(name, "an output"), str(error))
        refusals.raise_any()
        state = {name: State(before[name], self._scope.variables[name], array) for name, array in initial.items()}
        metadata = self._reading.file.metadata
        return Graph(inputs, outputs, sizes=measures.sizes, state=state, rules=measures.rules, metadata=metadata)

    def _tensor_names(self, inputs: Mapping[str, object]) -> dict[str, str]:
        return {name: self._entry.inputs.get(name, name) for name in inputs}

    def _needed(self, *, assigning: bool) -> list[Node]:
        given = {*self._entry.inputs.values(), *self._tensor_names(self._cuts.inputs).values()}
        return self._reading.nodes(self._entry.body, [*self._outputs.values()], given, assigning=assigning)

    def _read_inputs(self, as_stored: bool) -> dict[str, Value]:
        own, given, tensors = self._entry.inputs, self._tensor_names(self._cuts.inputs), self._entry.body.tensors
        used = {*self._outputs.values(), *(name for node in self._nodes for name in node.inputs)}
        is_whole = not self._cuts.outputs and given.keys() <= own.keys()
        names = {
            name: tensor
            for name, tensor in own.items()
            if name in given or ((is_whole or tensor in used) and tensor not in given.values())
        } | given
        declared = {
            name: tensors[it].stored_shape if as_stored else tensors[it].declared_shape for name, it in names.items()
        }
        shapes = InputShapes(declared, self._cuts.inputs)
        inputs = {}
        for name, tensor in names.items():
            try:
                self._refuse_inner_types(tensor)
                dtype, label = tensors[tensor].dtype, tensors[tensor].label
                with located(f"input {name!r}"):
                    inputs[name] = Value(shapes.type(name, dtype).with_quantization(label), name)
                self._scope.values[tensor] = inputs[name]
            except UnsupportedError as error:
                self._reading.refusals.add(Origin(name, "an input"), str(error))
                self._scope.values[tensor] = self._scope.guess(tensor)
        return inputs

    def _refuse_inner_types(self, name: str) -> None:
        tensor = self._entry.body.tensors[name]
        if tensor.kind != tensor.dtype.name:
            raise UnsupportedError(f"element type {tensor.kind}")

    def _initial_state(self) -> dict[str, Array]:
        """Gives the scope its variables. Those that nothing assigns after the start are constants, and no state."""
        variables, initial = self._scope.variables, {}
        if self._reading.does(self._nodes, "READ_VARIABLE"):
            self._call_once()
        if self._reading.does(self._nodes, "ASSIGN_VARIABLE"):
            for name, value in variables.items():
                initial[name], variables[name] = np.asarray(value.data), Value(value.type, name)
        names, body = Names(variables), self._entry.body
        own = [
            body.tensors[name]
            for node in self._nodes
            for name in node.inputs
            if name and name not in self._scope.values
        ]
        inner = [tensor for body in self._reading.file.reached(self._nodes) for tensor in body.tensors.values()]
        ends = [body.tensors[name] for name in self._outputs.values()]
        for tensor in dict.fromkeys(it for it in (*own, *inner, *ends) if it.is_variable):
            name, type = names.unique(tensor.name), tensor.type
            if dims.typical(type.nbytes) > _MOST_STATE_BYTES:
                raise Error(f"the variable {name!r} is too large: {type}")
            self._reading.variable_names[tensor], variables[name] = name, Value(type, name)
            # LiteRT clears the bytes of any other type, whatever its zero point is.
            fill = type.quantization.zero_point if type.quantization and type.dtype == np.int8 else 0
            initial[name] = np.full(type.sized({}), fill, type.dtype)
        return initial

    def _call_once(self) -> None:
        variables = self._scope.variables
        for node in self._entry.body.nodes:
            if node.origin.kind == "CALL_ONCE":
                try:
                    Subgraph(self._scope, self._reading.file.bodies[node.content.subgraphs["init_subgraph"]])(
                        [], variables
                    )
                except UnsupportedError:
                    self._reading.refusals.raise_any()
                    raise
        if unknown := [name for name, value in variables.items() if value.data is None]:
            raise UnsupportedError(f"the variable {unknown[0]!r} starts with a value that is not a constant")


def _entry(file: ModelFile, signature: str | None) -> Signature:
    if signature is None:
        body = file.bodies[0]
        return Signature(body, _unchanged(body.inputs), _unchanged(body.outputs))
    if not isinstance(signature, str) or signature not in file.signatures:
        raise Error(f"no signature {signature!r}. The model's signatures are {listed(file.signatures)}")
    return file.signatures[signature]


def _unchanged(names: Sequence[str]) -> dict[str, str]:
    return {name: name for name in names}
