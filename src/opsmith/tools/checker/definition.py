"""Checks of `infer` and `reference`, and of the claims that NumPy alone can test."""

import itertools
from collections.abc import Iterator

import numpy as np

from opsmith.ir import dims
from opsmith.ir.layout import inverse
from opsmith.ir.types import DType, TensorType, is_float
from opsmith.tools.checker.cases import VALUES, Case
from opsmith.tools.checker.comparing import compare, expected, output_types
from opsmith.tools.checker.subject import Subject
from opsmith.tools.checker.trials import Declined, Fault, Trial, calling

_MOST_ORDERS = 24


def shape_rule(subject: Subject) -> Iterator[Trial]:
    for family in subject.families:
        for case in [*family, *(family[0].but(values=values) for values in VALUES[1:])]:
            yield Trial("shape rule", case, reference_fits)
        if family[0].template.names:
            yield from (Trial("free sizes", case.but(free=True), _free_sizes_fit) for case in family)


def reference_fits(case: Case) -> None:
    op, types, arrays = case.op, output_types(case), [array.copy() for array in case.arrays]
    with calling(op.reference, may_refuse=True), np.errstate(all="ignore"):
        returned = op.reference(*arrays)
        results = [np.asarray(y) for y in (returned if isinstance(returned, tuple | list) else [returned])]
    if returned is None:
        raise Fault("`reference` returns nothing", op.reference)
    for position, (array, original) in enumerate(zip(arrays, case.arrays, strict=True)):
        if array.tobytes() != original.tobytes():
            raise Fault(f"`reference` modifies input {position}, which other nodes may still read", op.reference)
    made = [TensorType.of(result) for result in results]
    complaint = f"`infer` says {', '.join(map(str, types))}, but `reference` gives {', '.join(map(str, made))}"
    if [type.shape for type in made] != [type.shape for type in types]:
        raise Fault(complaint, op.infer)
    if [_kind(type.dtype) for type in made] != [_kind(type.dtype) for type in types]:
        hint = f"If it is not meant for {case.template.dtype}, list the element types that it takes in `dtypes`."
        raise Fault(f"{complaint}\n{hint}", op.infer)


def _kind(dtype: DType) -> str:
    """A reference may compute in a wider type, and is then rounded."""
    return "f" if is_float(dtype) else dtype.kind.replace("u", "i")


def _free_sizes_fit(case: Case) -> None:
    types = output_types(case)
    try:
        with calling(case.op.infer, may_refuse=True):
            node = case.node()
    except Declined as declined:
        raise Declined(f"`infer` refuses them: {declined.__cause__}") from None
    with calling(case.op.infer):
        if any(condition.failure(case.sizes) for condition in node.conditions):
            raise Declined
        free = [(value.dtype, value.type.sized(case.sizes)) for value in node.outputs]
    if free != [(type.dtype, type.shape) for type in types]:
        said = ", ".join(f"{y.type}, which is {dims.show(y.type.sized(case.sizes))}" for y in node.outputs)
        raise Fault(f"`infer` says {said}; but for fixed sizes it says {', '.join(map(str, types))}", case.op.infer)


def claims(subject: Subject) -> Iterator[Trial]:
    for case in (family[0] for family in subject.main):
        if subject.operator.in_place:
            yield Trial("in_place", case, _is_local)
        yield Trial("permuted", case, _permutes)
    if subject.operator.prepare:
        for case in itertools.chain(*subject.families):
            count = len(case.types)
            for constants in dict.fromkeys([(), tuple(range(1, count)), *((n,) for n in range(count))]):
                yield Trial("prepare", case.but(constants=constants), _prepares)


def _is_local(case: Case) -> None:
    """Running in place can hide a false claim, when tasks happen to go in a harmless order."""
    target, *others = expected(case)
    for position, array in enumerate(case.arrays):
        if others or array.shape != target.shape or not isinstance(case.template.inputs[position], TensorType):
            continue
        for share in 0.1, 0.5:
            changed = np.random.default_rng(position).random(array.shape) < share
            arrays = [x.copy() for x in case.arrays]
            arrays[position] = np.where(changed, case.but(seed=case.seed + 1).arrays[position], array)
            with calling(case.op.reference, may_refuse=True):
                (result,) = case.op.evaluate(arrays, output_types(case))
            try:
                compare(case, [np.where(changed, target, result)], [target], "", None)
            except Fault:
                message = f"`in_place` is claimed, but an output element depends on other elements of input {position}"
                raise Fault(message, type(case.op)) from None


def _permutes(case: Case) -> None:
    op, wanted = case.op, expected(case)
    rank, count = wanted[0].ndim, len(case.arrays) if op.aligned_inputs else 1
    if len(wanted) > 1 or not any(array.ndim == rank for array in case.arrays[:count]):
        raise Declined
    with calling(op.permuted):
        orders = itertools.islice(itertools.permutations(range(rank)), _MOST_ORDERS)
        claimed = [(order, other) for order in orders if (other := op.permuted(order)) is not None]
        if not claimed:
            raise Declined
        for order, other in claimed:
            moved = [x[(None,) * (rank - x.ndim) + (...,)].transpose(inverse(order)) for x in case.arrays[:count]]
            arrays = [array.copy() for array in moved + case.arrays[count:]]
            (result,) = other.evaluate(arrays, other.output_types([TensorType.of(array) for array in arrays]))
            compare(case, [result.transpose(order)], wanted, f"`permuted({order})`", op.permuted)


def _prepares(case: Case) -> None:
    op, wanted = case.op, expected(case)
    assert op.prepare
    with calling(op.prepare):
        life = op.prepare(*(x.copy() if n in case.constants else None for n, x in enumerate(case.arrays)))
        if not isinstance(life, Iterator) or not callable(function := next(life, None)):
            raise Fault("`prepare` must yield a function to use instead of `reference`", op.prepare)
        for _ in range(2):  # what it keeps must outlast a run
            results = op.evaluate([array.copy() for array in case.arrays], output_types(case), function)
            compare(case, results, wanted, "the function from `prepare`", op.prepare)
        if list(itertools.islice(life, 1)):
            raise Fault("`prepare` must yield only once", op.prepare)
