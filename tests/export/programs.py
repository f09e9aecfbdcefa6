"""Builds C programs around exported models, and runs them here, under qemu-aarch64 or on an emulated board."""

import platform
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import opsmith
from benchmarks import store
from examples.firmware import boards

MODELS = store.SHARED / "models"
STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")

_PRELUDE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef BOARD_UART
#include "board.h"
#define GET(to, bytes) EXPECT(board_read(to, bytes) == (bytes))
#define PUT(from, bytes) board_write(from, bytes)
#else
#define GET(to, bytes) EXPECT(fread(to, 1, bytes, stdin) == (bytes))
#define PUT(from, bytes) fwrite(from, 1, bytes, stdout)
#endif
#define EXPECT(truth) do { if (!(truth)) { fprintf(stderr, "failed: %s\\n", #truth); return 1; } } while (0)
#define OK(call) EXPECT((call) == 0)

/* Memory that is full of NaN, and followed by more, so that `intact` can tell of a stray write. */
static inline void *dirty(size_t bytes) {
    static unsigned char room[1 << 20] __attribute__((aligned(64)));
    static size_t used;
    size_t whole = (bytes + 319) / 64 * 64;
    return memset(used + whole > sizeof room ? malloc(whole) : room + (used += whole) - whole, 0xFF, whole);
}
static inline int intact(const void *memory, size_t bytes) {
    for (size_t i = 0; i < 256; i++) if (((const unsigned char *)memory)[bytes + i] != 0xFF) return 0;
    return 1;
}
"""


def need(*programs):
    if platform.system() != "Linux" or platform.machine() != "x86_64":
        pytest.skip("needs Linux on x86-64")
    if absent := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {absent[0]}")


def tool(*command, input=None):
    need(command[0]) if isinstance(command[0], str) else None
    done = subprocess.run(command, input=input, capture_output=True, timeout=120)
    assert done.returncode == 0, (done.returncode, done.stderr.decode(), done.stdout[-300:])
    return done.stdout


def shared(name):
    if not (MODELS / name).exists():
        pytest.skip(f"needs {MODELS / name}")
    return MODELS / name


def parsed(folder, text):
    """A graph in ONNX's own notation."""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {text}'), folder / "net.onnx")
    return opsmith.load(folder / "net.onnx")


def run_file(target, source, input=b"", cpu="max"):
    """What a C file prints when it is linked with the objects in its folder and below."""
    objects, program = sorted(source.parent.rglob("*.o")), source.parent / "program"
    if target in boards.BOARDS:
        need(boards.COMPILER, boards.EMULATOR)
        return boards.run(target, boards.build(target, [source, *objects], program, ["-Werror"]), input)
    if target.startswith(("cortex-a", "neon")):
        tool("aarch64-linux-gnu-gcc", *STRICT, "-static", "-pthread", source, *objects, "-o", program)
        return tool("qemu-aarch64", "-cpu", cpu, program, input=input)
    tool("gcc", *STRICT, "-pthread", "-Wl,--fatal-warnings", source, *objects, "-o", program)
    if cpu != "max":
        return tool("qemu-x86_64", "-cpu", cpu, program, input=input)
    return tool(program, input=input)


def run(target, folder, body, *arrays, cpu="max", helpers=""):
    """What `body` PUTs, as the `main` of a program that can GET these arrays."""
    includes = "".join(f'#include "{header}"\n' for header in sorted(folder.rglob("*.h")))
    (folder / "test.c").write_text(f"{_PRELUDE}{includes}{helpers}\nint main(void) {{\n{body}\nreturn 0;\n}}\n")
    return run_file(target, folder / "test.c", b"".join(np.asarray(it).tobytes() for it in arrays), cpu)


def split(content, like):
    """The bytes as arrays like these."""
    assert len(content) == sum(it.nbytes for it in like)
    starts = np.cumsum([0, *(it.nbytes for it in like)])
    return [
        np.frombuffer(content, it.dtype, it.size, at).reshape(it.shape) for it, at in zip(like, starts, strict=False)
    ]
