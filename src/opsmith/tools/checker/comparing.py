"""Whether results agree with the reference, within what rounding explains.

An element may be off by a share of its own size and of the output's usual size. It may be off by more only where the
reference itself moves that far when its inputs move by a rounding error: near a pole, a step or a cancellation.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from opsmith.ir.types import Array, TensorType, is_float
from opsmith.tools.checker.cases import VALUES, Case
from opsmith.tools.checker.trials import Fault, calling

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}

_limits: Any = ml_dtypes.finfo  # NumPy's does not know bfloat16

_NUDGES = 4
_NUDGE_IN_LAST_PLACES = 4
_ENOUGH_SAMPLES = 64
_MOST_SHOWN = 5
_MOST_PRINTED_ELEMENTS = 40


def output_types(case: Case) -> tuple[TensorType, ...]:
    with calling(case.op.infer, may_refuse=True):
        return case.op.output_types(case.types)


def expected(case: Case) -> list[Array]:
    types = output_types(case)
    with calling(case.op.reference, may_refuse=True):
        return case.op.evaluate([array.copy() for array in case.arrays], types)


def compare(case: Case, results: Sequence[Array], wanted: Sequence[Array], subject: str, culprit: Any) -> None:
    """`wanted` is `expected(case)`."""
    got, stated = ([str(TensorType.of(array)) for array in arrays] for arrays in (results, wanted))
    if got != stated:
        raise Fault(f"{subject} gives {', '.join(got)}, but the reference gives {', '.join(stated)}", culprit)
    for number, (result, target) in enumerate(zip(results, wanted, strict=True)):
        with np.errstate(all="ignore"):
            wrong = _wrong(case, number, result, target)
        if wrong.any():
            output = f"output {number}" if len(wanted) > 1 else "the output"
            message = f"{subject} differs from the reference in {wrong.sum()} of {wrong.size} elements of {output}"
            raise Fault(message, culprit, (*_inputs(case), *_differences(wrong, result, target)))


def _wrong(case: Case, number: int, result: Array, target: Array) -> Array:
    wrong = np.asarray((result != target) & ((result == result) | (target == target)))
    if not wrong.any():
        return wrong
    error, allowed = _distance(result, target), np.zeros(target.shape)
    if is_float(target.dtype):
        tolerance = max(TOLERANCES.get(array.dtype.name, 0) for array in (target, *case.arrays))
        size = np.where(np.isfinite(target), abs(target.astype(np.float64)), 0)
        allowed = tolerance * size + float(_limits(target.dtype).tiny)  # kernels flush denormals
        if (error <= allowed).all():
            return np.zeros_like(wrong)
        allowed = allowed + tolerance * max(_usual_size(case.but(values=v), number) for v in {case.values, VALUES[0]})
    if (wrong & (error > allowed)).any():
        spread = np.zeros(target.shape)
        for arrays in _nudged(case):
            with suppress(Exception):  # a reference need not take other inputs than these
                moved = case.op.evaluate(arrays, output_types(case))[number]
                spread = np.maximum(spread, _distance(moved, target))
        allowed = allowed + 2 * spread
    return wrong & (error > allowed)


def _distance(a: Array, b: Array) -> Array:
    """Infinite between a number and NaN. At least 1 between unequal integers, however large."""
    gap = abs(a.astype(np.float64) - b.astype(np.float64))
    gap = np.where(np.isnan(gap), np.inf, gap if is_float(a.dtype) else np.maximum(gap, 1))
    return np.where((a == b) | ((a != a) & (b != b)), 0, gap)


def _usual_size(case: Case, number: int) -> float:
    """Not the largest, which next to a pole would excuse anything. A small output is sampled many times."""
    samples: list[Array] = []
    for seed in range(_ENOUGH_SAMPLES):
        with suppress(Exception):
            samples.append(abs(expected(case.but(seed=case.seed + seed))[number].astype(np.float64)).ravel())
        if sum(map(len, samples)) >= _ENOUGH_SAMPLES:
            break
    sizes = np.concatenate([np.zeros(0), *samples])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.75)) if sizes.size else 0.0


def _nudged(case: Case) -> Iterator[list[Array]]:
    """The inputs in double precision, and moved by rounding errors. Ties are exact, and there to stay ties."""
    yield [x.astype(np.float64) if is_float(x.dtype) else x.copy() for x in case.arrays]
    rng = np.random.default_rng(0)
    for _ in range(0 if case.values == "ties" else _NUDGES):
        steps = [
            rng.choice([-1, 1], x.shape) * _NUDGE_IN_LAST_PLACES * float(_limits(x.dtype).eps)
            if is_float(x.dtype)
            else None
            for x in case.arrays
        ]
        for sign in 1, -1:
            yield [
                x.copy() if step is None else np.asarray(x * (1 + sign * step)).astype(x.dtype)
                for x, step in zip(case.arrays, steps, strict=True)
            ]


def _inputs(case: Case) -> Iterator[str]:
    for position, array in enumerate(case.arrays):
        if 0 < array.size <= _MOST_PRINTED_ELEMENTS:
            yield f"input {position}: {' '.join(np.array2string(array, precision=4, separator=', ').split())}"


def _differences(wrong: Array, result: Array, target: Array) -> Iterator[str]:
    for place in map(tuple, np.argwhere(wrong)[:_MOST_SHOWN].tolist()):
        unwritten = set(np.asarray(result)[(*place, None)].tobytes()) == {0xFF} and is_float(result.dtype)
        hint = " (it was never written, or comes from memory that was not)" if unwritten else ""
        yield f"at {list(place)}: got {result[place]!s}, expected {target[place]!s}{hint}"
