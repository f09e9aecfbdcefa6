"""What a kernel may know about the processor that it is traced for. Kernels ask this, never the host."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opsmith.ir.errors import Error

if TYPE_CHECKING:
    from opsmith.lang.devices import Device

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
    system: str = ""  # the end of LLVM's triple, where the code is for another machine than this
    masked_memory: bool = False  # a partial vector loads and stores as fast as a whole one
    lane_multiply: bool = False  # a multiply-add takes one lane of a register as its factor
    fused_multiply: bool = True
    dots: tuple[tuple[str, str], ...] = ()  # the operand types for which `lang.dot` is an instruction or two
    short_dots: bool = False  # `short_dot` is quicker than a `dot` of int16
    cheap_adds: bool = False  # many such processors add integers on more units than they multiply them on
    matrix_dots: bool = False  # `matrix_dot` is an instruction
    widening_multiply: bool = False  # one instruction adds the products of integers to sums of twice their width
    doubling_multiply: bool = False  # `doubled_high` is an instruction
    bunched_loads: bool = False  # loads and multiply-adds cannot overlap, so each change between them costs time
    in_float16: bool = False  # products of floats are asked to work in float16; see `in_float16`
    microcontroller: bool = False  # 32 bits, one core and no caches to block for; RAM, flash and stack are scarce
    scalar_dot: int = 0  # the bytes whose products `byte_dot` adds to one sum at a time; 0 where it is slow
    standalone: bool = False  # there is no C maths library to call
    lacks_rounding: tuple[str, ...] = ()  # the floats that no instruction rounds to whole numbers
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    device: "Device | None" = None  # further facts, if it is reached through OpenCL

    @property
    def is_gpu(self) -> bool:
        """Whether it needs many small tasks, with neighbours touching neighbouring memory."""
        return self.device is not None and not self.device.is_processor

    @property
    def group_size(self) -> int:
        """The most members that `lang.groups` may ask for."""
        return self.device.group_size if self.device else 1

    @property
    def alignment(self) -> int:
        """Of blocks of memory, in bytes: a cache line and the widest vector, or else the widest element."""
        return 8 if self.microcontroller else 64

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or self.architecture in ("aarch64", "opencl")


_FLOAT16 = "+fp16"  # after a target's name
_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_FLOATS = ("float32", "float64")
_PAIRS = (("int16", "int16"),)
_BYTES = (*_PAIRS, ("uint8", "int8"))

_avx2 = Target("avx2", "x86_64", 8, 16, "x86-64-v3", _AVX2, dots=_PAIRS, short_dots=True, cheap_adds=True)
_avx512 = Target(
    "avx512", "x86_64", 16, 32, "x86-64-v4", _AVX512, masked_memory=True, dots=_PAIRS, short_dots=True, l2_bytes=MIB
)
# No core is named to LLVM, which would take all its optional extensions for granted.
_neon = Target(
    "neon", "aarch64", 4, 32, lane_multiply=True, widening_multiply=True, doubling_multiply=True, l2_bytes=256 * KIB
)
_a76 = replace(_neon, name="cortex-a76", features=("dotprod", "fullfp16"), dots=(("int8", "int8"),))
_m7 = Target(
    "cortex-m7", "thumbv7em", 1, 32, "cortex-m7", ("dsp",), microcontroller=True, scalar_dot=4, standalone=True
)
_m55 = replace(_m7, name="cortex-m55", architecture="thumbv8.1m.main", cpu="cortex-m55")
_sse2 = Target("sse2", "x86_64", 4, 16, "x86-64", fused_multiply=False, dots=_PAIRS, l2_bytes=256 * KIB)

# Within an architecture, the best comes first.
TARGETS = {
    target.name: target
    for target in (
        replace(_avx512, name="avx512vnni", features=(*_AVX512, "avx512vnni"), dots=_BYTES),
        _avx512,
        replace(_avx2, name="avxvnni", features=(*_AVX2, "avxvnni"), dots=_BYTES),
        _avx2,
        replace(_sse2, lacks_rounding=_FLOATS),
        replace(_a76, name="cortex-a710", features=(*_a76.features, "i8mm"), matrix_dots=True),
        _a76,
        _neon,
        replace(_neon, name="cortex-a53", bunched_loads=True),
        replace(_m55, lanes=4, registers=8, features=("dsp", "mve.fp"), scalar_dot=16),
        replace(_m7, name="cortex-m33", architecture="thumbv8m.main", cpu="cortex-m33", lacks_rounding=("float64",)),
        _m7,
        replace(_m7, name="cortex-m4", cpu="cortex-m4", lacks_rounding=_FLOATS),
        # Whatever the host is, with no use of vectors.
        Target("scalar", "any", 1, 16, fused_multiply=False, l2_bytes=256 * KIB),
    )
}


def in_float16(target: Target) -> Target:
    """The same processor, with its convolutions and matrix products multiplying and summing in float16."""
    if "fullfp16" not in target.features:
        able = ", ".join(other.name for other in TARGETS.values() if "fullfp16" in other.features)
        raise Error(f"{target.name} has no float16 arithmetic; these targets have: {able}")
    return replace(target, name=target.name.removesuffix(_FLOAT16) + _FLOAT16, in_float16=True)


def named(name: str) -> Target:
    if name.endswith(_FLOAT16):
        return in_float16(named(name.removesuffix(_FLOAT16)))
    if name not in TARGETS:
        raise Error(f"there is no target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
