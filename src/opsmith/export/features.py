"""C that asks whether this processor can run a target's code.

It lies in the header, so that the application's compiler builds it with instructions that are sure to be there.
"""

from opsmith.codegen.host import AARCH64_FEATURES
from opsmith.lang.targets import Target

_A, _B, _C = range(3)
# CPUID's leaf, subleaf, register and bit.
_X86 = {
    **{name: (1, 0, _C, bit) for name, bit in {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20}.items()},
    **{name: (1, 0, _C, bit) for name, bit in {"fma": 12, "movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29}.items()},
    **{name: (7, 0, _B, bit) for name, bit in {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}.items()},
    **{name: (7, 0, _B, bit) for name, bit in {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}.items()},
    "avx512vnni": (7, 0, _C, 11),
    "avxvnni": (7, 1, _A, 4),
    "lzcnt": (0x80000001, 0, _C, 5),
    "osxsave": (1, 0, _C, 27),  # without which XGETBV faults
}


def includes(target: Target) -> str:
    if not _tests(target):
        return ""
    if target.architecture == "aarch64":
        return "#include <sys/auxv.h>\n"
    return "#ifndef __cpuid /* Older compilers' header has no guard. */\n#include <cpuid.h>\n#endif\n"


def check(name: str, target: Target) -> str:
    if target.microcontroller:
        return ""
    body = "".join(f"    {line}\n" for line in (*_tests(target), "return 1;"))
    remark = "Whether this processor has the instructions that the model uses. Call nothing else if it has not."
    return f"/* {remark} */\nstatic inline int {name}_is_supported(void) {{\n{body}}}"


def _tests(target: Target) -> list[str]:
    if target.architecture == "aarch64":
        wanted = {name: AARCH64_FEATURES[name] for name in target.features if name in AARCH64_FEATURES}
        return [f"if (!(getauxval({it.entry}) >> {it.bit} & 1)) return 0; /* {key} */" for key, it in wanted.items()]
    if target.architecture != "x86_64" or not target.features:
        return []
    masks: dict[tuple[int, int, int], int] = {}
    is_wide = "avx" in target.features
    for leaf, subleaf, register, bit in (_X86[name] for name in (*["osxsave"] * is_wide, *target.features)):
        masks[leaf, subleaf, register] = masks.get((leaf, subleaf, register), 0) | 1 << bit
    lines = ["unsigned r[4];"]
    for (leaf, subleaf, register), mask in masks.items():
        asked = f"__get_cpuid_count({leaf:#x}, {subleaf}, r, r + 1, r + 2, r + 3)"
        lines.append(f"if (!{asked} || (~r[{register}] & {mask:#x}u)) return 0;")
    if not is_wide:
        return lines
    saved = 0xE6 if "avx512f" in target.features else 0x6
    lines.append('__asm__ volatile("xgetbv" : "=a"(r[0]), "=d"(r[3]) : "c"(0));')
    return [*lines, f"if (~r[0] & {saved:#x}u) return 0; /* The system does not save the wide registers. */"]
