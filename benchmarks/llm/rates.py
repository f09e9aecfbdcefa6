"""Tokens a second, in prefill and in decoding. The engines take turns, and neither samples nor tokenizes."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.engines import OURS, MismatchError
from benchmarks.latency import wait_until_idle
from benchmarks.llm.engines import ENGINES, PEER
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.tools.limits import memory_bandwidth

PROMPT = 512
LONG_CONTEXT = 2000
TASKS = ("decode", f"prefill {PROMPT}", f"decode at {LONG_CONTEXT}")
_DECODED = 16  # tokens in a turn
_LEAST_CORRELATION = 0.98  # each engine rounds activations in its own way; a wrong layer gives under 0.9


def compare(path: Path, threads: int, rounds: int, tasks: tuple[str, ...] = TASKS) -> list[dict]:
    sessions = {engine: start(path, threads) for engine, start in ENGINES.items()}
    ids = np.random.default_rng(0).integers(100, 10_000, LONG_CONTEXT + _DECODED + 1).tolist()

    def check(length: int) -> None:
        """Leaves `length` tokens in each cache, after comparing the logits of their prefill and of one more step."""
        logits = []
        for session in sessions.values():
            session.truncate(0)
            logits.append([session.feed(part).copy() for part in (ids[:length], ids[length : length + 1])])
        for first, second in zip(*logits, strict=True):
            check_logits(f"{path.name}, after {length} tokens", first, second)

    def prefill(session) -> float:
        session.truncate(0)
        return _seconds(session.feed, ids[:PROMPT]) / PROMPT

    def decode(session, length: int) -> float:
        session.truncate(length)
        return median(_seconds(session.feed, [token]) for token in ids[length : length + _DECODED])

    rows = {}
    check(32)
    if TASKS[0] in tasks:
        rows[TASKS[0]] = row = _take_turns(sessions, lambda session: decode(session, 0), 3 * rounds)
        row["bandwidth_share"] = row["rates"][OURS] * weight_bytes(path) / memory_bandwidth(threads)
    if TASKS[1] in tasks:
        check(PROMPT)
        rows[TASKS[1]] = _take_turns(sessions, prefill, rounds)
    if TASKS[2] in tasks:
        check(LONG_CONTEXT)
        rows[TASKS[2]] = _take_turns(sessions, lambda session: decode(session, LONG_CONTEXT), 3 * rounds)
    return [{"model": path.stem, "threads": threads, "task": task} | row for task, row in rows.items()]


def check_logits(subject: str, first: np.ndarray, second: np.ndarray) -> None:
    if not (correlation := np.corrcoef(first, second)[0, 1]) >= _LEAST_CORRELATION:
        raise MismatchError(f"{subject}: the logits correlate by {correlation:.3f}")


def weight_bytes(path: Path) -> int:
    """With a tied embedding, a token reads them all."""
    return sum(tensor.nbytes for tensor in open_checkpoint(path).tensors.values())


def _seconds(feed: Callable, ids: list[int]) -> float:
    start = time.perf_counter()
    feed(ids)
    return time.perf_counter() - start


def _take_turns(sessions: dict, turn: Callable, rounds: int) -> dict:
    times, order = {engine: [] for engine in sessions}, list(sessions)
    for _ in range(rounds):
        for engine in order:
            wait_until_idle()
            times[engine].append(turn(sessions[engine]))
        order.reverse()
    ratios = [theirs / ours for theirs, ours in zip(times[PEER], times[OURS], strict=True)]
    return {
        "rates": {engine: 1 / median(each) for engine, each in times.items()},
        "ratio": {"median": median(ratios), "low": min(ratios), "high": max(ratios)},
    }
