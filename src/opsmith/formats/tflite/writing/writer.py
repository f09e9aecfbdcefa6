"""From a graph to the content of a file."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from opsmith.formats import spelling
from opsmith.formats.spelling import TargetNode
from opsmith.formats.tflite.writing import reporting
from opsmith.formats.tflite.writing.builtins import Builtin, int_type, options_of
from opsmith.formats.tflite.writing.file import ModelFile
from opsmith.formats.tflite.writing.integers import labelled
from opsmith.formats.tflite.writing.layout import laid_out, with_channels_last
from opsmith.formats.tflite.writing.lowering import Lowering
from opsmith.formats.tflite.writing.overwriting import with_copies
from opsmith.formats.tflite.writing.preparing import needs_int8, prepared
from opsmith.formats.tflite.writing.sizes import SizeTensors
from opsmith.formats.tflite.writing.spellings.movement import reshape_of
from opsmith.formats.tflite.writing.tidying import tidied
from opsmith.ir import dims, measures
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Origin, Value, constant, originating
from opsmith.ir.types import FLOAT32, DType, is_half
from opsmith.passes.convolutions import fold_channel_arithmetic, fold_pads
from opsmith.passes.rewriting import within_subgraphs

_TRIED_SIZES = (1, 32, 64, 96, 128, 256, 512)
_FEWEST_HALVED = 16  # a smaller constant would not pay for the node that widens it


class Writer:
    def __init__(self, graph: Graph, channels_last: bool) -> None:
        self._source, self._channels_last = graph, channels_last
        halves = sorted({x.dtype for it in graph.nested() for x in it.constants() if is_half(x.dtype)}, key=str)
        self._half: DType | None = halves[-1] if halves else None
        self._lowering = Lowering(any(map(needs_int8, graph.nested())))
        self._file = ModelFile(_default_sizes(graph))
        self._written: list[TargetNode] = []

    def content(self) -> memoryview:
        source = self._source
        for name, x in (*source.inputs.items(), *source.outputs.items()):
            if isinstance(x.type, ContainerType):
                raise Error(f"TFLite takes and gives only tensors, but {name!r} is {x.type}")
        graph = self._arranged(spelling.with_names_in_origins(source.stateless()), is_main=True)
        nodes = [node for part in graph.nested() for node in part.nodes]
        with measures.measuring(graph.symbols.union(*(node.symbols for node in nodes))):
            results = self._lowering.spelt(graph, list(graph.inputs.values()), SizeTensors())
        graph = Graph(graph.inputs, dict(zip(graph.outputs, results, strict=True)))
        spelling.spelt_nodes(_foreign(graph), self._spelling, "TFLite")  # so that one error lists them all
        self._add(graph, is_main=True)
        content = self._file.content(list(source.inputs), list(source.outputs), source.metadata)
        reporting.warn_of_floats(self._written)
        reporting.warn_of_narrowing(self._lowering.narrowed)
        return content

    def _arranged(self, graph: Graph, is_main: bool = False) -> Graph:
        graph = fold_pads(prepared(within_subgraphs(graph, self._arranged)))
        if is_main and self._channels_last:
            graph = with_channels_last(graph, list(self._source.inputs), list(self._source.outputs))
        else:
            graph = laid_out(graph)
        return graph if self._half else fold_channel_arithmetic(graph)  # its products would need more than 16 bits

    def _add(self, graph: Graph, is_main: bool = False) -> int:
        graph = _with_own_outputs(tidied(graph))
        targets = list(self._with_halves(spelling.spelt(graph, self._spelling, "TFLite")))
        inputs, outputs = list(graph.inputs.items()), list(graph.outputs.items())
        if is_main and (count := len(self._source.state)):
            reads, writes = self._variables([x for _, x in inputs[-count:]], [y for _, y in outputs[-count:]])
            targets, inputs, outputs = [*reads, *targets, *writes], inputs[:-count], outputs[:-count]
        targets = list(with_copies(targets, (y for _, y in outputs)))
        self._written += targets
        return self._file.add_subgraph(targets, dict(inputs), dict(outputs))

    def _spelling(self, node: Node) -> list[TargetNode]:
        if not isinstance(node.op, Builtin):
            raise self._lowering.refusal(node)
        options = {name: self._add(it) if isinstance(it, Graph) else it for name, it in options_of(node).items()}
        return [TargetNode(node.op.name, node.inputs, node.outputs, options, node.origins)]

    def _with_halves(self, targets: list[TargetNode]) -> Iterator[TargetNode]:
        """Weights that were halves are stored so, and widened by a node of their own."""
        widened: dict[Value | None, Value] = {}
        for target in targets:
            for x in target.inputs:
                if x is None or x in widened or (half := self._halved(x)) is None:
                    continue
                widened[x] = Value(x.type)
                yield TargetNode("DEQUANTIZE" if half.dtype == np.float16 else "CAST", [half], [widened[x]])
            target.inputs = [widened.get(x, x) for x in target.inputs]
            yield target

    def _halved(self, x: Value) -> Value | None:
        if self._half is None or x.data is None or x.dtype != FLOAT32 or x.data.size < _FEWEST_HALVED:
            return None
        with np.errstate(over="ignore"):
            half = x.data.astype(self._half)
        return constant(half, x.name) if np.array_equal(half.astype(FLOAT32), x.data) else None

    def _variables(self, befores: list[Value], afters: list[Value]) -> tuple[list[TargetNode], list[TargetNode]]:
        """The nodes that read the state at the start of a run, and those that assign it at the end."""
        if self._source.growth:
            raise Error("TFLite cannot express state that grows, such as a KV cache; save it as .osm")
        first, reads, writes = list[TargetNode](), list[TargetNode](), list[TargetNode]()
        for (name, state), before, after in zip(self._source.state.items(), befores, afters, strict=True):
            own, handle = (TargetNode("VAR_HANDLE", [], [Value(int_type())], {"shared_name": name}) for _ in range(2))
            initial = labelled(state.initial, before.type.quantization)
            first += [own, TargetNode("ASSIGN_VARIABLE", [*own.outputs, initial], [])]
            reads += [handle, TargetNode("READ_VARIABLE", handle.outputs, [before])]
            writes.append(TargetNode("ASSIGN_VARIABLE", [*handle.outputs, after], []))
        return [
            TargetNode("CALL_ONCE", [], [], {"init_subgraph": self._file.add_subgraph(first, {}, {})}),
            *reads,
        ], writes


def _foreign(graph: Graph) -> Iterator[Node]:
    """The nodes that are no builtin operators, at any depth."""
    for node in graph.nodes:
        if not isinstance(node.op, Builtin):
            yield node
            continue
        for option in options_of(node).values():
            yield from _foreign(option) if isinstance(option, Graph) else ()


def _with_own_outputs(graph: Graph) -> Graph:
    """An output that is a constant, an input or another output gets a tensor of its own."""
    seen, outputs, sizes = set[Value](), {}, SizeTensors()
    for name, y in graph.outputs.items():
        sizes.see([y])
        with originating(Origin("", "Identity")):
            outputs[name] = reshape_of(y, y.type, sizes) if y.node is None or y in seen else y
        seen.add(y)
    return Graph(graph.inputs, outputs)


def _default_sizes(graph: Graph) -> Callable[[Dim], int]:
    """A free batch is 1, and the other free dimensions are as small as the graph's rules allow."""
    others = {name for x in graph.inputs.values() for size in x.shape[1:] for name in dims.symbols(size)}

    def holds(sizes: Mapping[str, int]) -> bool:
        conditions = (rule.condition for rule in graph.rules if rule.condition.symbols <= sizes.keys())
        return not any(condition.failure(sizes) for condition in conditions)

    tried = (dict.fromkeys(graph.symbols, 1) | dict.fromkeys(others, size) for size in _TRIED_SIZES)
    chosen: Mapping[str, int] = next(filter(holds, tried), {})
    return dims.evaluator(lambda name: chosen.get(name, 1))
