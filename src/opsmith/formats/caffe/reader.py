"""Builds a graph from the layers that the wanted outputs need."""

from collections.abc import Collection

import opsmith.formats.caffe.translations  # noqa: F401 (importing registers them)
from opsmith.formats.caffe.file import NetFile
from opsmith.formats.caffe.network import Network, Node
from opsmith.formats.caffe.nodes import MOST_INPUTS, Source, attributes
from opsmith.formats.cuts import Cuts
from opsmith.formats.inputs import InputShapes
from opsmith.formats.missing import MissingNode
from opsmith.formats.ordering import needed
from opsmith.formats.translating import Refusals, translate
from opsmith.ir import dims, registry
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Graph, Value
from opsmith.ir.measures import measuring
from opsmith.ir.types import FLOAT32, TensorType


class Reader:
    def __init__(self, file: NetFile, cuts: Cuts) -> None:
        self._file, self._cuts, self._refusals = file, cuts, Refusals(file.path)
        self._network = network = Network(file)
        self._values: dict[str, Value] = {}
        read = [name for node in dict.fromkeys(network.producers.values()) for name in node.inputs]
        cuts.check_names(network.inputs, network.outputs, dict.fromkeys([*network.inputs, *network.producers, *read]))
        self._outputs = list(cuts.outputs or network.outputs)
        if not self._outputs:
            raise Error("the model has no outputs")
        self._feeds = network.inputs | {name: name for name in cuts.inputs if name not in network.inputs}
        self._nodes = needed(self._outputs, network.producers, set(self._feeds.values()))
        self._used = {*self._outputs, *(name for node in self._nodes for name in node.inputs)}

    def graph(self) -> Graph:
        inputs = self._read_inputs()
        with measuring({name for x in inputs.values() for size in x.shape for name in dims.symbols(size)}) as measures:
            for node in self._nodes:
                self._read(node)
        self._refusals.raise_any()
        outputs = {name: self._values[name] for name in self._outputs}
        return Graph(inputs, outputs, sizes=measures.sizes, rules=measures.rules)

    def _read_inputs(self) -> dict[str, Value]:
        """Those that nothing reads, such as labels, are left out."""
        names = [name for name, tensor in self._feeds.items() if tensor in self._used or name in self._cuts.inputs]
        shapes = InputShapes({name: self._network.shapes.get(name) for name in names}, self._cuts.inputs)
        inputs = {}
        for name in names:
            with located(f"input {name!r}"):
                inputs[name] = self._values[self._feeds[name]] = Value(shapes.type(name, FLOAT32), name)
        return inputs

    def _read(self, node: Node) -> None:
        """Reading goes on past an unsupported layer, as if it kept its input's shape, to find every other one."""
        wanted = {n: name for n, name in enumerate(node.outputs) if name in self._used and name not in self._values}
        is_guess, results = bool(self._refusals), None
        try:
            results = self._translated(node, wanted)
        except UnsupportedError as error:
            self._refusals.add(node.origin, str(error))
        except Error as error:
            if not is_guess:
                types = ", ".join(str(self._values[name].type) for name in node.inputs[:8])
                raise Error(f"{node.origin}: {error}" + f" (its input is {types})" * bool(types)) from error.__cause__
        guess = self._values[node.inputs[0]].type if node.inputs else TensorType(FLOAT32, ())
        for position, name in wanted.items():
            value = self._values[name] = Value(guess) if results is None else results[position]
            value.name = value.name or name

    def _translated(self, node: Node, wanted: Collection[int]) -> dict[int, Value] | None:
        layer, bottoms = node.content, [self._values[name] for name in node.inputs]
        fields = attributes(layer, is_text=self._file.is_text)
        source = Source(layer.kind, 1, fields, bottoms, len(node.outputs), layer=layer, file=self._file)
        translation = registry.translations.get(("caffe", layer.kind))
        if translation not in MOST_INPUTS:
            source = source.with_weights_as_inputs()
        elif len(bottoms) > MOST_INPUTS[translation]:
            raise UnsupportedError(f"{len(bottoms)} bottoms")
        if translation is None:
            self._refusals.add_missing(node.origin, MissingNode("caffe", source, has_real_types=not self._refusals))
            return None
        return translate(translation, source, node.origin, wanted)
