"""Executed instructions, RAM and code of the int8 MLPerf Tiny models on QEMU's Cortex-M boards. Nothing is timed.

python -m benchmarks.micro [--model NAME]... [--target CORE]... [--layers]
"""

import argparse
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import opsmith
from benchmarks.cases import recording
from benchmarks.engines import MismatchError
from benchmarks.tflite import FOLDER
from examples.firmware import boards
from opsmith.export import Report, compiling, export, targets
from opsmith.export.rounding import as_micro
from opsmith.ir.graph import Graph
from opsmith.trace.outline import Outline

# The RAM that microTVM with CMSIS-NN reports in MLPerf Tiny 1.0. For ad01 that leaves out the input and the output.
MOST_RAM = {"kws": 17_232, "vww": 64_800, "resnet8": 66_112, "ad01": 1_160 + 640 + 640}
MOST_CODE = 40_000
CORES = ("cortex-m4", "cortex-m55")

FIRMWARE = """
#include "board.h"
#include "net.h"

static _Alignas(16) uint8_t arena[NET_ARENA_BYTES];

#ifdef OPSMITH_TRACE_START
static uint64_t now(void *user) { (void)user; return board_nanoseconds(); }
static void send(void *user, const void *bytes, size_t count) { (void)user; board_write(bytes, count); }
static opsmith_tracer tracer = {.clock = now, .write = send};
static net_context context = {.arena = arena, .arena_bytes = sizeof arena, .tracer = &tracer};
#else
static net_context context = {.arena = arena, .arena_bytes = sizeof arena};
#endif

extern char __stack_top[];

int main(void) {
    char *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    void *input = arena + NET_INPUT0_OFFSET, *output = arena + NET_OUTPUT0_OFFSET;
    board_read(input, NET_INPUT0_BYTES);
    uint64_t start = board_nanoseconds();
    int status = net_run(&context, input, output);
    uint32_t figures[] = {board_nanoseconds() - start, board_stack_used() - (__stack_top - stack)};
    board_write(output, NET_OUTPUT0_BYTES);
    board_write(figures, sizeof figures);
    return status;
}
"""


class Run(NamedTuple):
    report: Report
    instructions: int
    stack_bytes: int  # the most that was in use; the report's figure is a bound
    trace: str


def path_of(model: str) -> Path:
    return FOLDER / f"mlperf_{model}_int8.tflite"


def sample(model: str) -> tuple[Graph, np.ndarray]:
    """The model, fixed to the shape of its stored input, and that input."""
    inputs, _ = recording(path_of(model).with_suffix(".expected.npz"))
    (x,) = inputs.values()
    return opsmith.load(path_of(model), inputs=dict.fromkeys(inputs, x.shape)), x


def multiply_adds(graph: Graph) -> int:
    """Of the convolutions and matrix products, with every tap counted, whether or not it lies in the padding."""
    nodes = (node for node in graph.nodes if getattr(node.op, "op", node.op).kind in ("Conv", "FullyConnected"))
    return sum(node.flops // 2 for node in nodes)


def tflite_micro_output(model: str, x: np.ndarray) -> bytes:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(str(path_of(model)), arena_size=2**21)
    interpreter.set_input(x, 0)
    interpreter.invoke()
    return interpreter.get_output(0).tobytes()


def checked_run(model: str, target: str, trace: str | None = None) -> Run:
    """One inference, with its input and output in the arena."""
    graph, x = sample(model)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        report = export(graph, target, folder, name="net", trace=trace)
        (folder / "firmware.c").write_text(FIRMWARE)
        elf = boards.build(target, [folder / "firmware.c", folder / "net.o"], folder / "firmware.elf")
        sent = boards.run(target, elf, x.tobytes())
    expected = tflite_micro_output(model, x)
    events, output, figures = sent[: -8 - len(expected)], sent[-8 - len(expected) : -8], sent[-8:]
    if output != expected:
        raise MismatchError(f"{model} on {target} differs from TFLite Micro")
    return Run(report, *struct.unpack("<II", figures), events.decode())


def print_layers(model: str, target: str) -> None:
    plan = compiling.lowered(as_micro(sample(model)[0]), targets.resolve(target), 1).plan
    outline = Outline.from_text(plan.notes.outline).sized({})
    _, *times, _ = (int(line.split()[0][1:]) for line in checked_run(model, target, "text").trace.splitlines())
    for step, start, end in zip(outline.steps, times[::2], times[1::2], strict=True):
        shapes = (outline.tensors[n].shape[1:] for n in (step.inputs[0], step.outputs[0]))
        sizes = " to ".join("x".join(map(str, shape)) for shape in shapes)
        print(f"    {step.kernel or step.tag:<20} {sizes:<22} {end - start:>10,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", action="append", choices=MOST_RAM)
    parser.add_argument("--target", action="append", choices=boards.BOARDS)
    parser.add_argument("--layers", action="store_true", help="count each layer too, in a traced build")
    options = parser.parse_args()
    if problem := boards.missing() or (not FOLDER.is_dir() and f"the models must be in {FOLDER}"):
        raise SystemExit(problem)
    print("| Model | Core | Multiply-adds | Instructions | For each | Arena | Stack | RAM | Code | Flash |")
    print("|---|---" + "|--:" * 8 + "|")
    for model in options.model or MOST_RAM:
        work = multiply_adds(sample(model)[0])
        for target in options.target or CORES:
            report, instructions, *_ = checked_run(model, target)
            sizes = report.arena_bytes, report.stack_bytes, report.ram_bytes, report.code_bytes, report.flash_bytes
            counts = f"{work:,}", f"{instructions:,}", f"{instructions / work:.2f}"
            print("|", " | ".join([model, target, *counts, *(f"{size:,}" for size in sizes)]), "|", flush=True)
            if options.layers:
                print_layers(model, target)


if __name__ == "__main__":
    main()
