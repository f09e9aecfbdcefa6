"""Every call into LLVM. It ends the process on many mistakes, so what reaches it is verified or checksummed first."""

import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from opsmith.codegen import headroom, process
from opsmith.codegen.host import aarch64_features
from opsmith.ir.errors import Error
from opsmith.lang.targets import TARGETS, Target

# Our value of each switch, and the usual one: they are global, and numba may share this LLVM.
_SWITCHES = {
    # A tile fills the registers in the order written. The scheduler would start its loads early, and spill.
    "enable-misched": ("false", "true"),
    # The tracer already hoists addresses. Strength reduction gains nothing more, and takes half the compile time.
    "disable-lsr": ("true", "false"),
    # It would regroup the integer sums of a tile into trees, which need registers that are not there.
    "x86-machine-combiner": ("false", "true"),
}
# There, an address costs an instruction, which an in-order core waits for. Strength reduction makes it an increment.
_USUAL_ON_ARM = ("disable-lsr",)
# Both would undo a tile's spacing of loads among multiplies.
_AARCH64_TUNING = ("-use-postra-scheduler", "disable-ldp")
# Early Cortex-A53s can get a 64-bit multiply-add wrong straight after a load or store. This puts a `nop` between them.
_A53_ERRATUM = "fix-cortex-a53-835769"

# LLVM ends the process if an allocation fails. It gets this much room, and more for each byte of IR or of object file.
_LEAST_ROOM, _ROOM_TO_COMPILE, _ROOM_TO_LINK = 8 << 20, 128, 16

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

_compiling = threading.RLock()  # target machines and the pass manager are shared
process.guard(_compiling, llvm.ffi.lib._lock._lock)  # the second is llvmlite's own, and has no public name


def host_architecture() -> str:
    return str(llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64"))


def host_processor() -> str:
    return f"{host_architecture()} {llvm.get_host_cpu_name()}"


@functools.cache
def host_targets() -> tuple[Target, ...]:
    """The targets whose code this processor can run, the best first."""
    try:
        features = aarch64_features() if host_architecture() == "aarch64" else llvm.get_host_cpu_features()
    except RuntimeError:
        features = {}
    native = (target for target in TARGETS.values() if target.architecture in (host_architecture(), "any"))
    runnable = (target for target in native if all(features.get(feature) for feature in target.features))
    # A Cortex-A53 has the instructions of `neon`, but its own target orders them better.
    return tuple(sorted(runnable, key=lambda target: target.name != llvm.get_host_cpu_name()))


def runs_here(target: Target) -> bool:
    return any((it.architecture, it.features) == (target.architecture, target.features) for it in host_targets())


def triple(target: Target) -> str:
    if target.system:
        return f"{target.architecture}-unknown-{target.system}"
    if target.architecture in (host_architecture(), "any"):
        return str(llvm.get_process_triple())
    # With fewer than four parts, LLVM would silently pass floats in integer registers.
    return f"{target.architecture}-unknown-{'none-eabihf' if target.microcontroller else 'linux-gnu'}"


@functools.cache
def identity(target: Target) -> str:
    """All that shapes an object file, apart from its IR."""
    return repr((llvm.llvm_version_info, triple(target), target, Path(__file__).read_bytes()))


def compile_object(text: str, target: Target) -> bytes:
    with _lowered(text, target) as module:
        return bytes(_machine(target).emit_object(module))


def assembly(text: str, target: Target) -> str:
    with _lowered(text, target) as module:
        return str(_machine(target).emit_assembly(module))


class Library:
    """Objects linked into this process. Their code lives as long as this does."""

    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        builder, images = llvm.JITLibraryBuilder().add_current_process(), list(objects)
        for image in images:
            builder.add_object_img(image)
        for symbol in symbols:
            builder.export_symbol(symbol)
        # Code reaches only 2 GB to its constants. JITLink keeps them together; the older linker takes any free pages,
        # and ends the process if they are too far apart. JITLink's support for Windows's objects is incomplete.
        together = sys.platform != "win32"
        with _compiling:
            headroom.require(_LEAST_ROOM + _ROOM_TO_LINK * sum(map(len, images)), "load the code")
            try:
                jit = llvm.create_lljit_compiler(_machine(host_targets()[-1]), use_jit_link=together)
                self._linked = builder.link(jit, "opsmith")
            except RuntimeError as error:
                raise Error(f"generated code could not be loaded: {error}") from error

    def address(self, symbol: str) -> int:
        return int(self._linked[symbol])

    def keep_for_ever(self) -> None:
        """Never free the code, not even at exit, when a thread may still be in it."""
        self._linked.detach()


@functools.cache
def _machine(target: Target) -> Any:
    tuning: list[str] = []
    if target.architecture == "aarch64":
        tuning = [*_AARCH64_TUNING, *([] if "dotprod" in target.features else [_A53_ERRATUM])]
    features = ",".join(feature if feature[0] == "-" else f"+{feature}" for feature in (*target.features, *tuning))
    cpu = "" if target.architecture == "any" else target.cpu
    # Windows's linker (see `Library`) may put constants out of a 32-bit offset's reach, so addresses are whole there.
    is_far = triple(target).startswith("x86_64-pc-windows")
    relocation, reach = "static" if target.microcontroller or is_far else "pic", "large" if is_far else "small"
    return llvm.Target.from_triple(triple(target)).create_target_machine(cpu, features, 2, relocation, reach)


@functools.cache
def _passes() -> Any:
    # Kernels state their own vectors and tiles. LLVM only turns variables into registers and tidies the branches.
    manager = llvm.create_new_module_pass_manager()
    manager.add_sroa_pass()
    manager.add_dead_code_elimination_pass()
    manager.add_simplify_cfg_pass()
    return manager


@contextmanager
def _lowered(text: str, target: Target) -> Iterator[Any]:
    headroom.require(_LEAST_ROOM + _ROOM_TO_COMPILE * len(text), "compile")
    # A fresh context gives its memory back; the module has to close before it does.
    with _compiling, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(target)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _passes().run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        is_arm = target.microcontroller or target.architecture == "aarch64"
        for switch, (ours, _) in _SWITCHES.items():
            if not (is_arm and switch in _USUAL_ON_ARM):
                llvm.set_option("opsmith", f"-{switch}={ours}")
        try:
            yield module
        finally:
            for switch, (_, usual) in _SWITCHES.items():
                llvm.set_option("opsmith", f"-{switch}={usual}")
