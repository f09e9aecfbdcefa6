"""What a tenfold batch, image or sequence costs, over what the work grows: `python -m benchmarks.growth`."""

import json
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import click
import numpy as np

import opsmith
from opsmith import ops
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir import dims

WIDTH, HEADS = 256, 4
TURN_SECONDS = 0.1
Sizes = dict[str, int]


def _weights() -> Callable[..., np.ndarray]:
    rng = np.random.default_rng(0)
    return lambda *shape, terms: rng.standard_normal(shape, np.float32) / np.float32(terms**0.5)


def cnn(batch: int | str = "batch", height: int | str = "height", width: int | str = "width") -> opsmith.Graph:
    """A stem, pooling, a residual block and an inverted one."""
    builder, weight = opsmith.GraphBuilder("cnn"), _weights()

    def conv(x, outputs: int, side: int, stride: int = 1, groups: int = 1):
        inputs, pads = x.shape[-1] // groups, [(side // 2, side // 2)] * 2
        kernel = weight(outputs, side, side, inputs, terms=side * side * inputs / 2)
        return ops.relu(ops.conv(x, kernel, strides=(stride, stride), pads=pads, groups=groups))

    x = ops.max_pool(conv(builder.input("x", "float32", (batch, height, width, 3)), 32, 3, stride=2), (2, 2), (2, 2))
    x = x + conv(conv(x, 32, 3), 32, 3)
    x = conv(conv(conv(x, 128, 1), 128, 3, stride=2, groups=128), 64, 1)
    builder.output("y", ops.mean(conv(x, 64, 3), (1, 2)) @ weight(64, 10, terms=64))
    return builder.build()


def transformer(length: int | str = "length") -> opsmith.Graph:
    """Two encoder layers, whose attention is spelt out as exporters do."""
    builder, weight = opsmith.GraphBuilder("transformer"), _weights()

    def linear(x, outputs: int):
        return x @ weight(x.shape[-1], outputs, terms=x.shape[-1])

    x = builder.input("x", "float32", (1, length, WIDTH))
    for _ in range(2):
        q, k, v = (linear(x, WIDTH).reshape(1, x.shape[1], HEADS, WIDTH // HEADS).swapaxes(1, 2) for _ in range(3))
        mixed = ops.softmax(q @ k.swapaxes(2, 3) * (WIDTH // HEADS) ** -0.5) @ v
        x = ops.standardize(x + linear(mixed.swapaxes(1, 2).reshape(*x.shape), WIDTH))
        x = ops.standardize(x + linear(ops.gelu(linear(x, 4 * WIDTH)), WIDTH))
    builder.output("y", x)
    return builder.build()


class Case(NamedTuple):
    graph: Callable[..., opsmith.Graph]  # with free dimensions, but for those that it is given
    usual: Sizes
    large: Sizes


_IMAGE = {"batch": 1, "height": 128, "width": 128}
CASES = {
    "CNN by batch": Case(cnn, _IMAGE, _IMAGE | {"batch": 10}),
    "CNN by image side": Case(cnn, _IMAGE, _IMAGE | {"height": 1280, "width": 1280}),
    "transformer by sequence": Case(transformer, {"length": 128}, {"length": 1280}),
}


def flops(graph: opsmith.Graph, sizes: Sizes) -> int:
    return sum(dims.evaluate(node.flops, sizes) for node in graph.nodes)


def arena_bytes(graph: opsmith.Graph, sizes: Sizes, threads: int) -> int:
    return CpuBackend().lower(graph).plan.arena_bytes(sizes, threads)


def compare(case: Case, is_fixed: bool, threads: int, rounds: int) -> dict[str, float]:
    """How many times the work, the time and the arena grow. The two sizes take turns."""
    ends = [(case.graph(**sizes) if is_fixed else case.graph(), sizes) for sizes in (case.usual, case.large)]
    calls = []
    for graph, sizes in ends:
        x = np.random.default_rng(0).standard_normal(graph.inputs["x"].type.sized(sizes), np.float32)
        calls.append((model := opsmith.compile(graph, backends=["cpu"], threads=threads), x))
        y = model(x)
        if sizes is case.usual:
            np.testing.assert_allclose(y, opsmith.compile(graph, backends=["ref"])(x), atol=1e-3 * np.abs(y).max())
    turns = [[_seconds(*call) for call in calls] for _ in range(rounds)]
    return {
        "work": flops(*ends[1]) / flops(*ends[0]),
        "time": median(large / usual for usual, large in turns),
        "arena": arena_bytes(*ends[1], threads) / arena_bytes(*ends[0], threads),
    }


def _seconds(model: opsmith.Model, x: np.ndarray) -> float:
    times = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        model(x)
        times.append(time.perf_counter() - start)
    return median(times)


@click.command()
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, default=(1, 2), show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=7, show_default=True, help="Turns for each size.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def main(thread_counts: tuple[int, ...], rounds: int, as_json: bool) -> None:
    """Grow each model's input tenfold, with free dimensions and with shapes that are fixed when it compiles."""
    rows = [
        {"case": name, "shapes": shapes, "threads": threads} | compare(case, shapes == "fixed", threads, rounds)
        for name, case in CASES.items()
        for shapes in ("free", "fixed")
        for threads in thread_counts
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    click.echo(f"{'':25}{'shapes':>8}{'threads':>9}{'work grows':>12}{'time / work':>13}{'arena / work':>14}")
    for row in rows:
        figures = f"{row['work']:12.1f}{row['time'] / row['work']:13.2f}{row['arena'] / row['work']:14.2f}"
        click.echo(f"{row['case']:25}{row['shapes']:>8}{row['threads']:9}{figures}")


if __name__ == "__main__":
    main()
