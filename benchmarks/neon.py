"""How near the inner AArch64 loops come to the peak of llvm-mca's model of each core. Nothing is run or timed.

python -m benchmarks.neon [--loops]
"""

import argparse
import functools
import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm
from opsmith.ir.types import TensorType
from opsmith.ops.conv import Conv
from opsmith.ops.integer_products import IntegerConv
from opsmith.ops.requantize import Requantize, factors
from tests.codegen.listing import innermost_loops
from tests.support import graph_of

# Older releases have a model of few cores, and use the Cortex-A57's for all the big ones.
MCA = shutil.which("llvm-mca-22") or shutil.which("llvm-mca")
MULTIPLY = r"^(fmla|smlal2?|sdot|smmla)\s"
ITERATIONS = 200

# A target, and a core that runs its code.
CORES = (
    ("cortex-a53", "cortex-a53"),
    ("neon", "cortex-a57"),
    ("cortex-a76", "neoverse-n1"),
    ("cortex-a76", "cortex-a55"),
    ("cortex-a76+fp16", "neoverse-n1"),
    ("cortex-a710", "cortex-a710"),
    ("cortex-a710", "neoverse-v2"),
    ("cortex-a710", "cortex-a510"),
)
# Side, input channels, output channels, window and stride.
LAYERS = {"1x1, 56x56x64 to 256": (56, 64, 256, 1, 1), "1x1, 14x14x384 to 96": (14, 384, 96, 1, 1)}
LAYERS["3x3 stride 2, 56x56x64 to 128"] = (56, 64, 128, 3, 2)


class Estimate(NamedTuple):
    model: str
    instruction: str
    share: float  # of the peak


def layer(dtype, side, inputs, outputs, window, stride):
    weight, zero = np.ones((outputs, window, window, inputs), dtype), np.int8(0)
    geometry = {"strides": (stride, stride), "pads": [(window // 2,) * 2] * 2}

    def build(x):
        if dtype == "float32":
            return Conv(**geometry)(x, weight)
        return Requantize()(IntegerConv(**geometry)(x, weight, zero, zero), *factors(np.full(outputs, 1e-3), "twice"))

    return graph_of(build, TensorType(dtype, (1, side, side, inputs)))


@functools.cache
def inner_loop(target, dtype, *sizes):
    """The instructions of the whole tile's loop; those of the remainders have fewer multiplies."""
    backend = CpuBackend(target, checked=False)
    (text,) = backend.lower(layer(dtype, *sizes)).modules.values()
    loop = max(innermost_loops(llvm.assembly(text, backend.target)), key=lambda it: len(it.matching(MULTIPLY)))
    return [line for line in loop.lines if not line.startswith("//")]


def modelled(lines, core):
    """The name of the model that llvm-mca uses for a core, and the cycles of one iteration in it."""
    command = [MCA, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}", "-instruction-info=false"]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return re.search(r" - (\w+?)Unit", report)[1], int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / ITERATIONS


def estimate(lines, core):
    """The peak is a loop of the multiply instruction alone, on enough registers that none waits for another."""
    multiplies = [line for line in lines if re.search(MULTIPLY, line)]
    instruction, operands = multiplies[0].split(maxsplit=1)
    alone = re.sub(r"v\d+", "v0", operands)
    _, peak = modelled([f"{instruction} v{1 + n % 24}{alone[2:]}" for n in range(96)], core)
    model, cycles = modelled(lines, core)
    return Estimate(model, instruction.rstrip("2"), peak / 96 * len(multiplies) / cycles)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loops", action="store_true", help="print each loop too")
    options = parser.parse_args()
    if not MCA:
        raise SystemExit("llvm-mca is missing; Debian's llvm-22 provides it")
    print(subprocess.check_output([MCA, "--version"], text=True).strip().splitlines()[0], end="\n\n")
    print("| Target | Core | Model | Type | Instruction |", " | ".join(LAYERS), "|")
    print("|---" * (5 + len(LAYERS)) + "|")
    for target, core in CORES:
        for dtype in ("float32",) if target.endswith("+fp16") else ("float32", "int8"):
            loops = [inner_loop(target, dtype, *sizes) for sizes in LAYERS.values()]
            found = [estimate(loop, core) for loop in loops]
            cells = f"`{target}`", core, found[0].model, dtype, f"`{found[0].instruction}`"
            print("|", " | ".join([*cells, *(f"{it.share:.0%}" for it in found)]), "|")
            if options.loops:
                print(*(line for loop in loops for line in loop), sep="\n")


if __name__ == "__main__":
    main()
