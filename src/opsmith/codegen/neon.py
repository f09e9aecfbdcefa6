"""Instruction selection for AArch64: the sums of products that LLVM does not find by itself."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

_Form = tuple[str, str, str, int, int]  # the types of the operands and the sums, the products in a sum, and the sums

PAIRED_DOTS = (("int16", "int16", "int32", 2, 4), ("int8", "int8", "int32", 2, 8), ("int8", "int8", "int32", 4, 4))


class Writer(NamedTuple):
    """How to add to the function being printed. Both give the name of the result."""

    emit: Callable[[str], str]
    call: Callable[..., str]  # (result type, intrinsic, (type, name) of each argument)


def paired_dot(to: Writer, operands: Sequence[str], form: _Form) -> str:
    """A `dot` of whole registers of signed integers: widening multiplies, then additions of neighbours."""
    (a, b, total), (dtype, _, _, group, lanes) = operands, form
    count, bits, width = (group * lanes, 8, 16) if dtype == "int8" else (group * lanes, 16, 32)
    a, b = (to.emit(f"sext <{count} x i{bits}> {x} to <{count} x i{width}>") for x in (a, b))
    terms = to.emit(f"mul <{count} x i{width}> {a}, {b}")
    if width < 32:
        pairs = [
            to.call("<4 x i32>", "aarch64.neon.saddlp.v4i32.v8i16", ("<8 x i16>", _take(to, terms, count, 16, part)))
            for part in (range(first, first + 8) for first in range(0, count, 8))
        ]
        count //= 2
        terms = _take(to, pairs[0], 4, 32, range(8), pairs[1])
    if count > lanes:
        even, odd = (_take(to, terms, count, 32, range(first, count, 2)) for first in (0, 1))
        terms = to.emit(f"add <{lanes} x i32> {even}, {odd}")
    return to.emit(f"add <{lanes} x i32> {total}, {terms}")


def matrix_dot(to: Writer, operands: Sequence[str]) -> str:
    a, b, total = zip(("<16 x i8>", "<16 x i8>", "<4 x i32>"), operands, strict=True)
    return to.call("<4 x i32>", "aarch64.neon.smmla.v4i32.v16i8", total, a, b)


def float16_fma(to: Writer, operands: Sequence[str], lanes: int) -> str:
    """The operands and the result are held as their bits."""
    bits, halves = (f"<{lanes} x {it}>" if lanes > 1 else it for it in ("i16", "half"))
    arguments = [(halves, to.emit(f"bitcast {bits} {x} to {halves}")) for x in operands]
    result = to.call(halves, f"fma.v{lanes}f16" if lanes > 1 else "fma.f16", *arguments)
    return to.emit(f"bitcast {halves} {result} to {bits}")


def _take(to: Writer, vector: str, count: int, bits: int, lanes: range, second: str = "poison") -> str:
    type, picks = f"<{count} x i{bits}>", ", ".join(f"i32 {lane}" for lane in lanes)
    return to.emit(f"shufflevector {type} {vector}, {type} {second}, <{len(lanes)} x i32> <{picks}>")
