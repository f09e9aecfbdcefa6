"""Builds bare-metal firmware for QEMU's Cortex-M boards, and runs it. The tests and benchmarks use this too."""

import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"
MIB = 2**20


class Board(NamedTuple):
    machine: str  # QEMU's name for it
    flags: tuple[str, ...]  # the compiler's, for its core
    uart: int
    hertz: int
    boot: int  # where the core looks for its vector table
    flash: tuple[int, int]  # an address and a size
    ram: tuple[int, int]


_MPS2 = 0x40004000, 25_000_000, 0, (0x400, 4 * MIB - 0x400), (0x20000000, 4 * MIB)
_AN505 = 0x50200000, 20_000_000, 0x10000000, (0x10000400, 4 * MIB - 0x400), (0x38000000, 4 * MIB)
_AN547 = 0x49303000, 32_000_000, 0, (0x01000000, 2 * MIB), (0x21000000, 4 * MIB)

# By the name of the target that opsmith exports for.
BOARDS = {
    "cortex-m4": Board("mps2-an386", ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16"), *_MPS2),
    "cortex-m7": Board("mps2-an500", ("-mcpu=cortex-m7", "-mfpu=fpv5-d16"), *_MPS2),
    "cortex-m33": Board("mps2-an505", ("-mcpu=cortex-m33", "-mfpu=fpv5-sp-d16"), *_AN505),
    "cortex-m55": Board("mps3-an547", ("-mcpu=cortex-m55",), *_AN547),
}


class FirmwareError(RuntimeError):
    """The firmware did not build, or did not run to a good end."""


def missing() -> str | None:
    """What has to be installed first, if anything."""
    if shutil.which(COMPILER) and shutil.which(EMULATOR):
        return None
    return "this needs `apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm`"


def build(target: str, sources: Iterable[Path], elf: Path, flags: Iterable[str] = ()) -> Path:
    """Compile and link C files, objects and libraries. Headers are found beside any of them."""
    board, sources = BOARDS[target], [HERE / "board.c", *sources]
    memory = {"boot": board.boot}
    for name, (address, size) in (("flash", board.flash), ("ram", board.ram)):
        memory |= {name: address, f"{name}_bytes": size}
    command = [
        *(COMPILER, *board.flags, "-mthumb", "-mfloat-abi=hard", "-O2", "-Wall", "-Wextra", *flags),
        *(f"-DBOARD_UART={board.uart:#x}u", f"-DBOARD_HERTZ={board.hertz}u"),
        *(f"-I{folder}" for folder in dict.fromkeys(source.parent for source in sources)),
        *(f"-Wl,--defsym=__{name}={value:#x}" for name, value in memory.items()),
        *("-nostartfiles", "--specs=nosys.specs", f"-T{HERE / 'board.ld'}", "-Wl,--gc-sections,-z,noexecstack"),
        *(*map(str, sources), "-o", str(elf)),
    ]
    built = subprocess.run(command, capture_output=True, text=True)
    if built.returncode:
        raise FirmwareError(f"{elf.name} did not build:\n{built.stderr}")
    return elf


def emulator(target: str, elf: Path, uart: str) -> list[str]:
    """QEMU's command line. `uart` is what its `-serial` takes. An instruction lasts one emulated nanosecond."""
    return [
        *(EMULATOR, "-M", BOARDS[target].machine, "-display", "none", "-monitor", "none", "-nic", "none"),
        *("-serial", uart, "-semihosting", "-icount", "shift=0,sleep=off", "-kernel", str(elf.resolve())),
    ]


def run(target: str, elf: Path, input: bytes = b"", timeout: float = 120) -> bytes:
    """What the firmware sends over its UART. `board_read` gives it `input`. Both pass through files beside `elf`."""
    (elf.parent / "input.bin").write_bytes(input)
    command = emulator(target, elf, "file:uart.bin")
    ran = subprocess.run(command, cwd=elf.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    uart = elf.parent / "uart.bin"
    sent = uart.read_bytes() if uart.exists() else b""
    if ran.returncode:
        raise FirmwareError(
            f"{elf.name} ended with {ran.returncode} after sending {sent[-200:]!r}\n{ran.stderr.decode()}"
        )
    return sent
