"""Runs files on Debian's Arm NN 20.08. It is a child process, since a bad file can crash it.

To hold the new layout to a later release too, build runner.cpp against that, and set OPSMITH_TEST_NEWER_ARMNN to the
program and its folder of backends, with a space between them.
"""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

BACKENDS = next(Path("/usr/lib").glob("*/armnn22/Arm_CpuRef_backend.so"), None)
HEADER = Path("/usr/include/armnnDeserializer/IDeserializer.hpp")
NEWER = os.environ.get("OPSMITH_TEST_NEWER_ARMNN", "").split()


class RefusedError(Exception):
    pass


def built(folder):
    """The command that starts Arm NN 20.08."""
    if not (BACKENDS and HEADER.exists() and shutil.which("g++")):
        pytest.skip("it needs Debian's g++, libarmnn-dev and libarmnn-cpuref-backend22")
    source, program = Path(__file__).with_name("runner.cpp"), folder / "runner"
    subprocess.run(["g++", "-std=c++17", source, "-o", program, "-larmnn", "-larmnnSerializer"], check=True)
    return [program, BACKENDS.parent]


class ArmNN:
    def __init__(self, command, folder):
        self._command, self._folder, self._process = command, folder, None

    def run(self, content, inputs, outputs):
        """`inputs` are arrays, and `outputs` anything with a dtype and a shape, both by binding id."""
        if self._process is None:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        (self._folder / "model.armnn").write_bytes(content)
        for id, array in inputs.items():
            (self._folder / f"in{id}").write_bytes(array.tobytes())
        print(f"{self._folder}\t", len(inputs), *inputs, len(outputs), *outputs, file=self._process.stdin, flush=True)
        answer = next((line for line in self._process.stdout if line.startswith("answer: ")), None)
        if answer is None:
            self.close()
        if answer != "answer: ok\n":
            raise RefusedError(answer or "it crashed")
        return {id: np.fromfile(self._folder / f"out{id}", it.dtype).reshape(it.shape) for id, it in outputs.items()}

    def close(self):
        if self._process:
            self._process.communicate()
            self._process = None
