"""`opencl` beside CLBlast on the same device, and beside `cpu`.

The products are those of ResNet-18, MobileNetV2 and MiniLM, with a convolution counted as the product that im2col
would give. Our time is a whole call of a model, from arrays to an array. CLBlast's buffers are on the device already,
its scratch is made beforehand, and it is given whichever layout of the right operand it is faster with. Neither side
is tuned for the device, unless OPSMITH_OPENCL_TUNING is set.
"""

import ctypes
import ctypes.util
import json
import math
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

import click
import numpy as np
import pyopencl as cl

import opsmith
from benchmarks import cases, latency
from benchmarks.engines import check
from opsmith.backends.opencl import OpenCLBackend
from opsmith.ir.graph import Graph, Value
from opsmith.ir.types import TensorType
from opsmith.ops.conv import Conv
from opsmith.ops.matmul import MatMul
from opsmith.tools.benchmark import measure

MODELS = ("resnet18", "mobilenetv2", "minilm_128")
TURN_SECONDS = 0.04
ROW_MAJOR, AS_IT_IS, TRANSPOSED = map(ctypes.c_int, (101, 111, 112))
ONE, ZERO = ctypes.c_float(1), ctypes.c_float(0)


class Sizes(NamedTuple):
    count: int
    rows: int
    columns: int
    depth: int


def products(case: cases.Case) -> list[Sizes]:
    found = []
    for node in opsmith.load(case.path, inputs={name: x.shape for name, x in case.inputs.items()}).nodes:
        if isinstance(node.op, MatMul) or (isinstance(node.op, Conv) and node.op.groups == 1):
            (*rows, columns), right = node.outputs[0].shape, node.inputs[1].shape
            count = 1 if isinstance(node.op, Conv) else math.prod(right[:-2])
            found.append(Sizes(count, math.prod(rows) // count, columns, math.prod(right) // count // columns))
    return list(dict.fromkeys(found))


class CLBlast:
    def __init__(self, queue: cl.CommandQueue) -> None:
        if not (path := ctypes.util.find_library("clblast")):
            raise click.ClickException("CLBlast is missing; Debian's libclblast-dev provides it")
        self.library, self.queue = ctypes.CDLL(path), queue

    def product(self, a: np.ndarray, b: np.ndarray, transposed: bool) -> tuple[Callable[[], None], Callable]:
        """A call that multiplies and waits, and one that fetches the result."""
        (count, m, k), n = a.shape, b.shape[-1]
        y = np.zeros((count, m, n), np.float32)
        arrays = a, np.ascontiguousarray(b.swapaxes(1, 2)) if transposed else b, y
        left, right, result = (cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for x in arrays)
        pitch, head = k if transposed else n, (ROW_MAJOR, AS_IT_IS, TRANSPOSED if transposed else AS_IT_IS, m, n, k)
        queue = ctypes.byref(ctypes.c_void_p(self.queue.int_ptr))
        if count > 1:
            operands = (left, 0, k, m * k, right, 0, pitch, k * n, ZERO, result, 0, n, m * n)
            name, arguments = "SgemmStridedBatched", (*head, ONE, *operands, count, queue, None)
        elif m == 1:
            matrix = (AS_IT_IS, n, k) if transposed else (TRANSPOSED, k, n)
            operands = (right, 0, pitch, left, 0, 1, ZERO, result, 0, 1)
            name, arguments = "Sgemv", (ROW_MAJOR, *matrix, ONE, *operands, queue, None)
        else:
            nbytes = ctypes.c_size_t()
            self._bound("SGemmTempBufferSize", *head, 0, k, 0, pitch, 0, n, queue, ctypes.byref(nbytes))()
            scratch = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, max(nbytes.value, 4))
            operands = (left, 0, k, right, 0, pitch, ZERO, result, 0, n)
            name, arguments = "SgemmWithTempBuffer", (*head, ONE, *operands, queue, None, scratch)

        def fetch() -> np.ndarray:
            cl.enqueue_copy(self.queue, y, result)
            return y

        return self._bound(name, *arguments), fetch

    def _bound(self, name: str, *arguments: object) -> Callable[[], None]:
        function = getattr(self.library, f"CLBlast{name}")
        words = [
            ctypes.c_void_p(x.int_ptr) if isinstance(x, cl.Buffer) else ctypes.c_size_t(x) if type(x) is int else x
            for x in arguments
        ]

        def call(_buffers_stay_alive: tuple = arguments) -> None:
            if status := function(*words):
                raise click.ClickException(f"CLBlast's {name} failed with status {status}")
            self.queue.finish()

        return call


def compare_product(sizes: Sizes, backend: OpenCLBackend, peer: CLBlast, rounds: int) -> dict:
    rng = np.random.default_rng(0)
    a = rng.standard_normal((sizes.count, sizes.rows, sizes.depth), np.float32)
    b = rng.standard_normal((sizes.count, sizes.depth, sizes.columns), np.float32)
    left, right = (Value(TensorType.of(x), name) for name, x in (("a", a), ("b", b)))
    graphs = Graph({"a": left}, {"y": left @ b}), Graph({"a": left, "b": right}, {"y": left @ right})
    backend.preload(graphs)
    packed, unpacked = (opsmith.compile(graph, backends=[backend]) for graph in graphs)
    calls = {"constant": partial(packed, a), "variable": partial(unpacked, a, b)}
    results = {name: call() for name, call in calls.items()}
    layouts = [peer.product(a, b, transposed) for transposed in (False, True)]
    calls["clblast"], fetch = min(layouts, key=lambda layout: measure(layout[0], TURN_SECONDS).median)
    results["clblast"] = fetch()
    expected = {"y": (a.astype(np.float64) @ b).astype(np.float32)}
    for name, result in results.items():
        check(name, {"y": result}, expected, cases.TOLERANCE)

    latency.wait_until_idle()  # NumPy's threads spin for a while after the reference product
    turns = [{name: measure(call, TURN_SECONDS).median for name, call in calls.items()} for _ in range(rounds)]
    seconds = {name: median(turn[name] for turn in turns) for name in calls}
    return {"sizes": sizes, "gflops": {name: 2e-9 * math.prod(sizes) / time for name, time in seconds.items()}}


def compare_model(case: cases.Case, backend: OpenCLBackend, rounds: int) -> dict:
    graph, calls = opsmith.load(case.path, inputs={name: x.shape for name, x in case.inputs.items()}), {}
    for name, each in ("opencl", backend), ("cpu", "cpu"):
        calls[name] = partial(opsmith.compile(graph, backends=[each]).run, case.inputs)
        check(name, calls[name](), case.expected, case.tolerance)
    return {name: 1e3 * median(turns) for name, turns in latency.take_turns(calls, rounds).items()}


@click.command()
@click.option("--section", "sections", type=click.Choice(["models", "products"]), multiple=True)
@click.option("--model", "names", type=click.Choice(cases.available()), multiple=True, default=MODELS)
@click.option("--device", help="As in OPSMITH_OPENCL_DEVICE.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def main(sections: tuple, names: tuple, device: str | None, rounds: int, as_json: bool) -> None:
    """Time whole models on `opencl` and `cpu`, and their float32 products on `opencl` and CLBlast."""
    backend = OpenCLBackend(device)
    say = partial(click.echo, err=as_json)
    results = {"device": str(backend.device), "models": {}, "products": []}
    say(results["device"])
    for case in map(cases.load, names):
        say(f"\n{case.name}")
        if "models" in sections or not sections:
            times = results["models"][case.name] = compare_model(case, backend, rounds)
            ratio = times["opencl"] / times["cpu"]
            say(f"opencl {times['opencl']:.1f} ms, cpu {times['cpu']:.1f} ms: {ratio:.2f} times")
        if "products" in sections or not sections:
            say(f"{'count x rows x columns x depth':32}{'GFLOPS: constant':>18}{'variable':>10}{'CLBlast':>10}")
            for sizes in products(case):
                row = compare_product(sizes, backend, CLBlast(backend.device.queue()), rounds)
                results["products"].append({"model": case.name} | row)
                say("{:32}{:18.1f}{:10.1f}{:10.1f}".format(" x ".join(map(str, sizes)), *row["gflops"].values()))
    if rates := [row["gflops"] for row in results["products"]]:
        say(f"\nOver CLBlast's speed, in {len(rates)} products:")
        for name in "constant", "variable":
            ratios = [rate[name] / rate["clblast"] for rate in rates]
            say(f"{name}: least {min(ratios):.2f}, median {median(ratios):.2f} times")
    if as_json:
        click.echo(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
