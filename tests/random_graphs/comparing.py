"""Runs a case on `cpu` and on `ref`, and tells how they differ."""

import traceback
from dataclasses import dataclass
from unittest import mock

import numpy as np

import opsmith
from opsmith.backends.cpu import chaining
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.generating import GeneratingBackend
from opsmith.ir.types import is_float
from tests.random_graphs import rounding
from tests.support import TARGETS


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str


def target_of(case):
    return TARGETS[case.target % len(TARGETS)]


def fault_of(case, notes=None):
    """None if all is well. `notes` gets the kernels that ran, and how each output was judged."""
    stage, notes = "ref", [] if notes is None else notes
    try:
        with opsmith.compile(case.graph, backends=["ref"]) as model:
            expected = [model.run(inputs) for inputs in case.runs]
        stage = "compile"
        with _compiled(case, notes) as model:
            stage, given = "run", [{name: x.copy() for name, x in inputs.items()} for inputs in case.runs]
            actual = [model.run(inputs) for inputs in given]  # all first: a later run must not touch earlier results
    except Exception as error:
        return Fault(f"{type(error).__name__} in {stage}", "".join(traceback.format_exception(error, limit=-4)))
    for inputs, used, results, wanted in zip(case.runs, given, actual, expected, strict=True):
        if changed := [name for name in inputs if inputs[name].tobytes() != used[name].tobytes()]:
            return Fault("input modified", ", ".join(changed))
        if fault := _difference(case.graph, inputs, results, wanted, notes):
            shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in inputs.items())
            return Fault(fault.kind, f"{fault.detail}\nwith {shapes}")
    return None


def _compiled(case, notes):
    def lower(backend, graph):
        lowered = GeneratingBackend.lower(backend, graph)
        notes.extend({("kernels", name.rpartition("_")[0]) for name in lowered.modules})
        return lowered

    # Most of these tensors are too small to be worth a chain, so two cases in three are told otherwise.
    saving = (lambda chain, _: len(chain) ** 2) if case.seed % 3 else chaining._saving
    with mock.patch.object(CpuBackend, "lower", lower), mock.patch.object(chaining, "_saving", saving):
        backend = CpuBackend(target_of(case), checked=case.checked)
        return opsmith.compile(case.graph, backends=[backend], threads=case.threads)


def _difference(graph, inputs, actual, expected, notes):
    errors = {}
    for name, wanted in expected.items():
        y = actual[name]
        if (y.dtype, y.shape) != (wanted.dtype, wanted.shape):
            return Fault("wrong type", f"{name} is {y.dtype}{list(y.shape)}, not {wanted.dtype}{list(wanted.shape)}")
        if not (error := rounding.distance(y, wanted) if is_float(y.dtype) else np.count_nonzero(y != wanted)):
            notes.append(("outputs", "equal" if y.size else "empty"))
        elif rounding.is_exact(graph.outputs[name]):
            return Fault("wrong exact values", _shown(name, y, wanted))
        else:
            errors[name] = error
    for bounds in rounding.bounds(graph, inputs, expected) if errors else ():
        if not (beyond := [name for name, error in errors.items() if error > bounds[name]]):
            notes += [("outputs", "not judged" if np.isnan(bounds[name]) else "within the bound") for name in errors]
            return None
    if not errors:
        return None
    name = beyond[0]
    shown = _shown(name, actual[name], expected[name], bounds[name])
    return Fault("wrong floats", f"{shown}; the error is {errors[name]:.3g}, and the bound {bounds[name]:.3g}")


def _shown(name, actual, expected, bound=0):
    wrong = actual != expected
    if is_float(actual.dtype):
        wrong = ~np.isclose(actual.astype(float), expected.astype(float), rtol=0, atol=bound, equal_nan=True)
    first = tuple(np.argwhere(wrong)[0].tolist())
    return f"{name}{list(first)} is {actual[first]}, not {expected[first]}; {wrong.sum()} of {wrong.size} differ"


def shrunk(case, fault):
    """The case with as few nodes as still show this kind of fault, by dropping outputs and by ending earlier."""
    while True:
        outputs = case.graph.outputs
        fewer = [{name: y for name, y in outputs.items() if name != gone} for gone in outputs if len(outputs) > 1]
        earlier = [outputs | {name: x} for name, y in outputs.items() if y.node for x in y.node.inputs if x.node]
        for smaller in map(case.giving, fewer + earlier):
            if (found := fault_of(smaller)) and found.kind == fault.kind:
                case, fault = smaller, found
                break
        else:
            return case, fault


def report(case, fault):
    settings = f"{target_of(case)}, {case.threads} threads{', checked' * case.checked}"
    return f"seed {case.seed}: {fault.kind} ({settings})\n{fault.detail.rstrip()}\n{case.graph}\n"
