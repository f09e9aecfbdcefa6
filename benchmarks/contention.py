"""What threads cost on a crowded machine: the time at each thread count over one thread's, under the same load.

Times are means, since a median would hide the runs that stall. It needs Linux, to confine itself to two cores or one.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

import opsmith
from benchmarks.processes import in_a_fresh_process
from opsmith import ops

THREADS = (1, 2, 4, 8, 16)
LOADS = {"idle": (2, 0), "one neighbour": (2, 1), "two neighbours": (2, 2), "one core": (1, 0)}  # cores, neighbours
MODELS = {"small": (14, 32), "large": (56, 128)}  # the side and the channels of an image
LAYERS = 8
TURN_SECONDS = 0.2
LIMIT = 1.5
NEIGHBOUR = "import os, sys\nprint(flush=True)\nwhile os.getppid() == int(sys.argv[1]): sum(range(10_000))"


def network(side: int, channels: int) -> opsmith.Graph:
    rng, builder = np.random.default_rng(0), opsmith.GraphBuilder("convolutions")
    x = builder.input("x", "float32", (1, side, side, channels))
    for _ in range(LAYERS):
        weight = rng.standard_normal((channels, 3, 3, channels), np.float32) / (2 * channels**0.5)
        x = ops.relu(ops.conv(x, weight, pads=[(1, 1)] * 2))
    builder.output("y", x)
    return builder.build()


@contextmanager
def neighbours(count: int) -> Iterator[None]:
    """Busy processes on this one's cores. Each also ends if this one is killed."""
    with ExitStack() as stack:
        for _ in range(count):
            command = [sys.executable, "-S", "-c", NEIGHBOUR, str(os.getpid())]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def mean_seconds(call: Callable[[], object]) -> float:
    start, runs = time.perf_counter(), 0
    while (passed := time.perf_counter() - start) < TURN_SECONDS or not runs:
        call()
        runs += 1
    return passed / runs


def measure(cores: int, busy: int, rounds: int) -> dict[str, dict[int, float]]:
    """Each model's seconds at each thread count. The counts take turns, and their order rotates."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    seconds = {}
    for name, (side, channels) in MODELS.items():
        graph = network(side, channels)
        x = np.random.default_rng(1).standard_normal((1, side, side, channels), np.float32)
        calls = {count: partial(opsmith.compile(graph, backends=["cpu"], threads=count), x) for count in THREADS}
        for call in calls.values():
            np.testing.assert_array_equal(call(), calls[1]())
        seconds[name] = dict.fromkeys(THREADS, 0.0)
        with neighbours(busy):
            for number in range(rounds):
                for count in np.roll(THREADS, number).tolist():
                    seconds[name][count] += mean_seconds(calls[count]) / rounds
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.contention", description=__doc__)
    parser.add_argument("--rounds", type=int, default=len(THREADS), help="turns for each thread count")
    rounds, worst = parser.parse_args().rounds, 0.0
    if not hasattr(os, "sched_setaffinity"):
        parser.error("this needs Linux")
    print("| Load | Model | 1 thread, ms |", *(f"{count} threads |" for count in THREADS[1:]))
    print("|---" * (len(THREADS) + 2) + "|")
    for load, (cores, busy) in LOADS.items():
        for name, seconds in in_a_fresh_process(measure, cores, busy, rounds).items():
            ratios = [seconds[count] / seconds[1] for count in THREADS[1:]]
            worst = max(worst, *ratios)
            print(f"| {load} | {name} | {1e3 * seconds[1]:.2f} |", *(f"{it:.2f} |" for it in ratios), flush=True)
    print(f"\nThe worst ratio is {worst:.2f}; the limit is {LIMIT}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
