"""Instruction selection for AArch64: the sums of products that LLVM does not find by itself."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

_Form = tuple[str, str, str, int, int]  # the types of the operands and the sums, the products in a sum, and the sums

WIDENING_DOTS = (
    ("int8", "int8", "int16", 1, 16),
    ("int16", "int16", "int32", 2, 4),
    ("int8", "int8", "int32", 2, 8),
    ("int8", "int8", "int32", 4, 4),
)


class Writer(NamedTuple):
    """How to add to the function being printed. Both give the name of the result."""

    emit: Callable[[str], str]
    call: Callable[..., str]  # (result type, intrinsic, (type, name) of each argument)


def widening_dot(to: Writer, operands: Sequence[str], form: _Form) -> str:
    """A `dot` of whole registers of signed integers: widening multiplies, then additions of neighbours."""
    (a, b, total), (dtype, _, sums, group, lanes) = operands, form
    count, bits, sum_bits = group * lanes, int(dtype.removeprefix("int")), int(sums.removeprefix("int"))
    narrow = f"<{count} x i{bits}>"
    # If LLVM saw that the halves of a broadcast are equal, it would use the lower one, and move the other operand's.
    b = to.emit(f"bitcast {narrow} {b} to <4 x float>")
    b = to.call("<4 x float>", "arithmetic.fence.v4f32", ("<4 x float>", b))
    b = to.emit(f"bitcast <4 x float> {b} to {narrow}")
    a, b = (to.emit(f"sext {narrow} {x} to <{count} x i{2 * bits}>") for x in (a, b))
    terms = to.emit(f"mul <{count} x i{2 * bits}> {a}, {b}")
    if 2 * bits < sum_bits:
        low, high = (
            to.call("<4 x i32>", "aarch64.neon.saddlp.v4i32.v8i16", ("<8 x i16>", _take(to, terms, 16, 16, half)))
            for half in (range(8), range(8, 16))
        )
        count, terms = 8, _take(to, low, 4, 32, range(8), high)
    if count > lanes:
        even, odd = (_take(to, terms, count, sum_bits, range(first, count, 2)) for first in (0, 1))
        terms = to.emit(f"add <{lanes} x i{sum_bits}> {even}, {odd}")
    return to.emit(f"add <{lanes} x i{sum_bits}> {total}, {terms}")


def matrix_dot(to: Writer, operands: Sequence[str]) -> str:
    a, b, total = zip(("<16 x i8>", "<16 x i8>", "<4 x i32>"), operands, strict=True)
    return to.call("<4 x i32>", "aarch64.neon.smmla.v4i32.v16i8", total, a, b)


def float16_fma(to: Writer, operands: Sequence[str], lane: int, factors: int, lanes: int) -> str:
    """Float16 values are held as their bits, but LLVM multiplies by a lane only if that is picked among halves."""
    bits, halves, own = f"<{lanes} x i16>" if lanes > 1 else "i16", f"<{lanes} x half>", f"<{factors} x half>"
    a = to.emit(f"bitcast <{factors} x i16> {operands[0]} to {own}")
    a = to.emit(f"shufflevector {own} {a}, {own} poison, <{lanes} x i32> splat (i32 {lane})")
    b, total = (to.emit(f"bitcast {bits} {x} to {halves}") for x in operands[1:])
    result = to.call(halves, f"fma.v{lanes}f16", (halves, a), (halves, b), (halves, total))
    return to.emit(f"bitcast {halves} {result} to {bits}")


def _take(to: Writer, vector: str, count: int, bits: int, lanes: range, second: str = "poison") -> str:
    type, picks = f"<{count} x i{bits}>", ", ".join(f"i32 {lane}" for lane in lanes)
    return to.emit(f"shufflevector {type} {vector}, {type} {second}, <{len(lanes)} x i32> <{picks}>")
