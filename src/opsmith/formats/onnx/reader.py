"""Builds a graph from the nodes of a file that the wanted outputs need."""

import contextlib

import onnx

import opsmith.formats.onnx.translations  # noqa: F401 (importing registers them)
from opsmith.formats.cuts import Cuts
from opsmith.formats.missing import MissingNode
from opsmith.formats.onnx.file import ModelFile
from opsmith.formats.onnx.inputs import InputShapes, declared_dtype, declared_shape
from opsmith.formats.onnx.nodes import source_node
from opsmith.formats.ordering import FileNode, needed
from opsmith.formats.shapes import DataDependentError
from opsmith.formats.translating import Refusals, translate
from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph, Origin, Value
from opsmith.ir.types import FLOAT32, DType, TensorType


class Reader:
    """Reading goes on past an unsupported node, with guesses for its outputs, to find every other such node."""

    def __init__(self, file: ModelFile, cuts: Cuts) -> None:
        cuts.check_names(file.inputs, file.outputs, {**file.inputs, **file.producers, **file.initializers})
        self._file, self._cuts = file, cuts
        self._outputs = cuts.outputs or file.outputs
        if not self._outputs:
            raise Error("the model has no outputs")
        self._nodes = needed(self._outputs, file.producers, {*file.inputs, *file.initializers, *cuts.inputs})
        self._used = {*self._outputs, *(name for node in self._nodes for name in node.inputs if name)}
        self._values: dict[str, Value] = {}
        self._guessed: set[str] = set()
        self._refusals = Refusals(file.path)

    def graph(self) -> Graph:
        inputs = self._read_inputs()
        for node in self._nodes:
            self._read(node)
        for name in self._outputs:
            try:
                self._value(name)
            except UnsupportedError as error:
                self._refusals.add(Origin(name, "an output"), str(error))
        self._refusals.raise_any()
        return Graph(inputs, {name: self._values[name] for name in self._outputs})

    def _read_inputs(self) -> dict[str, Value]:
        file, given = self._file, self._cuts.inputs
        is_whole = not self._cuts.outputs and given.keys() <= file.inputs.keys()
        own = [name for name in file.inputs if is_whole or name in self._used or name in given]
        names = list(dict.fromkeys([*own, *given]))
        shapes = InputShapes({name: declared_shape(file.declared.get(name)) for name in names}, given)
        for name in names:
            try:
                self._values[name] = Value(shapes.type(name, self._input_dtype(name)), name)
            except UnsupportedError as error:
                self._refusals.add(Origin(name, "an input"), str(error))
                self._guess(name, None)
            except Error as error:
                raise Error(f"input {name!r}: {error}") from None
        return dict(self._values)

    def _input_dtype(self, name: str) -> DType:
        if (dtype := declared_dtype(self._file.declared.get(name))) is not None:
            return dtype
        if name in self._file.inputs:
            raise Error("the file gives it no element type")
        # A cut at a tensor that the file does not describe. What is cut away often cannot be read: hence the cut.
        with contextlib.suppress(Error):
            upstream = {other: shape for other, shape in self._cuts.inputs.items() if other in self._file.inputs}
            return Reader(self._file, Cuts(upstream, [name])).graph().outputs[name].dtype
        return FLOAT32

    def _read(self, node: FileNode[onnx.NodeProto]) -> None:
        wanted = {n: name for n, name in enumerate(node.outputs) if name in self._used and name not in self._values}
        results = self._translated(node, wanted)
        is_guess = not self._guessed.isdisjoint(node.inputs)
        for position, name in wanted.items():
            if results is None:
                self._guess(name, self._values.get(node.inputs[0]) if node.inputs else None)
                continue
            value = self._values[name] = results[position]
            value.name = value.name or name
            if is_guess:
                self._guessed.add(name)

    def _translated(self, node: FileNode[onnx.NodeProto], wanted: dict[int, str]) -> dict[int, Value] | None:
        translation = registry.translations.get(("onnx", node.origin.kind))
        if translation is None:
            self._note_missing(node)
            return None
        try:
            inputs = [self._value(name) if name else None for name in node.inputs]
            return translate(translation, source_node(self._file, node, inputs), node.origin, wanted)
        except Error as error:
            # Given guesses, only a complaint about the node itself can be believed.
            is_guess = not self._guessed.isdisjoint(node.inputs)
            if isinstance(error, UnsupportedError) and not (is_guess and isinstance(error, DataDependentError)):
                self._refusals.add(node.origin, str(error))
            elif not is_guess:
                types = ", ".join(
                    f"{name!r}: {self._values[name].type}" for name in node.inputs if name in self._values
                )
                raise Error(
                    f"{node.origin}: {error}" + (f" (its inputs are {types})" if types else "")
                ) from error.__cause__
        return None

    def _note_missing(self, node: FileNode[onnx.NodeProto]) -> None:
        try:
            source = source_node(self._file, node, [self._value(name) if name else None for name in node.inputs])
        except Error:  # no operator could take it: it holds a subgraph, say
            self._refusals.add(node.origin)
        else:
            self._refusals.add_missing(node.origin, MissingNode("onnx", source, self._guessed.isdisjoint(node.inputs)))

    def _value(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = self._file.constant(name)
        return self._values[name]

    def _guess(self, name: str, like: Value | None) -> None:
        self._values[name] = Value(TensorType(FLOAT32, ()) if like is None else like.type, name)
        self._guessed.add(name)
