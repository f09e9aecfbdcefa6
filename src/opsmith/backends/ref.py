"""The `ref` backend: each operator's NumPy reference, one after another, with no rewrites."""

import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith.backends.interface import Backend, Program, Runner
from opsmith.backends.outlining import Sketch
from opsmith.ir import dims
from opsmith.ir.blame import blamed
from opsmith.ir.conditions import Pending, Rule
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node
from opsmith.ir.measures import measured_sizes
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType
from opsmith.trace.outline import Outline
from opsmith.trace.recording.lanes import Probe


class RefBackend(Backend):
    name = "ref"
    is_slow = True

    def hardware(self) -> str:
        return f"NumPy {np.__version__}"

    def refusal(self, node: Node) -> None:
        return None

    def prepare(self, graph: Graph, threads: int) -> Program:
        return _Interpreted(graph)


@dataclass(frozen=True)
class _Step:
    """A node, with numbers for its values: nodes and values form cycles, which would keep weights past `close`."""

    op: Operator
    label: str
    function: Callable[..., Any] | None  # what the operator's `prepare` gave
    inputs: list[int]
    outputs: list[int]
    types: list[TensorType]
    rules: list[Rule]  # those that waited for the sizes which it measures
    index: int | None  # in the outline, which has the steps of subgraphs in place of their node

    def evaluate(self, inputs: list[Array], interpreter: "_Interpreter") -> list[Array]:
        op, function, sizes = self.op, self.function, interpreter.sizes
        if dims.TICKET.name in op.symbols:
            sizes.update({str(dims.TICKET): int.from_bytes(os.urandom(7))})
        if op.graphs:
            function = functools.partial(op.reference, interpreter=interpreter)
        elif op.is_symbolic and not op.measures:
            op = op.sized(sizes)
        try:
            results = op.evaluate(inputs, self.types, function)
        except (OverflowError, ValueError) as error:  # how NumPy refuses absurd sizes
            raise Error(f"it cannot be computed: {error}") from error
        sizes.update(measured_sizes(op.measures, self.types, results))
        for result, type in zip(results, self.types, strict=True):
            if result.shape != (expected := type.sized(sizes)):
                source = "the function from prepare" if self.function else f"{op.kind}.reference"
                raise Error(f"{source} gives shape {dims.show(result.shape)}, but infer says {dims.show(expected)}")
        return results

    def traced(self, inputs: list[Array], interpreter: "_Interpreter") -> list[Array]:
        if self.index is None or interpreter.probe is None:
            return self.evaluate(inputs, interpreter)
        with interpreter.probe.operator(interpreter.first + self.index):
            return self.evaluate(inputs, interpreter)


class _Routine:
    """One graph's steps."""

    def __init__(self, graph: Graph, prepared: ExitStack, indices: Mapping[Node, int]) -> None:
        values = [*graph.inputs.values(), *graph.constants(), *(v for node in graph.nodes for v in node.outputs)]
        number = {value: position for position, value in enumerate(values)}
        pending = Pending(graph.rules, graph.sizes)
        self.rules = pending.at_once
        self.inputs = [number[value] for value in graph.inputs.values()]
        self.outputs = [number[value] for value in graph.outputs.values()]
        self.constants = {number[value]: value.data for value in values if value.data is not None}
        self.readers = Counter({number[value]: count for value, count in graph.readers.items()})
        self.steps = [
            _Step(
                node.op,
                node.label,
                _enter(node, prepared),
                [number[value] for value in node.inputs],
                [number[value] for value in node.outputs],
                [value.type for value in node.outputs],
                pending.due_after(node.op.measures),
                indices.get(node),
            )
            for node in graph.nodes
        ]

    def run(self, inputs: Sequence[Array], interpreter: "_Interpreter") -> list[Array]:
        arrays = self.constants | dict(zip(self.inputs, inputs, strict=True))
        unread, evaluate = self.readers.copy(), _Step.evaluate if interpreter.probe is None else _Step.traced

        def read(number: int) -> Array:
            unread[number] -= 1
            return arrays[number] if unread[number] else arrays.pop(number)

        for step in self.steps:
            with located(step.label):
                arrays |= zip(step.outputs, evaluate(step, list(map(read, step.inputs)), interpreter), strict=True)
            for rule in step.rules:
                rule.check(interpreter.sizes)
        return list(map(read, self.outputs))


class _Interpreted(Program):
    def __init__(self, graph: Graph) -> None:
        indices: dict[Node, int] = {}
        self.sketch = Sketch(graph, "ref", indices)
        with ExitStack() as prepared:
            # Under None the graph itself, which is not kept.
            self.routines = {None if it is graph else it: _Routine(it, prepared, indices) for it in graph.nested()}
            self.prepared = prepared.pop_all()

    def runner(self) -> Runner:
        return _Interpreter(self)

    def outline(self) -> Outline:
        return self.sketch.outline()

    def close(self) -> None:
        self.routines = {}
        self.prepared.close()


class _Interpreter(Runner):
    probe: Probe | None = None
    first = 0

    def __init__(self, program: _Interpreted) -> None:
        self.program = program
        self.sizes = dims.Memo({})

    def resize(self, sizes: Mapping[str, int]) -> None:
        self.sizes = dims.Memo(sizes)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        # Copied, since a result may be a view of an input or of a weight.
        return [np.array(result, order="C") for result in self.program.routines[None].run(inputs, self)]

    def attach(self, probe: Probe, first: int, is_whole: bool) -> bool:
        self.probe, self.first = probe, first
        return False

    def detach(self) -> None:
        self.probe = None

    def known_sizes(self) -> Mapping[str, int]:
        return dict(self.sizes)

    def call(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        routine = self.program.routines[graph]
        for rule in routine.rules:
            rule.check(self.sizes)
        return routine.run(inputs, self)


def _enter(node: Node, prepared: ExitStack) -> Callable[..., Any] | None:
    """Run the operator's `prepare` up to its `yield`, and leave the rest to `prepared`."""
    if node.op.prepare is None:
        return None
    with located(node.label), blamed(refusals_pass=True):
        if not inspect.isgeneratorfunction(node.op.prepare):
            raise Error(f"{node.op.kind}.prepare must yield a function, but has no `yield`")
        generator = node.op.prepare(*(value.data for value in node.inputs))
        function = next(generator, None)
        prepared.callback(_finish, generator, node.label)
        if not callable(function):
            raise Error(f"{node.op.kind}.prepare must yield a function, not {type(function).__name__}")
        return function


def _finish(generator: Generator[Any, None, None], label: str) -> None:
    with located(label), blamed(refusals_pass=True):
        for _ in generator:
            generator.close()
            raise Error("prepare must yield once, but yielded again")
