"""Exports many graphs, links them into one program, and runs that under QEMU on the least processor that will do."""

import shutil
import subprocess

import numpy as np
import pytest

import opsmith
from opsmith.export import c_text, export
from opsmith.ir.dims import Expr

# An instruction that the emulated processor lacks ends the program, so these also show that none is used.
_ARM = "aarch64-linux-gnu-gcc", "qemu-aarch64"
CORES = ("cortex-a53", "neon", "cortex-a76", "cortex-a710")
MACHINES = {
    "cortex-a53": (*_ARM, "cortex-a53"),
    "neon": (*_ARM, "cortex-a72"),
    "cortex-a76": (*_ARM, "cortex-a76"),
    "cortex-a76+fp16": (*_ARM, "cortex-a76"),
    "cortex-a710": (*_ARM, "max,sve=off,pauth=off"),
    "x86-64": ("x86_64-linux-gnu-gcc", "qemu-x86_64", "qemu64"),
}

_PRELUDE = """\
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
enum { ARENA = 1 << 27, POISONED = 1 << 18 };
static _Alignas(64) char arena[ARENA];
static void *room(size_t bytes) { return memset(malloc(bytes + 1), 0xFF, bytes + 1); }
static void *input(size_t bytes) {
    void *memory = room(bytes);
    if (fread(memory, 1, bytes, stdin) != bytes) exit(2);
    return memory;
}
static void check(const char *name, int status) {
    if (status) fprintf(stderr, "%s gave status %d", name, status), exit(1);
}
"""


class Batch:
    def __init__(self, target, folder):
        self.target, self.folder = target, folder
        self.compiler, self.emulator, self.cpu = MACHINES[target]
        for tool in self.compiler, self.emulator:
            if not shutil.which(tool):
                pytest.skip(f"{tool} is missing; Debian's qemu-user and gcc-aarch64-linux-gnu provide these")
        self.names, self.calls, self.inputs, self.likes = [], [], [], []

    def add(self, graph, *runs):
        """Each run is the inputs, and arrays with the types and shapes of the outputs."""
        name = f"net{len(self.names)}"
        export(graph, self.target, self.folder, name=name)
        self.names.append(name)
        header = (self.folder / f"{name}.h").read_text()
        for inputs, likes in runs:
            sizes = {
                c_text.identifier(f"dim {dim.name}"): size
                for value, array in zip(graph.inputs.values(), inputs, strict=True)
                for dim, size in zip(value.shape, array.shape, strict=True)
                if isinstance(dim, Expr) and dim.name
            }
            fields = "".join(f", .{field} = {size}" for field, size in sizes.items())
            # An output whose size depends on data comes back as a pointer.
            outputs = [f"(void *)&y{n}" if f"{name}_output{n}_t **" in header else f"y{n}" for n in range(len(likes))]
            arguments = ", ".join(["&context", *(f"x{n}" for n in range(len(inputs))), *outputs])
            lines = [
                f"{name}_context context = {{.arena = memset(arena, 0xFF, POISONED), .arena_bytes = ARENA{fields}}};",
                *(f"void *x{n} = input({x.nbytes});" for n, x in enumerate(inputs)),
                *(f"void *y{n} = room({y.nbytes});" for n, y in enumerate(likes)),
                f'check("{name}", {name}_run({arguments}));',
                *(f"fwrite(y{n}, 1, {y.nbytes}, stdout);" for n, y in enumerate(likes)),
            ]
            self.calls.append("\n".join(["{", *lines, "}"]))
            self.inputs += [x.tobytes() for x in inputs]
            self.likes.append(likes)

    def run(self):
        """The outputs of every run, in order."""
        includes = "".join(f'#include "{name}.h"\n' for name in self.names)
        (self.folder / "batch.c").write_text("\n".join([_PRELUDE, includes, "int main(void) {", *self.calls, "}\n"]))
        objects = [f"{name}.o" for name in self.names]
        subprocess.run([self.compiler, "-static", "batch.c", *objects, "-o", "batch"], cwd=self.folder, check=True)
        command = [self.emulator, "-cpu", self.cpu, self.folder / "batch"]
        done = subprocess.run(command, input=b"".join(self.inputs), capture_output=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, b"")
        results, offset = [], 0
        for likes in self.likes:
            results.append([])
            for like in likes:
                results[-1].append(np.frombuffer(done.stdout, like.dtype, like.size, offset).reshape(like.shape))
                offset += like.nbytes
        assert offset == len(done.stdout)
        return results

    def disassembly(self):
        command = [self.compiler.replace("gcc", "objdump"), "-d", *(f"{name}.o" for name in self.names)]
        return subprocess.check_output(command, cwd=self.folder, text=True)


class Emulated:
    """Stands in for a compiled model, so that a test written for the host can run on another processor."""

    def __init__(self, graph, target, folder):
        self.graph, self.target, self.folder = graph, target, folder

    def __call__(self, *arrays):
        results = list(self.run(dict(zip(self.graph.inputs, arrays, strict=True))).values())
        return results if len(results) > 1 else results[0]

    def run(self, inputs):
        likes = opsmith.compile(self.graph, backends=["ref"]).run(inputs)
        batch = Batch(self.target, self.folder)
        batch.add(self.graph, ([np.asarray(inputs[name]) for name in self.graph.inputs], list(likes.values())))
        return dict(zip(likes, batch.run()[0], strict=True))
