"""Builds a small ELF file, and asks binutils what is in it."""

import subprocess

from tests.export.programs import need

SOURCE = """
namespace tflite { struct Interpreter { int Invoke(int n); }; int Interpreter::Invoke(int n) { return n * 3; } }
int twice(int n) { return 2 * n; }
float twice(float x) { return 2 * x; }
extern "C" { char z_main_stack[1024], z_malloc_heap[64], other[500]; void _start() { for (;;) twice(other[0]); } }
"""


def build(folder, *models):
    """Its path, and its symbols' addresses. The models' bytes are `model0`, `model1` and so on."""
    need("g++", "nm")
    held = "".join(
        rf'asm(".section .rodata\n.globl model{n}\nmodel{n}: .incbin \"{path}\"\n.text");'
        for n, path in enumerate(models)
    )
    (folder / "app.cc").write_text(SOURCE + held)
    flags = ["-nostdlib", "-static", "-fno-pie", "-no-pie", "-fno-stack-protector", "-fno-exceptions"]
    subprocess.run(["g++", *flags, "app.cc", "-o", "app.elf"], cwd=folder, check=True)
    listing = subprocess.check_output(["nm", "--demangle", folder / "app.elf"], text=True)
    return folder / "app.elf", {line.split(" ", 2)[2]: int(line.split()[0], 16) for line in listing.splitlines()}
