"""Numbers and vectors inside a kernel. A scalar beside a vector is repeated in every lane."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opsmith.ir.errors import KernelError
from opsmith.ir.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    INTEGERS,
    STORABLE,
    DType,
    element_type,
    is_float,
    working_type,
)
from opsmith.lang import encodings
from opsmith.lang.program import Instruction
from opsmith.lang.tracer import current

DTYPES = STORABLE
Number: TypeAlias = "Traced | float"

_MOST_LANES = 1024  # far more than any register file holds; LLVM aborts on huge vectors
_KINDS = {"f": "floats", "iu": "integers", "fiu": "numbers", "iub": "integers and booleans", "fiub": "anything"}


def _binary(op: str, kinds: str, *, swap: bool = False, result: DType | None = None) -> Callable[..., Traced]:
    return lambda a, b: _apply(op, kinds, (b, a) if swap else (a, b), result)


def _refused(complaint: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise KernelError(complaint)

    return refuse


class Traced:
    """A value that will exist when the kernel runs."""

    __slots__ = ("instruction",)
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction

    @property
    def dtype(self) -> DType:
        return self.instruction.dtype

    @property
    def lanes(self) -> int:
        return self.instruction.lanes

    __add__, __radd__ = _binary("add", "fiu"), _binary("add", "fiu", swap=True)
    __sub__, __rsub__ = _binary("sub", "fiu"), _binary("sub", "fiu", swap=True)
    __mul__, __rmul__ = _binary("mul", "fiu"), _binary("mul", "fiu", swap=True)
    __truediv__, __rtruediv__ = _binary("div", "f"), _binary("div", "f", swap=True)
    __and__ = __rand__ = _binary("and", "iub")
    __or__ = __ror__ = _binary("or", "iub")
    __xor__ = __rxor__ = _binary("xor", "iub")
    __lshift__, __rlshift__ = _binary("shl", "iu"), _binary("shl", "iu", swap=True)
    __rshift__, __rrshift__ = _binary("shr", "iu"), _binary("shr", "iu", swap=True)
    __lt__, __gt__ = _binary("lt", "fiu", result=BOOL), _binary("lt", "fiu", swap=True, result=BOOL)
    __le__, __ge__ = _binary("le", "fiu", result=BOOL), _binary("le", "fiu", swap=True, result=BOOL)
    __eq__, __ne__ = _binary("eq", "fiub", result=BOOL), _binary("ne", "fiub", result=BOOL)  # type: ignore[assignment]

    __floordiv__ = __rfloordiv__ = _refused("values have no `//`; `lang.quotient` rounds towards zero")
    __mod__ = __rmod__ = _refused("values have no `%`; `lang.remainder` has the sign of the dividend")
    __pow__ = __rpow__ = _refused("values have no `**`; multiply, or use `lang.power`")
    __index__ = _refused("a traced value is not known to Python's `math`, `float` or `range`; use `lang`")

    def __neg__(self) -> Traced:
        return _apply("neg", "f", (self,)) if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Traced:
        return _apply("abs", "f", (self,)) if is_float(self.dtype) else where(self < 0, -self, self)

    def __invert__(self) -> Traced:
        return self ^ np.array(-1).astype(self.dtype)

    def __bool__(self) -> NoReturn:
        raise KernelError(
            "a traced value is not known to Python's `if`, `and` or `or`; use `lang.where` or `lang.when`"
        )

    def astype(self, dtype: DTypeLike) -> Traced:
        """Convert as NumPy does; floats lose their fraction."""
        dtype = supported(dtype)
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self != 0
        if working_type(self.dtype) != self.dtype:
            return encodings.decoded(self).astype(dtype)
        return converted(self, dtype) if working_type(dtype) == dtype else encodings.encoded(self, dtype)

    def view(self, dtype: DTypeLike) -> Traced:
        """The same bits as another type of the same width."""
        dtype = supported(dtype)
        if dtype.itemsize != self.dtype.itemsize or BOOL in (dtype, self.dtype):
            advice = "; if the kernel is not for doubles, leave them out of `dtypes`" * (self.dtype == FLOAT64)
            raise KernelError(f"{self.dtype} cannot be viewed as {dtype}{advice}")
        return Traced(current().pure("bitcast", dtype, self.lanes, (self.instruction,)))

    def take(self, lanes: Sequence[int], fill: float = 0) -> Traced:
        """The given lanes, in that order. A lane past the last one holds `fill`."""
        if not lanes or not all(isinstance(lane, int) and lane >= 0 for lane in lanes):
            raise KernelError(f"cannot take lanes {list(lanes)}; lanes are numbered by plain integers from 0 up")
        if list(lanes) == list(range(self.lanes)):
            return self
        arguments = (self.instruction, constant(fill, self.dtype, self.lanes).instruction)
        picks = tuple(min(lane, self.lanes) for lane in lanes)
        return Traced(current().pure("shuffle", self.dtype, lane_count(len(picks)), arguments, picks))

    def lane(self, lane: int) -> Traced:
        if isinstance(lane, int) and lane >= self.lanes:
            raise KernelError(f"a vector of {self.lanes} lanes has no lane {lane}")
        return self.take([lane])

    def spread(self, lanes: int) -> Traced:
        """A scalar repeated in every lane."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise KernelError(f"a vector of {self.lanes} lanes is used where {lanes} are needed")
        if self.instruction.op == "constant":
            return constant(self.instruction.detail, self.dtype, lanes)
        return self.take([0] * lane_count(lanes))

    def fold(self, combine: Callable[[Traced, Traced], Traced]) -> Traced:
        """All lanes combined into one, pairwise."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        folded = combine(self.take(range(half)), self.take(range(half, 2 * half))).fold(combine)
        return combine(folded, self.lane(self.lanes - 1)) if self.lanes % 2 else folded


def constant(number: Any, dtype: DTypeLike | None = None, lanes: int = 1) -> Traced:
    """By default float32, or float64 in a kernel that works on it."""
    dtype = supported(dtype)
    if type(number) is int and dtype == INT64 and abs(number) < 2**63:  # nearly all: the terms of addresses
        return Traced(current().pure("constant", dtype, lane_count(lanes), (), number))
    is_numpy_scalar = isinstance(number, np.generic | np.ndarray) and not number.ndim and number.dtype.kind in "fiub"
    if not (isinstance(number, int | float) or is_numpy_scalar):
        raise KernelError(f"{type(number).__name__} is not a number; an index becomes one with `.astype(dtype)`")
    try:
        with np.errstate(all="ignore"):
            exact = np.array(number, dtype).item()
    except (OverflowError, ValueError):
        exact = None
    if exact is None or (not is_float(dtype) and exact != number):
        raise KernelError(f"{number!r} does not fit {dtype}; convert the other operand with `.astype`")
    return Traced(current().pure("constant", dtype, lane_count(lanes), (), exact))


def fitted(value: Number, dtype: DType, lanes: int) -> Instruction:
    """`value` for a place that holds `lanes` of `dtype`."""
    traced = value if isinstance(value, Traced) else constant(value, dtype)
    if traced.dtype != dtype and not (is_float(dtype) and is_float(traced.dtype)):
        raise KernelError(f"{traced.dtype} is used where {dtype} is needed; convert it with `.astype`")
    return traced.astype(dtype).spread(lanes).instruction


def converted(x: Traced, dtype: DType) -> Traced:
    return Traced(current().pure("convert", dtype, x.lanes, (x.instruction,)))


def widened(x: Any) -> Any:
    """A traced value in its working type. Anything else is unchanged."""
    if not isinstance(x, Traced) or working_type(x.dtype) == x.dtype:
        return x
    return encodings.decoded(x)


def unified(*operands: Number) -> list[Traced]:
    """In one working type, and with as many lanes each."""
    return [Traced(it) for it in _unify([widened(operand) for operand in operands])]


def library(name: str, *operands: Number) -> Traced:
    """A function of the C maths library, called for each lane."""
    arguments = [Traced(argument) for argument in _checked(name, "f", operands)]
    calls = (tuple(x.lane(lane).instruction for x in arguments) for lane in range(arguments[0].lanes))
    return pack([Traced(current().pure("call", arguments[0].dtype, 1, scalars, name)) for scalars in calls])


def pack(scalars: Sequence[Number]) -> Traced:
    """A vector with these lanes."""
    lanes, arguments = lane_count(len(scalars)), _unify(scalars)
    if arguments[0].lanes != 1:
        raise KernelError("`pack` takes scalars")
    return Traced(arguments[0] if lanes == 1 else current().pure("pack", arguments[0].dtype, lanes, arguments))


def where(condition: Traced | bool, a: Number, b: Number) -> Traced:
    """`a` in the lanes where `condition` holds, `b` in the others."""
    first, second = _unify((a, b))
    if not isinstance(condition, Traced):
        return Traced(first if condition else second)
    if condition.dtype != BOOL:
        raise KernelError(f"a condition must be bool, not {condition.dtype}")
    lanes = max(condition.lanes, first.lanes)
    arguments = tuple(v.spread(lanes).instruction for v in (condition, Traced(first), Traced(second)))
    return Traced(current().pure("select", first.dtype, lanes, arguments))


def maximum(a: Traced, b: Number) -> Traced:
    """The larger; NaN if either is."""
    return where((a < b) | (b != b) if _may_be_nan(b) else a < b, b, a)


def minimum(a: Traced, b: Number) -> Traced:
    """The smaller; NaN if either is."""
    return where((a > b) | (b != b) if _may_be_nan(b) else a > b, b, a)


def fma(a: Number, b: Number, c: Number) -> Traced:
    """a * b + c, rounded once where the processor can."""
    return _apply("fma", "f", (a, b, c))


def half_fma(a: Traced, b: Traced, c: Traced) -> Traced:
    """`fma` in float16 itself, for a target that has such arithmetic."""
    arguments = _unify((a, b, c))
    if arguments[0].dtype != np.float16:
        raise KernelError(f"`half_fma` works on float16, not on {arguments[0].dtype}")
    return Traced(current().pure("fma", arguments[0].dtype, arguments[0].lanes, arguments))


def quotient(a: Number, b: Number) -> Traced:
    """Division; integers round towards zero, and give 0 for a zero divisor."""
    return _apply("div", "fiu", (a, b))


def integer_remainder(a: Number, b: Number) -> Traced:
    return _apply("rem", "iu", (a, b))


def sqrt(x: Traced) -> Traced:
    return _apply("sqrt", "f", (x,))


def floor(x: Traced) -> Traced:
    if _has_rounding(x):
        return _apply("floor", "f", (x,))
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(x: Traced) -> Traced:
    return _apply("ceil", "f", (x,)) if _has_rounding(x) else -floor(-x)


def rint(x: Traced) -> Traced:
    """The nearest whole number, ties to even."""
    if _has_rounding(x):
        return _apply("round", "f", (x,))
    x = widened(x)
    whole = 1 / float(np.finfo(x.dtype).eps)  # from here up, a float has no fraction
    return where(abs(x) < whole, with_sign_of(x, abs(x) + whole - whole), x)


def with_sign_of(x: Traced, size: Traced) -> Traced:
    """`size`, which is not negative, with the sign of `x`, even if that is a zero."""
    bits = np.dtype(f"i{x.dtype.itemsize}")
    return (size.view(bits) | x.view(bits) & np.iinfo(bits).min).view(x.dtype)


def _has_rounding(x: Traced) -> bool:
    """Where no instruction rounds to whole numbers, LLVM would call the C library."""
    return not isinstance(x, Traced) or working_type(x.dtype).name not in current().target.lacks_rounding


def _may_be_nan(value: Number) -> bool:
    if isinstance(value, Traced) and value.instruction.op != "constant":
        return is_float(value.dtype)
    return bool(np.isnan(value.instruction.detail if isinstance(value, Traced) else value))


def lane_count(lanes: int) -> int:
    if not isinstance(lanes, int) or not 1 <= lanes <= _MOST_LANES:
        raise KernelError(f"a vector has a constant number of lanes from 1 to {_MOST_LANES}, not {lanes}")
    return lanes


def supported(dtype: DTypeLike | None) -> DType:
    if dtype is None:
        return current().default_float
    if isinstance(dtype, np.dtype) and dtype in _COMMON:
        return dtype
    with contextlib.suppress(TypeError):
        if (dtype := element_type(dtype)) in _COMMON or dtype.name in DTYPES:
            return dtype
    raise KernelError(f"kernels have no {dtype}; they have {', '.join(DTYPES)}")


_COMMON = frozenset(map(np.dtype, ("float32", "bool", *INTEGERS)))  # since asking for a name is slow


def _unify(operands: Sequence[Any]) -> tuple[Instruction, ...]:
    traced = [operand.instruction for operand in operands if isinstance(operand, Traced)]
    if traced:
        dtype, lanes = traced[0].dtype, max(instruction.lanes for instruction in traced)
    else:
        kinds = {np.asarray(operand).dtype.kind for operand in operands}
        dtype, lanes = supported(None) if "f" in kinds else BOOL if kinds == {"b"} else INT64, 1
    for instruction in traced:
        if instruction.dtype != dtype:
            if not all(is_float(other.dtype) for other in traced):
                raise KernelError(f"{dtype} and {instruction.dtype} are mixed; convert one with `.astype`")
            wide = FLOAT64 if any(other.dtype == FLOAT64 for other in traced) else FLOAT32
            return _unify([v.astype(wide) if isinstance(v, Traced) else v for v in operands])
    unified = (v.spread(lanes) if isinstance(v, Traced) else constant(v, dtype, lanes) for v in operands)
    return tuple(value.instruction for value in unified)


def _checked(op: str, kinds: str, operands: Sequence[Any]) -> tuple[Instruction, ...]:
    arguments = _unify([widened(operand) for operand in operands])
    if arguments[0].dtype.kind not in kinds:
        raise KernelError(f"`{op}` works on {_KINDS[kinds]}, not on {arguments[0].dtype}")
    return arguments


def _apply(op: str, kinds: str, operands: Sequence[Any], result: DType | None = None) -> Traced:
    arguments = _checked(op, kinds, operands)
    dtype = arguments[0].dtype
    return Traced(current().pure(op, dtype if result is None else result, arguments[0].lanes, arguments))
