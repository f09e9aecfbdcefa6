"""The examples to check an operator with: its own, or some that a search finds."""

import dataclasses
import itertools
import typing
from collections.abc import Iterator
from typing import Any, Literal

from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType
from opsmith.tools.checker.cases import Case, Template, is_refused

_SHAPES = (("m", "n"), ("b", "m", "n"), ("n",), ("b", "h", "m", "n"), (), ("b", "d", "h", "m", "n"))
# Sizes differ, so that no two axes match by chance. The second set is for operators that split an axis.
_SIZES = ({"b": 2, "d": 3, "h": 5, "m": 7, "n": 11, "k": 13}, {"b": 2, "d": 4, "h": 6, "m": 12, "n": 24, "k": 8})
_GUESSES: dict[Any, tuple[Any, ...]] = {int: (1, 2, 0), float: (0.75,), bool: (False, True)}
_MOST_DERIVED = 3


def preferred_dtypes(operator: type[Operator]) -> list[str]:
    return sorted(operator.dtypes, key=lambda dtype: dtype != "float32")


def loosened(example: Example) -> Example | None:
    """An example that names no size, with a name for each distinct size, so that odd and empty shapes are tried too."""
    shapes = [x if isinstance(x, tuple) else x.shape for x in example.inputs if isinstance(x, tuple | TensorType)]
    sizes = list(dict.fromkeys(size for shape in shapes for size in shape))
    if not sizes or not all(isinstance(size, int) for size in sizes):
        return None

    def named(given: Any) -> Any:
        if isinstance(given, TensorType):
            return TensorType(given.dtype, named(given.shape))
        return tuple(1 if n == 1 else f"n{sizes.index(n)}" for n in given) if isinstance(given, tuple) else given

    return Example(*map(named, example.inputs), **example.attributes)


def derived(operator: type[Operator]) -> list[Example]:
    """Examples of a few ranks that `infer` accepts, and one more for each choice of an attribute."""
    required = [field.name for field in dataclasses.fields(operator) if field.default is dataclasses.MISSING]
    hints = typing.get_type_hints(operator)
    # Where `infer` accepts too much, the reference tells which shapes are meant.
    for must_run in True, False:
        for guess in itertools.islice(itertools.product(*(_choices(hints[name]) for name in required)), 9):
            if found := _search(operator, dict(zip(required, guess, strict=True)), must_run):
                variants = (
                    Example(*found[0].inputs, **{**found[0].attributes, field.name: choice})
                    for field in dataclasses.fields(operator)
                    if hints[field.name] not in (int, float)
                    for choice in _choices(hints[field.name])
                    if choice != found[0].attributes.get(field.name, field.default)
                )
                return found + [example for example in variants if _fits(operator, example, must_run=False)]
    return []


def _choices(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if typing.get_origin(annotation) is Literal else _GUESSES.get(annotation, ())


def _search(operator: type[Operator], attributes: dict[str, Any], must_run: bool) -> list[Example]:
    count = len(operator.input_parameters())
    found: list[Example] = []
    for first in _SHAPES if count else _SHAPES[:1]:
        candidates = (Example(*shapes[:count], **attributes) for shapes in _companions(first, count - 1))
        fitting = list(itertools.islice((e for e in candidates if _fits(operator, e, must_run)), len(found) + 1))
        found += fitting[-1:]  # a later arrangement for each later rank, so that broadcasting is tried
        if len(found) == _MOST_DERIVED:
            break
    return found


def _companions(first: tuple[str, ...], count: int) -> Iterator[tuple[tuple[str, ...], ...]]:
    last = first[-1:]
    options = list(dict.fromkeys([first, last, (), (*last, "k"), ("k", *last), first[:1], first[1:2], ("k",)]))
    alike = [(option,) * count for option in options]
    mixed = itertools.product(options, repeat=count) if 0 < count <= 3 else ()
    return ((first, *others) for others in dict.fromkeys([*alike, *mixed]))


def _fits(operator: type[Operator], example: Example, must_run: bool) -> bool:
    for dtype, sizes in itertools.product(preferred_dtypes(operator)[:1], _SIZES):
        try:
            case = Case(Template.of(operator, example, dtype), sizes)
            if is_refused(case):
                continue
            if not must_run:
                return True
            types = case.op.output_types(case.types)
            if [y.shape for y in case.op.evaluate(case.arrays, types)] == [type.shape for type in types]:
                return True
        except Exception:  # a wrong guess; the checks report whatever is the operator's fault
            continue
    return False
