"""Wrong inputs: each is refused with an `opsmith.Error`, or else it works."""

import functools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from opsmith.ir.layout import replaced
from opsmith.ir.types import ALL_DTYPES, Array, TensorType
from opsmith.tools.checker.agreement import Agreement
from opsmith.tools.checker.cases import Case, Template
from opsmith.tools.checker.definition import reference_fits
from opsmith.tools.checker.machines import widths
from opsmith.tools.checker.subject import Subject
from opsmith.tools.checker.trials import Declined, Fault, Trial

_ODD_DTYPES = ("float32", "float64", "int32", "bool")


def wrong_inputs(subject: Subject) -> Iterator[Trial]:
    for number, family in enumerate(subject.main):
        test = functools.partial(_refused_or_works, None if subject.quick and number else Agreement(widths()[0]))
        # Small, since a case without names cannot be shrunk; but with no sizes of 1, which fit anything.
        case = min(family, key=lambda case: (min(case.sizes.values(), default=2) < 2, case.elements))
        given = [x if isinstance(x, np.ndarray) else t for x, t in zip(case.template.inputs, case.types, strict=True)]
        changes = [given[:-1], [*given, *(given[-1:] or [TensorType("float32", (2,))])]]
        changes += [[*given[:n], wrong, *given[n + 1 :]] for n, x in enumerate(given) for wrong in _spoiled(x)]
        if undeclared := [dtype for dtype in ALL_DTYPES if dtype not in subject.operator.dtypes]:
            changes.append([TensorType(undeclared[0], type.shape) for type in case.types])
        for inputs in changes:
            yield Trial("wrong inputs", Case(Template(case.op, tuple(inputs)), {}, seed=subject.seed), test)


def _spoiled(given: TensorType | Array) -> Iterator[TensorType | Array]:
    shape = tuple(given.shape)
    shapes = [(), shape[1:], (2, *shape), *(replaced(shape, axis, size + 1) for axis, size in enumerate(shape))]
    types = [TensorType(given.dtype, other) for other in dict.fromkeys(shapes) if other != shape]
    for type in types + [TensorType(dtype, shape) for dtype in _ODD_DTYPES if dtype != given.dtype.name]:
        yield type if isinstance(given, TensorType) else np.resize(given, type.sized({})).astype(type.dtype)


def _refused_or_works(agreement: Agreement | None, case: Case) -> None:
    try:
        with suppress(Declined):
            reference_fits(case)
            if agreement:
                agreement(case)
    except Fault as fault:
        if "must either work" not in str(fault):
            fault.args = (f"{fault}\nIf these inputs are wrong, refuse them in `infer` with an opsmith.Error.",)
        raise
