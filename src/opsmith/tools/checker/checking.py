"""Runs every check on an operator, and shrinks the first failure."""

import functools
import warnings
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from opsmith.backends import catalogue
from opsmith.backends.interface import Backend
from opsmith.backends.tuned import Implementation, registered
from opsmith.ir.operator import Operator
from opsmith.tools.checker import definition, native, quantized, refusals, saving
from opsmith.tools.checker.cases import Case, smaller
from opsmith.tools.checker.speed import Speed, speed
from opsmith.tools.checker.subject import Subject, subject_of
from opsmith.tools.checker.trials import Declined, Fault, Trial

Check = Callable[[Subject], Iterable[Trial]]

# In order: a later check relies on what the earlier ones have shown.
CHECKS: list[Check] = [
    definition.shape_rule,
    native.every_backend,
    native.hidden_forms,
    native.tuned_kernels,
    definition.claims,
    native.surroundings,
    refusals.wrong_inputs,
    quantized.quantized_types,
    saving.saved,
]

_MOST_SHRINKING_STEPS = 80


@dataclass
class Tally:
    """How one check went: the cases and element types that passed, and why others were not run."""

    cases: int = 0
    dtypes: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # the first reason, by element type


@dataclass(frozen=True)
class Failure:
    check: str
    message: str
    case: str | None
    values: tuple[str, ...]
    file: str | None
    line: int | None


@dataclass
class Report:
    operator: str
    checks: dict[str, Tally] = field(default_factory=dict)
    untried_dtypes: list[str] = field(default_factory=list)  # declared, but accepted in no example
    failure: Failure | None = None
    speed: Speed | None = None


def check(
    operator: type[Operator],
    *,
    kernels: Collection[Implementation] = (),
    seeds: Iterable[int] = (0,),
    quick: bool = False,
    timed: bool = True,
    backend: Backend | None = None,
    with_opencl: bool = False,
) -> Report:
    """Each seed gives other sizes and values. It is a failure if no case reaches one of the `kernels` for `cpu`.

    With a `backend`, the only check is that it agrees with the reference. Without, `opencl` is checked only
    `with_opencl`, or if one of the `kernels` is for it.
    """
    checks: list[Check] = [functools.partial(native.on_backend, backend=backend)] if backend else CHECKS
    on_device = [found for found in kernels if found in registered.get(("opencl", operator), ())]
    if (with_opencl or on_device) and not backend:
        checks = [*checks, functools.partial(native.on_backend, backend=catalogue.named("opencl"))]
    report, stage = Report(operator.__name__), "examples"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about the mean of nothing and the like
        try:
            for seed in seeds:
                subject = subject_of(operator, seed, quick)
                report.untried_dtypes = subject.untried_dtypes
                for trial in (trial for trials in checks for trial in trials(subject)):
                    if fault := _run(trial, report.checks.setdefault(trial.check, Tally())):
                        report.failure = _failure(trial.check, *_shrunk(trial, fault))
                        return report
            if backend:
                return report
            _require_cases(report, operator, [found for found in kernels if found not in on_device])
            stage = "large case"
            with suppress(Declined):
                report.speed = speed(subject) if timed else None
        except Fault as fault:
            report.failure = _failure(stage, fault, None)
    return report


def _run(trial: Trial, tally: Tally) -> Fault | None:
    dtype = trial.dtype or trial.case.template.dtype
    try:
        trial.test(trial.case)
    except Fault as fault:
        return fault
    except Declined as declined:
        if str(declined):
            tally.refused.setdefault(dtype, str(declined))
    else:
        tally.cases += 1
        tally.dtypes += [dtype] if dtype and dtype not in tally.dtypes else []
    return None


def _require_cases(report: Report, operator: type[Operator], kernels: Collection[Implementation]) -> None:
    if not report.checks["shape rule"].cases:
        raise Fault("`reference` refuses the values of every case; give an example arrays that it takes", operator)
    for found in kernels:
        if not report.checks.get(native.tuned_check(found), Tally()).cases:
            addition = f"{operator.__name__}.examples = [*{operator.__name__}.examples, opsmith.Example(...)]"
            raise Fault(f"no case meets this tuned kernel's conditions. Add one that does:\n{addition}", found.kernel)


def _shrunk(trial: Trial, fault: Fault) -> tuple[Fault, Case]:
    case, candidates = trial.case, smaller(trial.case)
    for _ in range(_MOST_SHRINKING_STEPS):
        if (candidate := next(candidates, None)) is None:
            break
        found = _run(Trial(trial.check, candidate, trial.test), Tally())
        if found and found.line == fault.line:
            fault, case, candidates = found, candidate, smaller(candidate)
    return fault, case


def _failure(check: str, fault: Fault, case: Case | None) -> Failure:
    file, line = fault.line or (None, None)
    return Failure(check, str(fault), str(case) if case else None, fault.values, file, line)
