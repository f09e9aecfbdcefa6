"""Builds a graph from the nodes of a file that the wanted outputs need."""

import contextlib

from opsmith.formats import limits
from opsmith.formats.cuts import Cuts
from opsmith.formats.inputs import InputShapes
from opsmith.formats.onnx.file import ModelFile
from opsmith.formats.onnx.inputs import declared_container, declared_dtype, declared_shape, is_container
from opsmith.formats.onnx.scopes import Reading, Scope
from opsmith.formats.ordering import needed
from opsmith.formats.translating import Refusals
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph, Origin, Value
from opsmith.ir.measures import measuring
from opsmith.ir.types import FLOAT32, DType, TensorType


class Reader:
    def __init__(self, file: ModelFile, cuts: Cuts) -> None:
        body = file.body
        cuts.check_names(body.inputs, body.outputs, {**body.inputs, **body.producers, **body.initializers})
        self._file, self._cuts = file, cuts
        self._outputs = cuts.outputs or body.outputs
        if not self._outputs:
            raise Error("the model has no outputs")
        self._nodes = needed(self._outputs, body.producers, {*body.inputs, *body.initializers, *cuts.inputs})
        self._refusals = Refusals(file.path)
        limits.check_nodes(len(self._nodes))
        self._scope = Scope(Reading(file, self._refusals, node_count=len(self._nodes)), body, file.opsets)

    def graph(self) -> Graph:
        inputs, outputs = self._read_inputs(), {}
        with measuring({name for x in inputs.values() for size in x.shape for name in dims.symbols(size)}) as measures:
            self._scope.read(self._nodes, self._outputs)
        for name in self._outputs:
            try:
                if (value := self._scope.value(name)) is None:
                    raise Error("an output has no name")
                outputs[name] = value
            except UnsupportedError as error:
                self._refusals.add(Origin(name, "an output"), str(error))
        self._refusals.raise_any()
        return Graph(inputs, outputs, sizes=measures.sizes, rules=measures.rules, metadata=self._file.metadata)

    def _read_inputs(self) -> dict[str, Value]:
        body, given, inputs = self._file.body, self._cuts.inputs, {}
        used = {*self._outputs, *(name for node in self._nodes for name in node.inputs)}
        is_whole = not self._cuts.outputs and given.keys() <= body.inputs.keys()
        own = [name for name in body.inputs if is_whole or name in used or name in given]
        names = list(dict.fromkeys([*own, *given]))
        shapes = InputShapes({name: declared_shape(body.declared.get(name)) for name in names}, given)
        for name in names:
            try:
                if is_container(body.declared.get(name)):
                    type: TensorType = declared_container(body.declared[name])
                else:
                    type = shapes.type(name, self._input_dtype(name))
                inputs[name] = self._scope.values[name] = Value(type, name)
            except UnsupportedError as error:
                self._refusals.add(Origin(name, "an input"), str(error))
                self._scope.guess(name, None)
            except Error as error:
                raise Error(f"input {name!r}: {error}") from None
        return inputs

    def _input_dtype(self, name: str) -> DType:
        body = self._file.body
        if (dtype := declared_dtype(body.declared.get(name))) is not None:
            return dtype
        if name in body.inputs:
            raise Error("the file gives it no element type")
        # A cut at a tensor that the file does not describe. What is cut away often cannot be read: hence the cut.
        with contextlib.suppress(Error):
            upstream = {other: shape for other, shape in self._cuts.inputs.items() if other in body.inputs}
            return Reader(self._file, Cuts(upstream, [name])).graph().outputs[name].dtype
        return FLOAT32
