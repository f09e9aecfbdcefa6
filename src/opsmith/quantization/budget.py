"""Finds the fewest tensors to keep wider so that a model meets an accuracy budget.

Leaving one tensor out tells nothing while another ruins the model too. So each is rounded alone, in a float model that
is compiled once and takes the roundings as inputs. Noises add up, nearly; the choice is then checked on the real model.
"""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from opsmith.data.progress import progress
from opsmith.ir.graph import Graph, Value, originating
from opsmith.ir.names import Names
from opsmith.ir.types import FLOAT32, Array, TensorType
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.functions import Round
from opsmith.ops.logic import Where
from opsmith.quantization.building import Plan, built, stored_weights
from opsmith.quantization.layers import layers_of
from opsmith.quantization.loss import Loss, Tally, decibels
from opsmith.quantization.naming import with_state
from opsmith.quantization.ranges import Ranges
from opsmith.quantization.running import Runner
from opsmith.quantization.schemes import INT16, Encoding
from opsmith.quantization.weights import Storage, corrected_bias, real_values

_TRIAL_SAMPLES = 16
_FLOAT = "float32"

Widths = dict[int, str]  # the element type of each unit that is widened, by its number


class _Tensors:
    """A group with one scale."""

    def __init__(self, group: Sequence[Value], plan: Plan, ranges: Ranges) -> None:
        self.values, own = group, plan.encodings[group[0]]
        self.encodings: dict[str, Encoding] = {own.dtype: own, "int16": ranges.encoding(group, INT16)}
        self.ladder = list(dict.fromkeys([own.dtype, "int16", _FLOAT]))
        self.switches = [Value(TensorType(FLOAT32, (3,)))]

    def arrays(self, dtype: str) -> list[Array]:
        """The step, or 0 for floats, and the least and greatest number of steps."""
        if dtype == _FLOAT:
            return [np.zeros(3, FLOAT32)]
        quantization, info = self.encodings[dtype].quantization, np.iinfo(dtype)
        zero = quantization.zero_point
        return [np.array([quantization.scale, info.min - zero, info.max - zero], FLOAT32)]

    def rounded(self, x: Value) -> Value:
        step, low, high = (self.switches[0][number] for number in range(3))
        result: Value = Where()(step > 0, Minimum()(Maximum()(Round()(x / step), low), high) * step, x)
        return result

    def widened(self, plan: Plan, dtype: str) -> Plan:
        encodings = {value: it for value, it in plan.encodings.items() if value not in self.values}
        wider = {} if dtype == _FLOAT else dict.fromkeys(self.values, self.encodings[dtype])
        return replace(plan, encodings=encodings | wider)


class _Weight:
    """A constant, with the biases that are corrected for it."""

    def __init__(self, weight: Value, axis: int, plan: Plan) -> None:
        self.values, self._axis, self._plan = [weight], axis, plan
        self.layers = [layer for layer in layers_of(plan.graph).values() if layer.node.inputs[1] is weight]
        self.layers = [layer for layer in self.layers if layer.x in plan.means and layer.biased_op]
        self.ladder = _ladder(plan.storage)
        self.switches = [Value(weight.type), *(Value(TensorType(FLOAT32, it.weight.shape[:1])) for it in self.layers)]
        self.arrays = cache(self._arrays)

    def _arrays(self, dtype: str) -> list[Array]:
        plan = self._plan
        weight = Storage(dtype, plan.storage.per_channel).stored(self.values[0], self._axis)
        biases = [corrected_bias(layer, weight, plan.means[layer.x], plan.sizes) for layer in self.layers]
        zeros = [np.zeros(len(layer.weight), FLOAT32) for layer in self.layers]
        return [
            np.ascontiguousarray(real_values(weight)),
            *(z if b is None else b for b, z in zip(biases, zeros, strict=True)),
        ]

    def widened(self, plan: Plan, dtype: str) -> Plan:
        return plan.storing(self.values[0], dtype)


def _ladder(storage: Storage) -> list[str]:
    steps = {"int4": ["int8", "int16"], "int8": ["int16"], "uint8": ["int16"]}.get(storage.dtype, [])
    return [storage.dtype, *steps, _FLOAT]


class Search:
    """`ranges` is None if only weights are rounded."""

    def __init__(self, plan: Plan, ranges: Ranges | None, runner: Runner) -> None:
        self._plan, self._runner, graph = plan, runner, plan.graph
        axes = {node.inputs[n]: axis for node in graph.nodes for n, axis in stored_weights(node).items()}
        self._units: list[_Tensors | _Weight] = [_Weight(weight, axis, plan) for weight, axis in axes.items()]
        self._units += [_Tensors(group, plan, ranges) for group in ranges.placement.groups()] if ranges else []
        # Integer inputs and outputs were asked for, so they stay as they are.
        ends = {(graph.inputs | graph.outputs)[name] for name in plan.ends}
        self._free = [number for number, unit in enumerate(self._units) if ends.isdisjoint(unit.values)]
        names = Names(graph.inputs)
        self._switches = {names.unique("switch"): value for unit in self._units for value in unit.switches}
        self._model = runner.compiled(self._simulation())
        self._expected = list(runner.outputs(runner.reference, _TRIAL_SAMPLES))

    def meeting(self, budget: float) -> tuple[Graph, dict[str, Loss], dict[str, str]]:
        """The graph, its losses, and the tensors that are wider. If nothing meets the budget, the nearest."""
        count, allowed = len(self._units), 10 ** (-budget / 10)
        floats, inner = dict.fromkeys(range(count), _FLOAT), self._widen_subgraphs(allowed)

        @cache
        def alone(number: int, dtype: str) -> float:
            return self._noise(floats | {number: dtype})

        noises = {n: alone(n, self._units[n].ladder[0]) for n in progress(self._free, "Trying each tensor")}
        order, target, tried = sorted(noises, key=lambda number: -noises[number]), allowed, None
        while True:
            widths = self._fewest(order, target, alone) if target else dict.fromkeys(order, _FLOAT)
            if widths != tried:
                tried, graph = widths, built(self._widened(widths), self._runner.source)
                losses = self._runner.losses(graph)
                worst = min(loss.snr for loss in losses.values())
            if worst >= budget or widths == dict.fromkeys(order, _FLOAT):
                names = self._plan.graph.names()
                values = {self._units[number].values[0]: dtype for number, dtype in widths.items()}
                return graph, losses, {names[value]: dtype for value, dtype in values.items()} | inner
            # The trials were too hopeful: ask for that much more, and for a little more than they gave.
            target = min(target, self._noise(widths)) * min(10 ** ((worst - budget) / 10), 0.9)
            target = target if target > allowed / 1000 else 0

    def _widen_subgraphs(self, allowed: float) -> dict[str, str]:
        """No switch reaches into an If or a Loop, so its weights are tried on real models, for half the budget."""
        graph, source, widened = self._plan.graph, self._runner.source, {}
        ends = [node.outputs[0] for node in graph.nodes if node.op.graphs]
        exact = replace(self._plan, storage=Storage(_FLOAT), encodings={}, placement=None, ends=())
        *narrow, _ = ladder = _ladder(self._plan.storage)

        def fits(y: Value, dtype: str) -> bool:
            trial = replace(exact, exceptions={y: replace(self._plan.storage, dtype=dtype)})
            losses = self._runner.losses(built(trial, source), _TRIAL_SAMPLES).values()
            return all(loss.snr >= decibels(allowed / 2 / len(ends)) for loss in losses)

        for y in ends:
            if (dtype := next((dtype for dtype in narrow if fits(y, dtype)), _FLOAT)) != ladder[0]:
                self._plan, widened[f"{graph.names()[y]}:weights"] = self._plan.storing(y, dtype), dtype
        return widened

    def _fewest(self, order: Sequence[int], target: float, alone: Callable[[int, str], float]) -> Widths:
        """The noisiest units widened, until the target is met; then each as narrow again as that allows."""

        def meets(widths: Widths) -> bool:
            return self._noise(widths) <= target

        ladders = {number: self._units[number].ladder for number in order}
        wide = {number: "int16" if "int16" in ladder else _FLOAT for number, ladder in ladders.items()}
        widest = list((wide if meets(wide) else dict.fromkeys(order, _FLOAT)).items())
        widths = dict(widest[: bisect.bisect_left(range(len(order)), True, key=lambda n: meets(dict(widest[:n])))])
        for rung in range(max(map(len, ladders.values()), default=1) - 1):
            for number in progress(list(reversed(widths)), "Narrowing"):
                if rung < ladders[number].index(widths[number]):
                    dtype = ladders[number][rung]
                    if alone(number, dtype) <= target and meets(widths | {number: dtype}):
                        widths[number] = dtype
        return {number: dtype for number, dtype in widths.items() if dtype != ladders[number][0]}

    def _widened(self, widths: Widths) -> Plan:
        plan = self._plan
        for number, dtype in widths.items():
            plan = self._units[number].widened(plan, dtype)
        return plan

    def _noise(self, widths: Mapping[int, str]) -> float:
        arrays = [it for n, unit in enumerate(self._units) for it in unit.arrays(widths.get(n, unit.ladder[0]))]
        actual = self._runner.outputs(self._model, _TRIAL_SAMPLES, dict(zip(self._switches, arrays, strict=True)))
        return Tally(zip(self._expected, actual, strict=True)).worst_ratio()

    def _simulation(self) -> Graph:
        """The float graph, with inputs for its weights and for how each tensor is rounded."""
        graph, placement = self._plan.graph, self._plan.placement
        weights = [unit for unit in self._units if isinstance(unit, _Weight)]
        groups = {value: unit for unit in self._units if isinstance(unit, _Tensors) for value in unit.values}
        biases = {
            it.node: (it, bias) for unit in weights for it, bias in zip(unit.layers, unit.switches[1:], strict=True)
        }
        floats = {unit.values[0]: unit.switches[0] for unit in weights}
        rounded = {value: groups[value].rounded(value) for value in graph.inputs.values() if value in groups}
        for node in graph.nodes:
            known = rounded if placement and node in placement.nodes else {}
            inputs = [known.get(value, floats.get(value, value)) for value in node.inputs]
            with originating(*node.origins):
                layer, bias = biases.get(node, (None, None))
                results = [layer.applied(inputs[0], inputs[1], bias)] if layer else node.with_inputs(inputs).outputs
                for value, result in zip(node.outputs, results, strict=True):
                    if value in groups:
                        rounded[value] = groups[value].rounded(result)
                    floats[value] = rounded[value] if placement and value in placement.made else result
        outputs = {name: floats.get(value, value) for name, value in graph.outputs.items()}
        outputs |= {
            name: rounded[it] for name, it in graph.outputs.items() if name in self._plan.ends and it in rounded
        }
        sizes = {name: floats[value] for name, value in graph.sizes.items()}
        whole = Graph(graph.inputs | self._switches, outputs, graph.name, sizes, rules=graph.rules)
        return with_state(whole, self._runner.source)
