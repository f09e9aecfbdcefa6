"""Instruction selection for Cortex-M: the DSP extension's `SMLAD`, and Helium's `VMLAVA`."""

from collections.abc import Callable

from opsmith.lang.program import Instruction
from opsmith.lang.targets import Target

Emit = Callable[[str], str]  # prints an instruction, and returns its name
Call = Callable[..., str]  # likewise for an intrinsic: (result type, name, *(type, argument))


def extremum(select: Instruction) -> str | None:
    """The intrinsic for a scalar choice that is a minimum or a maximum. A pair of those becomes one `SSAT`."""
    test, chosen, other = select.args
    if test.op != "lt" or select.lanes != 1 or select.dtype.kind != "i":
        return None
    return {(chosen, other): "smin", (other, chosen): "smax"}.get((test.args[0], test.args[1]))


def byte_dot(target: Target, emit: Emit, call: Call, lanes: int, a: str, b: str, total: str) -> str | None:
    """`total` plus the products of two vectors of int8; None if this core has no instruction for it."""
    if "mve.fp" in target.features and lanes in (8, 16):
        vector = f"<{lanes} x i{128 // lanes}>"
        operands = (x if lanes == 16 else emit(f"sext <8 x i8> {x} to {vector}") for x in (a, b))
        plain = [("i32", "0")] * 3  # signed, adding, and with no lanes exchanged
        name = f"arm.mve.vmldava.v{lanes}i{128 // lanes}"
        return call("i32", name, *plain, ("i32", total), *((vector, x) for x in operands))
    if "dsp" not in target.features or lanes != 4:
        return None

    def pair(x: str, rotation: int) -> tuple[str, str]:
        """Bytes 0 and 2, or 1 and 3, as two int16. LLVM unpacks a word once, however many products share it."""
        word = ("i32", emit(f"bitcast <4 x i8> {x} to i32"))
        turned = call("i32", "fshr.i32", word, word, ("i32", str(rotation)))
        return "i32", call("i32", "arm.sxtb16", ("i32", turned))

    for rotation in 0, 8:
        total = call("i32", "arm.smlad", pair(a, rotation), pair(b, rotation), ("i32", total))
    return total
