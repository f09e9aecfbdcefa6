"""Builds a graph from the layers of a file that the wanted outputs need."""

import math
import typing
from collections.abc import Collection

import opsmith.formats.armnn.translations  # noqa: F401 (importing registers them)
from opsmith.formats.armnn import ROUNDINGS
from opsmith.formats.armnn.file import ModelFile, Node
from opsmith.formats.armnn.nodes import Branches, Source, translated
from opsmith.formats.armnn.tensors import Tensor
from opsmith.formats.cuts import Cuts, listed
from opsmith.formats.inputs import InputShapes
from opsmith.formats.meanings.building import reshaped
from opsmith.formats.missing import MissingNode
from opsmith.formats.ordering import WiringError, needed
from opsmith.formats.translating import Refusals, translate
from opsmith.ir import dims, registry
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Graph, Value, originating
from opsmith.ir.measures import measuring
from opsmith.ir.types import FLOAT32, TensorType
from opsmith.ops.quantized import Rounding, real, reinterpreted


class Reader:
    """Reading goes on past an unsupported layer, with the types that the file declares, to find every other one."""

    def __init__(self, file: ModelFile, cuts: Cuts, rounding: str) -> None:
        if rounding not in ROUNDINGS:
            raise Error(f"rounding must be one of {listed(ROUNDINGS)}, not {rounding!r}")
        cuts.check_names(file.inputs, (), {**file.inputs, **file.outputs, **file.aliases, **file.tensors})
        self._file, self._cuts, self._rounding = file, cuts, typing.cast(Rounding, rounding)
        self._refusals = Refusals(file.path)
        self._values: dict[str, Value] = {}
        self._branches: dict[str, Branches] = {}
        self._has_own_shapes = True  # unless the caller changes one, each result must have the declared shape

    def graph(self) -> Graph:
        file = self._file
        given = {name: (file.aliases | file.outputs | file.inputs).get(name, name) for name in self._cuts.inputs}
        wanted = {name: (file.aliases | file.inputs | file.outputs).get(name, name) for name in self._cuts.outputs}
        if not (outputs := wanted or file.outputs):
            raise Error("the model has no outputs")
        nodes = needed(outputs.values(), file.producers, {*file.inputs.values(), *given.values()})
        used = {*outputs.values(), *(name for node in nodes for name in node.inputs)}
        inputs = self._inputs(given, used)
        with measuring({name for x in inputs.values() for size in x.shape for name in dims.symbols(size)}) as measures:
            for node in nodes:
                self._read(
                    node, [n for n, name in enumerate(node.outputs) if name in used and name not in self._values]
                )
        self._refusals.raise_any()
        results = {name: self._values[tensor] for name, tensor in outputs.items()}
        return Graph(inputs, results, sizes=measures.sizes, rules=measures.rules)

    def _inputs(self, given: dict[str, str], used: Collection[str]) -> dict[str, Value]:
        own, tensors = self._file.inputs, self._file.tensors
        is_whole = not self._cuts.outputs and {*given.values()} <= {*own.values()}
        if len(chosen := {tensor: name for name, tensor in given.items()}) < len(given):
            raise Error(f"two of the inputs {listed(given)} are the same tensor")
        names = {chosen.get(it, name): it for name, it in own.items() if is_whole or it in used or it in chosen} | given
        shapes = InputShapes({name: tensors[it].declared_shape for name, it in names.items()}, self._cuts.inputs)
        inputs = {}
        for name, it in names.items():
            with located(f"input {name!r}"):
                type = shapes.type(name, tensors[it].dtype).with_quantization(tensors[it].label)
            inputs[name] = self._values[it] = Value(type, name)
            self._has_own_shapes &= list(type.shape) == list(tensors[it].declared_shape or ())
        return inputs

    def _read(self, node: Node, wanted: list[int]) -> None:
        is_guess, results = bool(self._refusals), None
        try:
            results = self._translated(node, wanted)
        except UnsupportedError as error:
            self._refusals.add(node.origin, str(error))
        except Error as error:
            if not is_guess:  # given guesses, only a complaint about the layer itself can be believed
                types = ", ".join(f"{name!r}: {self._values[name].type}" for name in node.inputs[:8])
                message = f"{node.origin}: {error}" + (f" (its inputs are {types})" if types else "")
                raise (WiringError if isinstance(error, WiringError) else Error)(message) from error.__cause__
        for position in wanted:
            name = node.outputs[position]
            value = self._values[name] = _guess(self._file.tensors[name]) if results is None else results[position]
            value.name = value.name or name
            self._branches[name] = self._behind(node, position)

    def _behind(self, node: Node, position: int) -> Branches:
        sides = dict.fromkeys(side for name in node.inputs for side in self._branches.get(name, {}).items())
        if node.origin.kind == "Switch" and len(node.inputs) > 1:
            return {**dict(sides.keys()), self._values[node.inputs[1]]: bool(position)}
        return {truth: side for truth, side in sides if (truth, not side) not in sides}

    def _translated(self, node: Node, wanted: list[int]) -> dict[int, Value] | None:
        kind, layer, tensors = node.origin.kind, node.content, self._file.tensors
        source = Source(
            kind,
            1,
            layer.settings,
            [],
            len(node.outputs),
            given=[self._values[name] for name in node.inputs],
            operands=[layer.overrides.get(position, tensors[name]) for position, name in enumerate(node.inputs)],
            results=[tensors[name] for name in node.outputs],
            constants=layer.constants,
            branches=[self._branches.get(name, {}) for name in node.inputs],
            has_old_depthwise_weights=self._file.has_old_depthwise_weights,
            rounding=self._rounding,
        )
        translation = registry.translations.get(("armnn", kind))
        if kind == "StandIn":  # it may be named after what it stands in for
            translation = registry.translations.maps[0].get(("armnn", node.origin.name), translation)
        if translation is None:
            if kind != "StandIn":
                raise UnsupportedError
            with originating(node.origin):
                source.inputs = list(map(real, source.given))
            self._refusals.add_missing(node.origin, MissingNode("armnn", source, has_real_types=True))
            return None

        def results(_: object) -> list[Value]:
            source.given = [
                _seen_as(x, layer.overrides[n]) if n in layer.overrides else x for n, x in enumerate(source.given)
            ]
            return list(map(self._shaped, translated(translation, source), source.results))

        return translate(results, source, node.origin, wanted)

    def _shaped(self, y: Value, tensor: Tensor) -> Value:
        """The file may add or drop axes of size 1, as it must for a result with none."""
        if not self._has_own_shapes or (shape := tensor.shape) is None or y.shape == shape:
            return y
        if y.type.size != math.prod(shape):
            raise Error(f"its output is declared with the shape {list(shape)}, but would be {y.type}")
        return reshaped(y, shape)


def _seen_as(x: Value, tensor: Tensor) -> Value:
    if x.dtype != tensor.dtype:
        raise Error(f"it takes {x.type} to be {tensor.info.type}")
    x = reinterpreted(x, None)
    return reinterpreted(x if tensor.shape is None else reshaped(x, tensor.shape), tensor.label)


def _guess(tensor: Tensor) -> Value:
    try:
        return Value(TensorType(tensor.dtype, tensor.shape or (), tensor.label))
    except Error:
        return Value(TensorType(FLOAT32, ()))
