"""Checks of every backend, and of each native form of an operator, against its reference."""

import itertools
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from opsmith.backends import catalogue, tuned
from opsmith.backends.generating import GeneratingBackend
from opsmith.backends.interface import Backend
from opsmith.backends.opencl import OpenCLBackend
from opsmith.ir.graph import Graph
from opsmith.tools.checker import wiring
from opsmith.tools.checker.agreement import Agreement, authors_part, compilation, label
from opsmith.tools.checker.cases import VALUES, Case
from opsmith.tools.checker.machines import imitations, widths
from opsmith.tools.checker.subject import Family, Subject
from opsmith.tools.checker.trials import Declined, Fault, Trial

_CASES_PER_TUNED_KERNEL = 4  # on each vector width


def every_backend(subject: Subject) -> Iterator[Trial]:
    """But for `opencl`, whose compiler may take minutes."""
    for name in catalogue.names():
        if name == "cpu":
            for number, backend in enumerate(widths()):
                yield from _sweep(subject, label(backend), Agreement(backend), number)
        elif name not in ("ref", "opencl"):
            yield from on_backend(subject, catalogue.named(name))


def on_backend(subject: Subject, backend: Backend) -> Iterator[Trial]:
    if not isinstance(backend, OpenCLBackend):
        yield from _sweep(subject, backend.name, Agreement(backend))
        return
    # Each build has a high fixed cost, so a device gets the shorter sweep, and all its kernels in one program.
    backend.checked, backend.cache.folder = True, None
    test, surrounded = Agreement(backend), list(_surroundings_on(subject, backend))
    if subject.quick:
        surrounded = random.Random(subject.operator.__name__).sample(surrounded, min(len(surrounded), 1))
    trials = [
        *_sweep(subject, backend.name, test, width=1),
        *_tuned_on(subject, backend),
        *(replace(it, check=f"{backend.name} {it.check}") for it in surrounded),
    ]
    backend.preload(_graphs(trials))
    yield from trials


def _graphs(trials: list[Trial]) -> Iterator[Graph]:
    for _, (trial, *_) in itertools.groupby(trials, lambda it: (it.test, compilation(it.case))):
        if isinstance(trial.test, Agreement):
            with suppress(Declined, Fault):  # Its trial will say so.
                yield trial.test.graph(trial.case)[0]


def _sweep(subject: Subject, check: str, test: Agreement, width: int = 0) -> Iterator[Trial]:
    """Compiling is what costs. So the first width gets every fixed size, and the others take turns at them."""
    count, turn = len(widths()), subject.seed + width
    for number, (odd, *others) in enumerate(subject.main):
        weights = _constants(odd)
        if width == 0:
            cases = [*_varied(odd), *others, *_freed([odd, *others]), *(odd.but(constants=c) for c in weights)]
        elif subject.quick:
            cases = [*_varied(odd)] if (turn + number) % 2 else _freed([odd, *others]) or [odd]
        else:
            cases = [*_varied(odd), *others[width - 1 :: count - 1][:1], *_freed([odd, *others])]
            cases += [odd.but(constants=constants, free=True) for constants in weights[:1]]
        yield from (Trial(check, case, test) for case in cases)
    for number, families in enumerate(subject.others.values()):
        if not subject.quick or (subject.seed + number) % count == width:
            odd, *others = families[(turn + number) % len(families)]
            free = _freed([*_varied(odd), *others]) if (turn + number // count) % 2 else []
            yield from (Trial(check, case, test) for case in free or _varied(odd))


def _varied(case: Case) -> list[Case]:
    return [case.but(values=values) for values in VALUES]


def _freed(cases: Family) -> list[Case]:
    return [case.but(free=True) for case in cases if case.sizes]


def _constants(case: Case) -> list[tuple[int, ...]]:
    """Never all of them, which would be folded by the reference."""
    count = len(case.types)
    return [tuple(range(1, count)), (0,)] if count > 1 else []


def hidden_forms(subject: Subject) -> Iterator[Trial]:
    """A backend runs only the best form that it has, but another backend may depend on the next."""
    operator, best = subject.operator, widths()[0]
    has_tuned = bool(tuned.registered.get(("cpu", operator)))
    if operator.kernel and has_tuned:
        test = Agreement(best, wiring.untuned, ", without tuned kernels,", authors_part(operator, operator.kernel))
        yield from _sweep(subject, "portable kernel", test)
    if operator.compose:
        test = Agreement(catalogue.named("ref"), wiring.composed, ", running what `compose` gives,", operator.compose)
        for family in subject.families:
            # Composed in half precision, every step rounds; only a backend that runs it so is held to that.
            if all(type.dtype.itemsize >= 4 or type.dtype.kind in "biu" for type in family[0].types):
                yield from (Trial("compose", case.but(free=free), test) for free in (False, True) for case in family)
        if has_tuned or operator.kernel or operator.view or operator.parts:
            test = Agreement(best, wiring.composed, ", running what `compose` gives,", operator.compose)
            yield from _sweep(subject, "compose", test)


def tuned_check(found: tuned.Implementation) -> str:
    return f"tuned kernel {getattr(found.kernel, '__name__', '')}"


def tuned_kernels(subject: Subject) -> Iterator[Trial]:
    return _tuned_on(subject, *widths(), *imitations())


def _tuned_on(subject: Subject, *machines: GeneratingBackend) -> Iterator[Trial]:
    """A tuned kernel's conditions may be narrow, so cases that meet them are sought out."""
    rng = random.Random(subject.seed)
    cases = [*itertools.chain(*subject.main), *(family[0] for family in subject.families[len(subject.main) :])]
    for found, backend in itertools.product(tuned.registered.get((machines[0].name, subject.operator), ()), machines):
        variants = [
            case.but(constants=constants, free=free)
            for case in cases
            for constants, free in itertools.product([*_constants(case)[:1], ()], (False, True))
            if case.elements
        ]
        rng.shuffle(variants)
        reaching = (case for case in variants if _reaches(case, backend, found))
        reached = list(itertools.islice(reaching, 1 if subject.quick else _CASES_PER_TUNED_KERNEL))
        yield from (Trial(tuned_check(found), case, Agreement(backend)) for case in reached)
        if not reached:
            yield Trial(tuned_check(found), cases[0], _unreached)


def _unreached(case: Case) -> None:
    raise Declined("no case meets its conditions")


def _reaches(case: Case, backend: GeneratingBackend, found: tuned.Implementation) -> bool:
    try:
        node = case.node()
        return tuned.implementation(backend.name, backend.target, node.op, node.inputs) is found
    except Exception:  # other checks report it
        return False


def surroundings(subject: Subject) -> Iterator[Trial]:
    return _surroundings_on(subject, widths()[0])


def _surroundings_on(subject: Subject, best: Backend) -> Iterator[Trial]:
    """What only shows inside a larger graph: strides, shared memory and fusion."""
    operator = subject.operator
    tests = [
        ("strides", Agreement(best, wiring.transposed, ", with transposed inputs,")),
        ("strides", Agreement(best, wiring.backwards, ", with inputs that lie backwards in memory,")),
        ("strides", Agreement(best, wiring.joined, ", writing into a concatenation,", operator.inverse_view)),
    ]
    if operator.in_place:
        tests.append(("in_place", Agreement(best, wiring.overwriting, ", working in place,")))
    if operator.takes_epilogue:
        tests.append(("takes_epilogue", Agreement(best, wiring.with_epilogue, ", with an epilogue,")))
    for (turn, (check, test)), (number, family) in itertools.product(enumerate(tests), enumerate(subject.main)):
        if not subject.quick or (subject.seed + turn) % len(subject.main) == number:
            yield Trial(check, family[0], test)
