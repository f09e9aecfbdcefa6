"""Checks of an operator on quantized tensors, in each of Arm NN's quantized types."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from opsmith.backends import catalogue
from opsmith.backends.interface import Backend
from opsmith.ir import registry
from opsmith.ir.graph import Graph, Value, as_results, constant, numbered, originating
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, Array, TensorType, is_float
from opsmith.ops.quantized import Dequantize, Quantize, Quantized, quantized, reinterpreted
from opsmith.ops.quantized.node import forms_of
from opsmith.runtime.model import Model
from opsmith.tools.checker.agreement import label
from opsmith.tools.checker.cases import Case
from opsmith.tools.checker.comparing import expected, output_types
from opsmith.tools.checker.machines import widths
from opsmith.tools.checker.subject import Subject
from opsmith.tools.checker.trials import Declined, Fault, Trial, calling

_STEPS = 1.01  # of the output
_SHARE = 1e-4  # of the output's range, for float32's own errors
_MOST_SHOWN = 5


@dataclass(frozen=True)
class Scheme:
    name: str
    dtype: str
    is_symmetric: bool = True
    per_axis: bool = False  # for the second input, as weights have it, or else for the only one

    def covering(self, values: Array, *, per_axis: bool = False) -> Quantization:
        per_axis = per_axis and values.ndim > 0 and len(values) > 0
        finite = np.where(np.isfinite(values), values, 0).astype(np.float64)
        others = tuple(range(per_axis, values.ndim))
        low, high = finite.min(others, initial=0), finite.max(others, initial=1e-6)
        info = np.iinfo(self.dtype)
        if self.is_symmetric:
            return Quantization(np.maximum(-low, high) / min(info.max, 2**20), 0, 0)
        scale = (high - low) / (info.max - info.min)
        return Quantization(scale, np.rint(info.min - low / scale).astype(np.int64), 0)


SCHEMES = (
    Scheme("QAsymmU8", "uint8", is_symmetric=False),
    Scheme("QAsymmS8", "int8", is_symmetric=False),
    Scheme("QSymmS8", "int8"),
    Scheme("QSymmS8 per axis", "int8", per_axis=True),
    Scheme("QSymmS16", "int16"),
    Scheme("Signed32", "int32"),
)


def quantized_types(subject: Subject) -> Iterator[Trial]:
    """`ref` takes every type. In a quick check, operators take turns at which one is compiled."""
    cases = [odd for odd, *_ in subject.families if _real_inputs(odd)][: 1 if subject.quick else None]
    turn = zlib.crc32(subject.operator.__name__.encode()) + subject.seed
    reached: set[object] = set()
    for case, (number, scheme) in itertools.product(cases, enumerate(SCHEMES)):
        is_compiled = not subject.quick or number == turn % len(SCHEMES)
        backend = widths()[(turn + number) % len(widths())] if is_compiled else None
        yield Trial("quantized", case, _Agreement(scheme, backend, reached), scheme.name)
        if forms_of(case.op) and not scheme.per_axis:
            test = _Agreement(scheme, None if subject.quick else backend, reached, is_alike=True)
            yield Trial("quantized", case, test, scheme.name)
    for case in cases[:1]:
        for form in (form for form in _own_forms(case) if form not in reached):
            yield Trial(f"integer form {getattr(form, '__name__', '')}", case, _unreached, "all")


def _own_forms(case: Case) -> list[Callable[..., Value | None]]:
    return [form for form in forms_of(case.op) if not registry.is_built_in(form)]


def _unreached(case: Case) -> None:
    raise Declined("it gave None in every case, so it is untested")


def _real_inputs(case: Case) -> list[int]:
    """An example's own arrays must stay as they are."""
    return [n for n, x in enumerate(case.template.inputs) if isinstance(x, TensorType) and x.dtype == FLOAT32]


@dataclass(frozen=True)
class _Agreement:
    """`ref` is near the reference's real values, and native code is too."""

    scheme: Scheme
    backend: Backend | None
    reached: set[object]  # gains the forms that take the case
    is_alike: bool = False  # one quantization serves every tensor, as many forms require

    def __call__(self, case: Case) -> None:
        shared, reach = None, 0.0
        if self.is_alike:
            arrays = [*(case.arrays[n] for n in _real_inputs(case)), *(y for y in expected(case) if is_float(y.dtype))]
            shared = self.scheme.covering(np.concatenate([array.ravel() for array in arrays]))
            reach = shared.scale * min(np.iinfo(self.scheme.dtype).max - np.iinfo(self.scheme.dtype).min, 2**21) / 2
        values, integers, reals = self._inputs(case, shared)
        with calling(case.op.reference, may_refuse=True):
            wanted = case.op.evaluate([x.copy() for x in reals], output_types(case))
        culprit = next(iter(_own_forms(case)), type(case.op))
        with calling(culprit):
            outputs = [
                quantized(y, self.scheme.dtype, shared or self.scheme.covering(target)) if is_float(target.dtype) else y
                for y, target in zip(as_results(case.op(*values)), wanted, strict=True)
            ]
            graph = Graph(numbered(x for x in values if x.data is None), numbered(outputs))
            for node in graph.nodes:
                if isinstance(node.op, Quantized) and node.op.op == case.op:
                    with originating(*node.origins):
                        plain = [reinterpreted(x, None) for x in node.inputs]
                        self.reached.update(f for f in _own_forms(case) if f(case.op, node.op, *plain) is not None)
            reason = next(filter(None, map(self.backend.refusal, graph.nodes)), None) if self.backend else None
        for backend in [catalogue.named("ref"), *([self.backend] if self.backend and not reason else [])]:
            with calling(culprit):
                results = Model(graph, [backend], 1).run(dict(zip(graph.inputs, integers, strict=True)))
            for number, (y, result) in enumerate(zip(outputs, results.values(), strict=True)):
                if shown := _differences(case, reals, number, y.type.quantization, result, wanted[number], reach):
                    subject = f"{label(backend)}, in {self.scheme.name},"
                    raise Fault(f"{subject} is more than a step from the reference's real values", culprit, shown)
        if reason:
            raise Declined(reason)

    def _inputs(self, case: Case, shared: Quantization | None) -> tuple[list[Value], list[Array], list[Array]]:
        """The graph's values, the arrays for those that are not constant, and the real values of all."""
        values, fed, reals, positions = [], [], [], _real_inputs(case)
        for position, array in enumerate(case.arrays):
            quantization, is_constant = None, isinstance(case.template.inputs[position], np.ndarray)
            reals.append(array)
            if position in positions:
                per_axis = self.scheme.per_axis and position == positions[:2][-1]
                quantization = shared or self.scheme.covering(array, per_axis=per_axis)
                is_constant = per_axis and position > 0
                array = np.asarray(Quantize(dtype=self.scheme.dtype, quantization=quantization).reference(array))
                reals[-1] = np.asarray(Dequantize(quantization=quantization).reference(array))
            fed += [] if is_constant else [array]
            free = Value(TensorType(array.dtype, array.shape, quantization))
            values.append(reinterpreted(constant(array), quantization) if is_constant else free)
        return values, fed, reals


def _differences(
    case: Case, inputs: Sequence[Array], number: int, q: Quantization | None, result: Array, target: Array, reach: float
) -> tuple[str, ...]:
    """An integer form may be further off where the reference moves as far for one 8-bit step of its inputs."""
    q, dtype = q if is_float(target.dtype) else None, result.dtype
    target, allowed = target.astype(np.float64), np.zeros(target.shape)
    with np.errstate(all="ignore"):
        if q:
            result = (result.astype(np.float64) - q.zero_point) * q.scale
            ends = (np.array([np.iinfo(dtype).min, np.iinfo(dtype).max]) - q.zero_point) * q.scale
            target = np.where(np.isfinite(target), target.clip(*ends), target)
            allowed = allowed + _STEPS * q.scale + _SHARE * abs(target[np.isfinite(target)]).max(initial=0)
        error = np.where(np.isfinite(target), abs(result - target), 0)
        if (error > allowed).any() and forms_of(case.op):
            moved = [np.nan_to_num(abs(y[number] - target), nan=np.inf) for y in _nudged(case, inputs, reach)]
            allowed = allowed + np.max([np.zeros(target.shape), *moved], 0)
    places = map(tuple, np.argwhere(error > allowed)[:_MOST_SHOWN].tolist())
    return tuple(f"at {list(place)}: got {result[place]:.6g}, expected {target[place]:.6g}" for place in places)


def _nudged(case: Case, inputs: Sequence[Array], reach: float) -> Iterator[list[Array]]:
    """`reach` is half of the range of a quantization that they share."""
    for signs in itertools.product((1, -1), repeat=2):
        arrays = list(inputs)
        for position in _real_inputs(case):
            arrays[position] = inputs[position] + signs[position % 2] * abs(inputs[position]).max(initial=reach) / 128
        with suppress(Exception):  # a reference need not take other inputs than these
            yield case.op.evaluate(arrays, output_types(case))
