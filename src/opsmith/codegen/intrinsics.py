"""The instructions of particular processors that LLVM does not find by itself."""

from typing import NamedTuple

from opsmith.lang.targets import Target


class _Dot(NamedTuple):
    form: tuple[str, str, str, int, int]  # the types of the operands and the sums, the products in a sum, and the sums
    features: tuple[str, ...]  # any one of them will do
    name: str
    accumulates: bool = False


_DOTS = {
    "x86_64": (
        _Dot(("uint8", "int8", "int32", 4, 16), ("avx512vnni",), "x86.avx512.vpdpbusd.512", accumulates=True),
        _Dot(("uint8", "int8", "int32", 4, 8), ("avx512vnni", "avxvnni"), "x86.avx512.vpdpbusd.256", accumulates=True),
        _Dot(("int16", "int16", "int32", 2, 16), ("avx512bw",), "x86.avx512.pmaddw.d.512"),
        _Dot(("int16", "int16", "int32", 2, 8), ("avx2",), "x86.avx2.pmadd.wd"),
        _Dot(("int16", "int16", "int32", 2, 4), (), "x86.sse2.pmadd.wd"),
        # These read the first operand as unsigned, and saturate; neither shows if it has no negative lane.
        _Dot(("int8", "int8", "int16", 2, 32), ("avx512bw",), "x86.avx512.pmaddubs.w.512"),
        _Dot(("int8", "int8", "int16", 2, 16), ("avx2",), "x86.avx2.pmadd.ub.sw"),
    ),
    "aarch64": (
        _Dot(("int8", "int8", "int32", 4, 4), ("dotprod",), "aarch64.neon.sdot.v4i32.v16i8", accumulates=True),
    ),
}


def dot_intrinsic(target: Target, *form: str | int) -> tuple[str, bool] | None:
    """The intrinsic for a `dot`, and whether it takes the total too."""
    for dot in _DOTS.get(target.architecture, ()):
        if dot.form == form and not (dot.features and set(dot.features).isdisjoint(target.features)):
            return dot.name, dot.accumulates
    return None
