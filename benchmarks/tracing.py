"""What tracing costs, and how much of an inference its operators account for.

Traced and untraced runs take short turns. Each round gives one ratio of their median times.
"""

import statistics
import time
from collections.abc import Callable

import click

import opsmith
from benchmarks import cases
from opsmith import trace

TURN = 10  # runs


def median_seconds(run: Callable[[], object]) -> float:
    run()  # the first in a recording touches its buffer
    times = []
    for _ in range(TURN):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def spans(recording: trace.Recording) -> tuple[float, float]:
    """The median seconds of an inference, and of its operators together."""
    inferences, sums = [], []
    for name, timestamp, _ in recording.records():
        if name == "zpl_inference_enter":
            inferences.append(0)
            sums.append(0)
        if name.startswith(("zpl_inference", "zpl_tflm")):
            totals = inferences if name.startswith("zpl_inference") else sums
            totals[-1] += timestamp if name.endswith("_exit") else -timestamp
    return statistics.median(inferences[1:]) / 1e9, statistics.median(sums[1:]) / 1e9


def compare(case: cases.Case, threads: int, rounds: int, flush: str) -> dict:
    model = opsmith.compile(case.path, threads=threads)
    off, on, of_inference, of_call = [], [], [], []
    for turn in range(2 * rounds):
        if turn % 4 in (0, 3):  # Neither always goes first.
            off.append(median_seconds(lambda: model.run(case.inputs)))
            continue
        with trace.record(flush=flush) as recording:
            on.append(median_seconds(lambda: model.run(case.inputs)))
        inference, operators = spans(recording)
        of_inference.append(operators / inference)
        of_call.append(operators / on[-1])
    low, middle, high = statistics.quantiles([traced / plain - 1 for traced, plain in zip(on, off, strict=True)])
    return {
        "operators": len(next(iter(recording.outlines.values())).steps),
        "off": statistics.median(off),
        "on": statistics.median(on),
        "cost": (middle, low, high),
        "of_inference": statistics.median(of_inference),
        "of_call": statistics.median(of_call),
    }


@click.command(help=__doc__)
@click.argument("names", metavar="[MODEL]...", nargs=-1, type=click.Choice(cases.available()))
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, default=(1, 2), show_default=True)
@click.option("--rounds", type=click.IntRange(2), default=100, show_default=True)
@click.option("--flush", type=click.Choice(["inference", "request"]), default="inference", show_default=True)
def main(names: tuple[str, ...], thread_counts: tuple[int, ...], rounds: int, flush: str) -> None:
    for name in names or ("mobilenetv2",):
        case = cases.load(name)
        for threads in thread_counts:
            row = compare(case, threads, rounds, flush)
            print(
                f"{name}, threads: {threads}: {1e3 * row['off']:.3f} ms off, {1e3 * row['on']:.3f} ms on: "
                "{:+.2%} (quartiles {:+.2%} to {:+.2%}); ".format(*row["cost"]),
                f"{row['operators']} operators are {row['of_inference']:.2%} of the inference, "
                f"{row['of_call']:.2%} of the call",
                sep="",
                flush=True,
            )


if __name__ == "__main__":
    main()
