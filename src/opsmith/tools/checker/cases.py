"""From an example to cases: element types, sizes and values."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import ml_dtypes  # noqa: F401 (so that NumPy knows "bfloat16")
import numpy as np

from opsmith.ir import dims
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Node, Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType, is_float

# Positive values reach past a logarithm, ties tell < from <=, tiny ones show an epsilon, and large ones overflow.
VALUES = ("normal", "positive", "ties", "tiny", "large")

_SMALL = (2, 3, 5)
_ODD = (3, 5, 7, 11, 13, 19, 21, 37, 67)
_ROUND = (16, 32, 64)
_LONG = 1061  # more than one task of the widest vectors, with a remainder
_ANY = (*range(2, 13), 16, 18, 20, 24, 30, 32, 36, 48, 64, 96, 128)
_MOST_ELEMENTS = 40_000
_DRAWS = 30


@dataclass(frozen=True, eq=False)
class Template:
    """An example in one element type. Its sizes are still names."""

    op: Operator
    inputs: tuple[TensorType | Array, ...]

    @classmethod
    def of(cls, operator: type[Operator], example: Example, dtype: str) -> Self:
        inputs = (TensorType(dtype, x) if isinstance(x, tuple) else x for x in example.inputs)
        return cls(operator(**example.attributes), tuple(inputs))

    @cached_property
    def types(self) -> list[TensorType]:
        return [x if isinstance(x, TensorType) else TensorType.of(x) for x in self.inputs]

    @cached_property
    def names(self) -> list[str]:
        found = [name for type in self.types for size in type.shape for name in sorted(dims.symbols(size))]
        return list(dict.fromkeys(found + _symbols(tuple(attributes(self.op).values()))))

    @property
    def dtype(self) -> str:
        return self.types[0].dtype.name if self.types else ""


@dataclass(frozen=True, eq=False)
class Case:
    template: Template
    sizes: Mapping[str, int]
    values: str = VALUES[0]
    seed: int = 0
    free: bool = False  # compiled before the named sizes are known
    constants: tuple[int, ...] = ()  # the inputs that are known when compiling

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @cached_property
    def op(self) -> Operator:
        return self.template.op.sized(self.sizes)

    @cached_property
    def types(self) -> list[TensorType]:
        return [type.with_shape(type.sized(self.sizes)) for type in self.template.types]

    @cached_property
    def arrays(self) -> list[Array]:
        return [
            given if isinstance(given, np.ndarray) else _random(type, self.values, (self.seed, position))
            for position, (given, type) in enumerate(zip(self.template.inputs, self.types, strict=True))
        ]

    @property
    def elements(self) -> int:
        return max((dims.evaluate(type.size, {}) for type in self.types), default=0)

    @property
    def fixed_sizes(self) -> dict[str, int]:
        """The sizes that are known when compiling: a free one is a whole axis of an input, and of no constant."""
        shapes = [type.shape for type in self.template.types]
        free = {size.name for shape in shapes for size in shape if isinstance(size, Expr) and self.free}
        held = {name for position in self.constants for size in shapes[position] for name in dims.symbols(size)}
        return {name: size for name, size in self.sizes.items() if name not in free or name in held}

    def node(self) -> Node:
        """The case as a backend sees it."""
        known: dict[str, Any] = {name: dims.symbol(name) for name in self.sizes} | self.fixed_sizes
        inputs = [
            constant(self.arrays[position])
            if position in self.constants
            else Value(type.with_shape(type.sized(known)), f"x{position}")
            for position, type in enumerate(self.template.types)
        ]
        return Node(self.template.op.sized(known), inputs)

    def __str__(self) -> str:
        defaults = {field.name: field.default for field in dataclasses.fields(self.op)}
        changed = (f"{name}={value!r}" for name, value in attributes(self.op).items() if value != defaults[name])
        inputs = (f"constant {type}" if n in self.constants else str(type) for n, type in enumerate(self.types))
        free = [f"{name} = {size}" for name, size in self.sizes.items() if name not in self.fixed_sizes]
        text = f"{self.op.kind}({', '.join(changed)}) on {', '.join(inputs) or 'no inputs'}"
        return f"{text}, compiled for free sizes and run with {', '.join(free)}" if free else text


def attributes(op: Operator) -> dict[str, Any]:
    return {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}


def is_refusal(error: BaseException) -> bool:
    """Whether an operator raised `Error` on purpose. `blamed` also makes one out of any other exception."""
    return isinstance(error, Error) and (error.__cause__ is None or "\n  at " not in str(error))


def is_refused(case: Case) -> bool:
    try:
        case.op.output_types(case.types)
    except Exception as error:
        return is_refusal(error)
    return False


def is_likely(template: Template) -> bool:
    """Whether `infer` accepts it at a first guess of the sizes."""
    return not is_refused(Case(template, dict.fromkeys(template.names, 8)))


def sized(template: Template, seed: int) -> Iterator[Case]:
    """Cases that `infer` accepts, an odd one first: then whole vectors, ones, and each size empty and long in turn."""
    rng, names = np.random.default_rng(seed), template.names

    def drawn(pool: tuple[int, ...], chosen: Mapping[str, int]) -> Iterator[Case]:
        # An operator may want even sizes, say, so later draws come from a wider pool.
        for attempt in range(_DRAWS * (1 if chosen else 10) if len(chosen) < len(names) else 1):
            options = pool if attempt < _DRAWS // 2 else _ANY
            sizes = rng.choice(options, len(names), replace=len(names) > len(options)).tolist()
            yield Case(template, dict(zip(names, sizes, strict=True)) | dict(chosen), seed=seed)

    def first(cases: Iterator[Case]) -> Case | None:
        accepted = (case for case in cases if not is_refused(case))
        found = None
        for case in itertools.islice(accepted, _DRAWS):
            if case.elements <= _MOST_ELEMENTS:
                return case
            found = min(found or case, case, key=lambda case: case.elements)
        return found

    plans = [drawn(_ODD, {}), drawn(_ROUND, {}), drawn(_SMALL, dict.fromkeys(names, 1))]
    plans += [drawn(_SMALL, {name: size}) for size in (0, _LONG) for name in names]
    seen = []
    for case in map(first, plans):
        is_too_long = case and _LONG in case.sizes.values() and case.elements > 3 * _MOST_ELEMENTS
        if case and case.sizes not in seen and not is_too_long:
            seen.append(case.sizes)
            yield case


def smaller(case: Case) -> Iterator[Case]:
    """Simpler cases than this one, for shrinking a failure."""
    for plain in {"free": False}, {"constants": ()}, {"values": VALUES[0]}:
        if any(getattr(case, name) != value for name, value in plain.items()):
            yield case.but(**plain)
    for size in (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 256, 257, 1025):
        yield from (case.but(sizes={**case.sizes, name: size}) for name in case.sizes if size < case.sizes[name])


def _random(type: TensorType, values: str, seed: tuple[int, int]) -> Array:
    numbers = np.random.default_rng(seed).standard_normal(type.sized({}))
    if type.dtype.kind == "b":
        return np.asarray(numbers > {"positive": -2, "tiny": 2}.get(values, 0))
    if values == "positive" or type.dtype.name.startswith("uint") or type.dtype.name.endswith("fnu"):  # no sign
        numbers = abs(numbers) + 0.2
    if not is_float(type.dtype):
        numbers = np.clip(np.rint(numbers * {"ties": 1, "tiny": 0.5, "large": 60}.get(values, 4)), -127, 127)
    elif values == "ties":
        numbers = np.rint(numbers * 2) / 2 + 0.0  # the sum has no negative zeros
        if type.dtype.name == "float8_e8m0fnu":  # It has no zero, which would become NaN.
            numbers = np.maximum(numbers, 0.5)
    else:
        numbers = numbers * {"tiny": 1e-3, "large": 60}.get(values, 1.5)
    return np.asarray(numbers).astype(type.dtype)


def _symbols(value: object) -> list[str]:
    if isinstance(value, tuple):
        return [name for item in value for name in _symbols(item)]
    return sorted(dims.symbols(value)) if isinstance(value, Expr) else []
