"""What a kernel may know about the processor that it is traced for. Kernels ask this, never the host."""

from dataclasses import dataclass, replace

from opsmith.ir.errors import Error

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    lanes: int  # float32 values in one vector register
    registers: int  # vector registers
    cpu: str = "generic"  # LLVM's names; one that it does not know ends the process, so they come from this table only
    features: tuple[str, ...] = ()
    masked_memory: bool = False  # a partial vector loads and stores as fast as a whole one
    lane_multiply: bool = False  # a multiply-add takes one lane of a register as its factor
    fused_multiply: bool = True
    dots: tuple[tuple[str, str], ...] = ()  # the operand types for which `lang.dot` is an instruction or two
    short_dots: bool = False  # `short_dot` is quicker than a `dot` of int16
    cheap_adds: bool = False  # many such processors add integers on more units than they multiply them on
    microcontroller: bool = False  # 32 bits, one core and no caches to block for; RAM, flash and stack are scarce
    scalar_dot: int = 0  # the bytes whose products `byte_dot` adds to one sum at a time; 0 where it is slow
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or self.architecture == "aarch64"


_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_PAIRS = (("int16", "int16"),)
_BYTES = (*_PAIRS, ("uint8", "int8"))

_avx2 = Target("avx2", "x86_64", 8, 16, "x86-64-v3", _AVX2, dots=_PAIRS, short_dots=True, cheap_adds=True)
_avx512 = Target(
    "avx512", "x86_64", 16, 32, "x86-64-v4", _AVX512, masked_memory=True, dots=_PAIRS, short_dots=True, l2_bytes=MIB
)
_m4 = Target("cortex-m4", "thumbv7em", 1, 32, "cortex-m4", ("dsp",), microcontroller=True, scalar_dot=4)
_m55 = Target(
    "cortex-m55", "thumbv8.1m.main", 4, 8, "cortex-m55", ("dsp", "mve.fp"), microcontroller=True, scalar_dot=16
)

# Within an architecture, the best comes first.
TARGETS = {
    target.name: target
    for target in (
        replace(_avx512, name="avx512vnni", features=(*_AVX512, "avx512vnni"), dots=_BYTES),
        _avx512,
        replace(_avx2, name="avxvnni", features=(*_AVX2, "avxvnni"), dots=_BYTES),
        _avx2,
        Target("sse2", "x86_64", 4, 16, "x86-64", fused_multiply=False, dots=_PAIRS, l2_bytes=256 * KIB),
        Target("neon", "aarch64", 4, 32, lane_multiply=True, short_dots=True, l2_bytes=256 * KIB),
        _m55,
        replace(_m4, name="cortex-m33", architecture="thumbv8m.main", cpu="cortex-m33"),
        replace(_m4, name="cortex-m7", cpu="cortex-m7"),
        _m4,
        # Whatever the host is, with no use of vectors.
        Target("scalar", "any", 1, 16, fused_multiply=False, l2_bytes=256 * KIB),
    )
}


def named(name: str) -> Target:
    if name not in TARGETS:
        raise Error(f"there is no target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
