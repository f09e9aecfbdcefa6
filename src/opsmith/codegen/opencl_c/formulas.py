"""Types, literals and the element-wise instructions, as expressions on one OpenCL scalar or vector.

A Boolean is an `int` of 0 or -1, which is what comparing vectors gives. A float16 is held as its bits, since only
some devices have variables of that type; so is a float64 on a device without doubles.
"""

import math
from dataclasses import dataclass

import numpy as np

from opsmith.codegen.opencl_c import doubles
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.types import BOOL, FLOAT32, FLOAT64, DType
from opsmith.lang.program import Instruction
from opsmith.lang.targets import Target

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "round": "rint", "neg": "-"}
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_WIDTHS = (16, 8, 4, 2, 1)


# The device's own quotient may be 2.5 units off. One step brings it within a unit, and of the two numbers around the
# true quotient the nearer leaves the smaller remainder. Remainders are exact, and on fractions they cannot underflow.
DIVISION = """\
#ifndef F32_DIV
#define F32_DIV
float f32_div(float a, float b) {
  if (!isnormal(a) || !isnormal(b)) return a / b;
  int up, down;
  float x = frexp(a, &up), y = frexp(b, &down), q = x / y;
  q += fma(-q, y, x) / y;
  float rest = fma(-q, y, x), other = nextafter(q, copysign(INFINITY, rest * y));
  return ldexp(fabs(fma(-other, y, x)) < fabs(rest) ? other : q, up - down);
}
#endif"""


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


@dataclass(frozen=True)
class Dialect:
    """OpenCL C as one device takes it."""

    target: Target
    corrects_division: bool = False

    def is_emulated(self, dtype: DType) -> bool:
        return dtype == FLOAT64 and self.target.device is not None and not self.target.device.doubles

    def widths(self, it: Instruction) -> list[int]:
        """The scalars and vectors that make up a result."""
        is_division = it.op in ("div", "udiv", "rem") and it.dtype.kind != "f"  # each lane tests its divisor
        is_division |= it.op == "div" and self.corrects_division
        if is_division or (it.op != "load" and any(self.is_emulated(value.dtype) for value in (it, *it.args))):
            return [1] * it.lanes
        widest = _WIDTHS[0] if self.target.is_gpu else self.target.lanes
        return [widest] * (it.lanes // widest) + [width for width in _WIDTHS if it.lanes % widest & width]

    def type(self, dtype: DType, width: int = 1) -> str:
        if dtype == BOOL:
            name = "int"
        elif dtype in (FLOAT32, FLOAT64) and not self.is_emulated(dtype):
            name = "float" if dtype == FLOAT32 else "double"
        else:
            name = ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.itemsize]
        return name + suffix(width)

    def stored_type(self, dtype: DType) -> str:
        return "uchar" if dtype == BOOL else self.type(dtype)

    def literal(self, dtype: DType, number: float) -> str:
        type = self.type(dtype)
        if dtype == BOOL:
            text = str(-int(number))
        elif type not in ("float", "double"):
            whole = int(number if dtype.kind in "iu" else np.array(number, dtype).view(f"u{dtype.itemsize}"))
            text = "LONG_MIN" if whole == -(2**63) else f"{whole}{'UL' if whole >= 2**63 else ''}"
        elif math.isfinite(number):
            text = f"{number!r}{'f' if dtype == FLOAT32 else ''}"
        else:
            text = repr(number).replace("inf", "INFINITY").replace("nan", "NAN")
        return f"(({type}){text})"

    def formula(self, it: Instruction, width: int) -> str | None:
        """`width` lanes of the result, with {n} for those of each argument. None if lanes do not map one to one."""
        type, given = self.type(it.dtype, width), it.args[-1].dtype if it.args else it.dtype
        if it.op == "bitcast":
            return f"as_{type}({{0}})" if it.lanes == it.args[0].lanes else None
        if it.op == "select":
            is_plain = width == 1 or it.dtype == BOOL or it.dtype.itemsize == 4  # a mask is as wide as what it picks
            mask = "{0}" if is_plain else f"convert_{_INTEGERS[it.dtype.itemsize]}{width}({{0}})"
            return f"{mask} ? {{1}} : {{2}}"
        if self.is_emulated(it.dtype) or self.is_emulated(given):
            if (text := doubles.formula(it, type)) is None:
                raise UnsupportedError(f"the device has no doubles, which `{it.detail or it.op}` of float64 needs")
            return text
        if it.op in _COMPARISONS:
            return mask_of(f"{{0}} {_COMPARISONS[it.op]} {{1}}", width)
        if it.op == "convert":
            return self._conversion(given, it.dtype, width)
        if it.op in ("and", "or", "xor"):
            return f"{{0}} {_OPERATORS[it.op]} {{1}}"
        return self._of_integers(it, width) if it.dtype.kind in "iu" else self._of_floats(it, width)

    def _conversion(self, source: DType, dtype: DType, width: int) -> str:
        value = "-{0}" if source == BOOL else "{0}"
        if dtype.kind == "f":
            return f"convert_{self.type(dtype, width)}({value})"
        if source.kind == "f":  # one that is out of range must still give an ordinary value
            return f"convert_{self.type(dtype, width)}_sat({value})"
        return f"as_{self.type(dtype, width)}({_unsigned(value, dtype, width)})"

    def _of_floats(self, it: Instruction, width: int) -> str | None:
        if it.op == "fma" and it.dtype == np.float16:
            halves = ", ".join(f"as_half{suffix(width)}({{{n}}})" for n in range(3))
            return f"as_ushort{suffix(width)}(fma({halves}))"
        if it.op == "fma":  # where it is no instruction, OpenCL's own is exact and very slow
            return "fma({0}, {1}, {2})" if self.target.fused_multiply else "{0} * {1} + {2}"
        if it.op == "div" and it.dtype == FLOAT32 and self.corrects_division:
            return "f32_div({0}, {1})"
        if it.op == "call":
            return f"{it.detail}({', '.join(f'{{{n}}}' for n in range(len(it.args)))})"
        if it.op in _FUNCTIONS:
            return f"{_FUNCTIONS[it.op]}({{0}})"
        return f"{{0}} {_OPERATORS[it.op]} {{1}}" if it.op in _OPERATORS else None

    def _of_integers(self, it: Instruction, width: int) -> str | None:
        # Signed overflow is undefined in C, so the work is done unsigned. Narrow scalars are promoted to `int`, where
        # it could overflow again; vectors are not, and their shifts take the count modulo their own size.
        type, unsigned = self.type(it.dtype, width), f"u{_INTEGERS[it.dtype.itemsize]}{suffix(width)}"
        if width == 1:
            wide = "ulong" if it.dtype.itemsize == 8 else "uint"
            a, b, count = f"({wide}){{0}}", f"({wide}){{1}}", f"({{1}} & {8 * it.dtype.itemsize - 1})"
        else:
            a, b = f"as_{unsigned}({{0}})", f"as_{unsigned}({{1}})"
            count = b

        def wrapped(text: str) -> str:
            return f"as_{type}(({unsigned})({text}))"

        match it.op, it.dtype.kind:
            case "add" | "sub" | "mul", _:
                return wrapped(f"{a} {_OPERATORS[it.op]} {b}")
            case "shl", _:
                return wrapped(f"{a} << {count}")
            case "shr", _:
                return f"{{0}} >> {count if width == 1 else '{1}'}"
            case "div", "i":
                return f"{{1}} == 0 ? 0 : {{1}} == -1 ? {wrapped(f'-{a}')} : {{0}} / {{1}}"
            case "div" | "udiv", _:
                return f"{{1}} == 0 ? 0 : {wrapped(f'{a} / {b}')}"
            case "rem", "i":
                return "{1} == 0 ? 0 : {1} == -1 ? 0 : {0} % {1}"
            case "rem", _:
                return "{1} == 0 ? 0 : {0} % {1}"
        return None


def mask_of(comparison: str, width: int) -> str:
    return f"-({comparison})" if width == 1 else f"convert_int{width}({comparison})"


def _unsigned(value: str, dtype: DType, width: int) -> str:
    name = f"u{_INTEGERS[dtype.itemsize]}"
    return f"({name})({value})" if width == 1 else f"convert_{name}{width}({value})"
