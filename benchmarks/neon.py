"""How near the inner AArch64 loops come to the peak of llvm-mca's model of each core. Nothing is run or timed.

python -m benchmarks.neon [--loops]
"""

import argparse
import functools
import re
import shutil
import subprocess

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
ITERATIONS = 100

# Each target, and cores that run its code: one for each model of Arm's own designs, then some of other makers.
CORES = {
    "cortex-a53": ("cortex-a53",),
    "neon": ("cortex-a57", "kryo", "thunderx2t99"),
    "cortex-a76": ("cortex-a55", "neoverse-n1", "apple-m1", "exynos-m5", "tsv110"),
    "cortex-a76+fp16": ("neoverse-n1",),
    "cortex-a710": (
        *("cortex-a320", "cortex-a510", "cortex-a710", "neoverse-n3", "neoverse-v1", "neoverse-v2", "neoverse-v3"),
        "ampere1",
    ),
}
# Side, input channels, output channels, window and stride.
LAYERS = {"1x1, 56x56x64 to 256": (56, 64, 256, 1, 1), "1x1, 14x14x384 to 96": (14, 384, 96, 1, 1)}
LAYERS["3x3 stride 2, 56x56x64 to 128"] = (56, 64, 128, 3, 2)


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


@functools.cache
def cycles(core, *lines):
    """Of one iteration."""
    views = "-instruction-info=false", "-resource-pressure=false"
    command = [MCA, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}", *views]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / ITERATIONS


def share_of_peak(lines, core):
    """The peak is a loop of the multiply instruction alone, on enough registers that none waits for another."""
    multiplies = [line for line in lines if re.search(MULTIPLY, line)]
    instruction, operands = multiplies[0].split(maxsplit=1)
    alone = re.sub(r"v\d+", "v0", operands)
    fewest = cycles(core, *(f"{instruction} v{1 + n % 31}{alone[2:]}" for n in range(93))) / 93
    return fewest * len(multiplies) / cycles(core, *lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loops", action="store_true", help="print each loop too")
    options = parser.parse_args()
    if not MCA:
        raise SystemExit("llvm-mca is missing; Debian's llvm-22 provides it")
    print(subprocess.check_output([MCA, "--version"], text=True).strip().splitlines()[0], end="\n\n")
    print("Layers:", "; ".join(LAYERS), end="\n\n")
    print("| Target | Core | Float | Int8 |\n|---|---|---|---|")
    for target, cores in CORES.items():
        dtypes = ("float32",) if target.endswith("+fp16") else ("float32", "int8")
        loops = [[inner_loop(target, dtype, *sizes) for sizes in LAYERS.values()] for dtype in dtypes]
        for core in cores:
            cells = [", ".join(f"{share_of_peak(loop, core):.0%}" for loop in own) for own in loops]
            print(f"| `{target}` | {core} |", " | ".join([*cells, ""][:2]), "|", flush=True)
        if options.loops:
            print(*(line for own in loops for loop in own for line in loop), sep="\n")


if __name__ == "__main__":
    main()
