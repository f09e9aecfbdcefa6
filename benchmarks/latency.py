"""The time of one inference. Engines take short turns, so that a machine's drift falls on all of them alike."""

import textwrap
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.cases import Case
from benchmarks.engines import ENGINES, OURS, Arrays, MismatchError, check
from opsmith.tools.benchmark import measure

TURN_SECONDS = 0.25


def compare(case: Case, peers: tuple[str, ...], threads: int, rounds: int) -> dict:
    """Median milliseconds for each engine, and each peer's time over ours as the median and range of the rounds.

    An engine that cannot run the model, or gives a wrong answer, is listed under `failures` and is not timed.
    """

    def judge(_: str, outputs: Arrays) -> None:
        check("wrong answer", outputs, case.expected, case.tolerance)

    calls, failures = admitted(dict.fromkeys((OURS, *peers), case.path), case.inputs, threads, judge)
    return timed(case.name, calls, threads, rounds) | {"failures": failures}


def admitted(
    files: dict[str, Path], inputs: Arrays, threads: int, judge: Callable[[str, Arrays], None]
) -> tuple[dict[str, Callable], dict[str, str]]:
    """A call for each engine that gets its file right, and for each of the others the reason."""
    calls, failures = {}, {}
    for engine, file in files.items():
        try:
            call = partial(ENGINES[engine](file, threads), inputs)
            judge(engine, call())
            calls[engine] = call
        except MismatchError as error:
            failures[engine] = str(error)
        except Exception as error:  # Each engine has exceptions of its own.
            failures[engine] = f"cannot run it: {textwrap.shorten(str(error), 300)}"
    return calls, failures


def timed(name: str, calls: dict, threads: int, rounds: int) -> dict:
    times = take_turns(calls, rounds) if calls else {}
    ratios = {
        peer: [theirs / ours for theirs, ours in zip(times[peer], times[OURS], strict=True)]
        for peer in times
        if peer != OURS and OURS in times
    }
    return {
        "model": name,
        "threads": threads,
        "failures": {},
        "milliseconds": {engine: 1e3 * median(turns) for engine, turns in times.items()},
        "ratios": {
            peer: {"median": median(each), "low": min(each), "high": max(each)} for peer, each in ratios.items()
        },
    }


def take_turns(calls: dict, rounds: int) -> dict[str, list[float]]:
    """Each call's median seconds in each round. The order rotates."""
    times = {name: [] for name in calls}
    order = list(calls)
    for _ in range(rounds):
        for name in order:
            wait_until_idle()
            times[name].append(measure(calls[name], TURN_SECONDS).median)
        order.append(order.pop(0))
    return times


def wait_until_idle() -> None:
    """Wait for the last engine's threads to stop spinning.

    Turning the spinning off would slow that engine, and starting at once would slow the next one.
    `measure` then warms up, so that no engine is timed while its threads wake or its weights return to the cache.
    """
    pause = 0.02
    for _ in range(250):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
    raise RuntimeError("some threads are still busy after five seconds, and would distort the times")
