"""Builds a graph from the nodes of a file that the wanted outputs need."""

from collections.abc import Sequence

from opsmith.formats.cuts import Cuts, listed
from opsmith.formats.inputs import InputShapes
from opsmith.formats.missing import MissingOperatorsError
from opsmith.formats.ordering import needed
from opsmith.formats.tensorflow import lists, tensors
from opsmith.formats.tensorflow.ends import Ends
from opsmith.formats.tensorflow.file import Body, GraphFile, Node, canonical
from opsmith.formats.tensorflow.scopes import Reading, Scope, tidied
from opsmith.formats.translating import Refusals
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Graph, Origin, Value
from opsmith.ir.measures import measuring

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_AUDIO = ("AudioSpectrogram", "Mfcc")


class Reader:
    """Inputs and outputs keep the caller's spelling, with or without `:0`."""

    def __init__(self, file: GraphFile, cuts: Cuts) -> None:
        self._cuts, self._reading = cuts, Reading(file, Refusals(file.path))
        producers = file.producers([*cuts.inputs, *cuts.outputs])
        self._ends = ends = Ends(producers, file.version)
        self._given = {canonical(name): name for name in cuts.inputs}
        if len(self._given) < len(cuts.inputs):
            raise Error(f"inputs names a tensor twice, in {listed(cuts.inputs)}")
        spelt = [name for name in (*cuts.inputs, *cuts.outputs) if canonical(name) in producers]
        found = ends.outputs()
        cuts.check_names(ends.placeholders, found, dict.fromkeys([*producers, *spelt]))
        self._outputs = list(cuts.outputs or found)
        if not self._outputs:
            raise Error("no node gives a result that nothing reads; name the outputs, as in outputs=['logits']")
        if any(name not in producers for name in map(canonical, self._outputs)):
            producers = file.producers([*cuts.inputs, *self._outputs])
        fed = {*ends.placeholders, *self._given}
        inputs, outputs = [name for name in producers if name in fed], list(map(canonical, self._outputs))
        self._body = tidied(Body(producers, inputs, outputs))

    def graph(self) -> Graph:
        self._refuse_variables()
        scope = Scope(self._reading, self._read_inputs())
        inputs = {x.name: x for x in scope.values.values() if x is not None}
        unfit = [self._body.producers[name] for name, x in scope.values.items() if x is None]
        with measuring({name for x in inputs.values() for size in x.shape for name in dims.symbols(size)}) as measures:
            results = dict(zip(self._outputs, scope.read(self._body), strict=True))
        outputs = {name: y for name, y in results.items() if y is not None}
        for name in (name for name, y in outputs.items() if lists.is_list(y)):
            self._reading.refusals.add(Origin(name, "an output"), "a list of tensors")
        try:
            self._reading.refusals.raise_any()
        except MissingOperatorsError as error:
            raise MissingOperatorsError(f"{error}{self._advice(unfit, scope.refused)}", error.nodes) from None
        return Graph(inputs, outputs, sizes=measures.sizes, rules=measures.rules)

    def _refuse_variables(self) -> None:
        if names := [node.origin.name for node in self._body.nodes if node.content.kind in _VARIABLES]:
            raise Error(
                f"the graph is not frozen: the weights of its variables ({listed(names, 4)}) lie in a checkpoint. "
                "Freeze it with TensorFlow's convert_variables_to_constants, and load the result"
            )

    def _read_inputs(self) -> dict[str, Value | None]:
        """As in TensorFlow, a placeholder that the outputs do not need is not fed, unless the caller names it."""
        used = {*self._given, *self._body.outputs, *(name for node in self._body.nodes for name in node.inputs)}
        names = {tensor: self._given.get(tensor, tensor) for tensor in self._body.inputs if tensor in used}
        declared = {}
        for tensor, name in names.items():
            with located(f"input {name!r}"):
                declared[name] = self._ends.declared_shape(tensor)
                if declared[name] is None and tensor not in self._given:
                    declared[name] = self._ends.deduced_shape(tensor)
        shapes, values = InputShapes(declared, self._cuts.inputs), dict[str, Value | None].fromkeys(names)
        for tensor, name in names.items():
            try:
                dtype = tensors.dtype(self._ends.dtype(tensor))
            except UnsupportedError as error:
                self._reading.refusals.add(Origin(name, "an input"), str(error))
                continue
            with located(f"input {name!r}"):
                values[tensor] = Value(shapes.type(name, dtype), name)
        return values

    def _advice(self, inputs: Sequence[Node], refused: Sequence[Node]) -> str:
        """Graphs often begin by decoding a file or reading a queue. This says where the model itself begins."""
        if not inputs and not any(not node.inputs or node.content.kind in _AUDIO for node in refused):
            return ""
        body, given = self._body, set(self._body.inputs)
        front = {*inputs, *refused, *needed([name for it in refused for name in it.inputs], body.producers, given)}
        rest = [node for node in body.nodes if node not in front]
        edge = {name: body.producers[name] for node in rest for name in node.inputs if body.producers[name] in front}
        cuts = [name for name, node in edge.items() if node in refused or (node.inputs and name not in given)]
        if not cuts or any(node in inputs for node in edge.values()):
            return ""
        example = ", ".join(f"{name!r}: SHAPE" for name in cuts[:8])
        return f"\nOr cut the graph after them, and feed it there: inputs={{{example}}}, or --shape NAME=SIZES"
