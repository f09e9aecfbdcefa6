"""The processors that a model can be exported for."""

import sys
from dataclasses import replace

from opsmith.codegen import llvm
from opsmith.ir.errors import Error
from opsmith.lang import targets
from opsmith.lang.targets import TARGETS, Target

FLOAT_ABIS = ("hard", "softfp", "soft")  # as in GCC's -mfloat-abi
_SSE4 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_LEVELS = {
    "x86-64": TARGETS["sse2"],
    "x86-64-v2": replace(TARGETS["sse2"], cpu="x86-64-v2", features=_SSE4, lacks_rounding=()),
    "x86-64-v3": TARGETS["avx2"],
    "x86-64-v4": TARGETS["avx512"],
}


def names() -> list[str]:
    return ["host", *_LEVELS, *(name for name, target in TARGETS.items() if target.architecture != "any")]


def resolve(wanted: str | Target, float_abi: str | None = None) -> Target:
    """The target, with its operating system and calling convention."""
    target = wanted if isinstance(wanted, Target) else _named(wanted)
    target = replace(target, standalone=True)
    if target.architecture == "any":
        target = replace(target, architecture=llvm.host_architecture())
    if not target.microcontroller:
        if float_abi is not None:
            raise Error(f"only a microcontroller has a choice of float ABI, and {target.name} is not one")
        # Android keeps x18 for itself. Nothing else differs, so one object serves it and Linux.
        reserved = ("reserve-x18",) if target.architecture == "aarch64" else ()
        return replace(target, system="linux-gnu", features=target.features + reserved)
    if float_abi not in (None, *FLOAT_ABIS):
        raise Error(f"the float ABI must be one of {', '.join(FLOAT_ABIS)}, not {float_abi!r}")
    if float_abi != "soft":
        return replace(target, system="none-eabi" if float_abi == "softfp" else "none-eabihf")
    if target.lanes > 1:
        raise Error(f"the vectors of {target.name} lie in the FPU's registers, so its float ABI is hard or softfp")
    return replace(target, system="none-eabi", features=(*target.features, "soft-float", "-fpregs"))


def float_abi_of(target: Target) -> str:
    return "hard" if target.system.endswith("hf") else "soft" if "soft-float" in target.features else "softfp"


def _named(name: str) -> Target:
    if not isinstance(name, str) or name.removesuffix("+fp16") not in names():
        raise Error(f"there is no target {name!r}; the targets are {', '.join(names())}")
    if name.endswith("+fp16"):
        return targets.in_float16(_named(name.removesuffix("+fp16")))
    if name != "host":
        return replace(_LEVELS.get(name) or TARGETS[name], name=name)
    if sys.platform != "linux":
        raise Error("objects are made for Linux, Android and microcontrollers, so name a target other than 'host'")
    return llvm.host_targets()[0]
