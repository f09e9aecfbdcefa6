"""Asks the system what an AArch64 processor can do. LLVM's own answer leaves out the dot products and float16."""

import ctypes
import sys
from typing import NamedTuple

HWCAP, HWCAP2 = 16, 26  # entries of Linux's auxiliary vector


class Feature(NamedTuple):
    entry: int
    bit: int
    apple: str


AARCH64_FEATURES = {
    "fullfp16": Feature(HWCAP, 10, "FEAT_FP16"),
    "dotprod": Feature(HWCAP, 20, "FEAT_DotProd"),
    "i8mm": Feature(HWCAP2, 13, "FEAT_I8MM"),
}


def aarch64_features() -> dict[str, bool]:
    """By LLVM's names. On a system that cannot be asked there are none, and plain NEON is used."""
    if sys.platform not in ("linux", "android", "darwin"):
        return {}
    libc = ctypes.CDLL(None)
    has = _on_apple if sys.platform == "darwin" else _on_linux
    return {name: has(libc, feature) for name, feature in AARCH64_FEATURES.items()}


def _on_linux(libc: ctypes.CDLL, feature: Feature) -> bool:
    libc.getauxval.restype = ctypes.c_ulong
    return bool(libc.getauxval(ctypes.c_ulong(feature.entry)) >> feature.bit & 1)


def _on_apple(libc: ctypes.CDLL, feature: Feature) -> bool:
    answer, name = ctypes.c_int(0), f"hw.optional.arm.{feature.apple}".encode()
    size = ctypes.c_size_t(ctypes.sizeof(answer))
    libc.sysctlbyname(name, ctypes.byref(answer), ctypes.byref(size), None, ctypes.c_size_t(0))
    return bool(answer.value)
