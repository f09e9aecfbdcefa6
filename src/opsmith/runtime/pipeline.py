"""Runs the parts of a graph one after another, as one program. Arrays cross the borders in host memory."""

import itertools
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from opsmith.backends.interface import Program, Runner
from opsmith.ir.conditions import Pending, Rule
from opsmith.ir.graph import Graph, Value
from opsmith.ir.measures import measured_sizes
from opsmith.ir.types import Array, TensorType
from opsmith.trace.outline import Outline, Tensor
from opsmith.trace.recording.lanes import Probe


class Stage(Protocol):
    """Something that reads some of a graph's values and makes others."""

    @property
    def inputs(self) -> tuple[Value, ...]: ...

    @property
    def outputs(self) -> tuple[Value, ...]: ...

    def prepare(self, threads: int) -> Program: ...


def prepare(graph: Graph, stages: Sequence[Stage], threads: int) -> Program:
    ends = tuple(graph.inputs.values()), tuple(graph.outputs.values())
    if len(stages) == 1 and (stages[0].inputs, stages[0].outputs) == ends:
        return stages[0].prepare(threads)
    return _Pipeline(graph, stages, threads)


@dataclass(frozen=True)
class _Wiring:
    """A stage's values by their numbers, so that the graph and its weights are not kept."""

    inputs: list[int]
    outputs: list[int]
    spent: list[int]  # what no later stage reads
    types: list[TensorType]  # of the outputs
    measures: list[str]  # the run-time sizes that those tell
    rules: list[Rule]  # which can be checked then


class _Pipeline(Program):
    def __init__(self, graph: Graph, stages: Sequence[Stage], threads: int) -> None:
        values = dict.fromkeys([*graph.inputs.values(), *(value for stage in stages for value in stage.outputs)])
        number = {value: position for position, value in enumerate(values)}
        last_use = {value: stage for stage in stages for value in (*stage.inputs, *stage.outputs)}
        results = set(graph.outputs.values())
        self.inputs = [number[value] for value in graph.inputs.values()]
        self.outputs = [number[value] for value in graph.outputs.values()]
        self.input_tensors = list(map(Tensor.of, graph.inputs.values()))
        self.input_types = [value.type for value in graph.inputs.values()]
        self.wiring: list[_Wiring] = []
        pending = Pending(graph.rules, graph.sizes)
        for stage in stages:
            measures = [name for value in stage.outputs if value.node for name in value.node.op.measures]
            spent = [value for value in {*stage.inputs, *stage.outputs} - results if last_use[value] is stage]
            inputs, outputs = [number[x] for x in stage.inputs], [number[y] for y in stage.outputs]
            types, rules = [y.type for y in stage.outputs], pending.due_after(measures)
            self.wiring.append(_Wiring(inputs, outputs, [number[value] for value in spent], types, measures, rules))
        self.programs: list[Program] = []
        with ExitStack() as prepared:
            for stage in stages:
                self.programs.append(stage.prepare(threads))
                prepared.callback(self.programs[-1].close)
            self.prepared = prepared.pop_all()
        self.outlines = [program.outline for program in self.programs]  # which outlast `close`

    def outline(self) -> Outline:
        whole = Outline(tensors=list(self.input_tensors), inputs=range(len(self.inputs)))
        tensors = dict(zip(self.inputs, whole.inputs, strict=True))
        for outline, wiring in zip(self.outlines, self.wiring, strict=True):
            tensors.update(zip(wiring.outputs, whole.join(outline(), [tensors[x] for x in wiring.inputs]), strict=True))
        whole.outputs = [tensors[y] for y in self.outputs]
        return whole

    @cached_property
    def firsts(self) -> list[int]:
        """The number of each part's first step."""
        return [0, *itertools.accumulate(len(outline().steps) for outline in self.outlines)]

    def runner(self) -> Runner:
        return _PipelineRunner(self)

    def close(self) -> None:
        self.programs = []
        self.prepared.close()


class _PipelineRunner(Runner):
    def __init__(self, pipeline: _Pipeline) -> None:
        self.pipeline = pipeline
        self.runners: list[Runner] = []
        self.sizes: dict[str, int] = {}
        self.sized: list[dict[str, int] | None] = [None] * len(pipeline.programs)  # what each runner is ready for
        self.held = 0
        self.stores: dict[int, weakref.ref[Array]] = {}  # where state lies, before and after it grows
        with ExitStack() as opened:
            for program in pipeline.programs:
                self.runners.append(program.runner())
                opened.callback(self.runners[-1].close)
            self.opened = opened.pop_all()

    def resize(self, sizes: Mapping[str, int]) -> None:
        self.sizes = dict(sizes)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        pipeline, sizes = self.pipeline, self.sizes
        if self.held:
            held = zip(pipeline.inputs[-self.held :], pipeline.input_types[-self.held :], strict=True)
            inputs = [*inputs, *(self._memory(number, type, sizes) for number, type in held)]
        arrays = dict(zip(pipeline.inputs, inputs, strict=True))
        for position, (runner, wiring) in enumerate(zip(self.runners, self.pipeline.wiring, strict=True)):
            if self.sized[position] != sizes:
                self.sized[position] = None
                runner.resize(sizes)
                self.sized[position] = sizes
            given = [arrays[number] for number in wiring.inputs]
            if self.stores.keys().isdisjoint(wiring.outputs):
                results = runner.run(given)
            else:
                ends = zip(wiring.outputs, wiring.types, strict=True)
                results = runner.run_into(given, [self._memory(number, type, sizes) for number, type in ends])
            arrays.update(zip(wiring.outputs, results, strict=True))
            if wiring.measures:
                sizes = sizes | measured_sizes(wiring.measures, wiring.types, results)
                for rule in wiring.rules:
                    rule.check(sizes)
            for number in wiring.spent:
                del arrays[number]
        # Two outputs may be one value, and yet each is the caller's own array.
        numbers = pipeline.outputs[: len(pipeline.outputs) - self.held]
        return [arrays[n].copy() if n in (*numbers[:at], *self.stores) else arrays[n] for at, n in enumerate(numbers)]

    def hold(self, stores: Sequence[Array]) -> bool:
        """Unless a stage that extends one also has results that cannot be allocated beforehand."""
        inputs, outputs = (ends[-len(stores) :] for ends in (self.pipeline.inputs, self.pipeline.outputs))
        extending = [it for it in self.pipeline.wiring if not set(outputs).isdisjoint(it.outputs)]
        if any(it.measures or any(type.dtype == object for type in it.types) for it in extending):
            return False
        self.held = len(stores)
        self.stores = dict(zip([*inputs, *outputs], map(weakref.ref, [*stores, *stores]), strict=True))
        return True

    def _memory(self, number: int, type: TensorType, sizes: Mapping[str, int]) -> Array:
        store = self.stores[number]() if number in self.stores else None
        return np.empty(type.sized(sizes), type.dtype) if store is None else store[: type.sized(sizes)[0]]

    def attach(self, probe: Probe, first: int, is_whole: bool) -> bool:
        for runner, start in zip(self.runners, self.pipeline.firsts, strict=False):
            runner.attach(probe, first + start, is_whole=False)
        return False

    def detach(self) -> None:
        for runner in self.runners:
            runner.detach()

    def known_sizes(self) -> Mapping[str, int]:
        return {name: size for runner in self.runners for name, size in runner.known_sizes().items()} | self.sizes

    def close(self) -> None:
        self.runners = []
        self.opened.close()
