"""The rows of the tables: each model's time beside the peers', and how it starts."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import opsmith
from benchmarks import gguf_files, latency
from benchmarks.engines import OURS, MismatchError
from benchmarks.headline import limits
from benchmarks.headline.contests import Contest
from benchmarks.llm import rates
from benchmarks.llm.engines import PEER as LLAMA_CPP
from benchmarks.llm.engines import prepare_prefill
from benchmarks.startup import fresh_start
from opsmith.llm.checkpoints import open_checkpoint

LANGUAGE_MODEL = "SmolLM2 Q4_0"
_DECODE, _PREFILL = rates.TASKS[:2]


def race(name: str, contest: Contest, files: dict[str, Path], threads: int, rounds: int) -> dict:
    """The rival is the peer with the lowest ratio to us."""
    calls, failures = latency.admitted(files, contest.inputs, threads, contest.judge)
    if OURS in failures or len(calls) < 2:
        raise MismatchError(f"{name}: " + "; ".join(f"{engine}: {reason}" for engine, reason in failures.items()))
    row = latency.timed(name, calls, threads, rounds) | {"failures": failures}
    row["converted"] = [engine for engine, file in files.items() if file != contest.path]
    rate = limits.operations(opsmith.load(contest.path)) / row["milliseconds"][OURS] * 1e3
    rival = min(row["ratios"], key=lambda peer: row["ratios"][peer]["median"])
    return row | {"rival": rival, "share": rate / limits.peak(threads, contest.is_integer)}


def language_races(threads: int, rounds: int) -> Iterator[dict]:
    """Times are for each token. The limit of decoding is the memory's bandwidth."""
    path = gguf_files.smollm2("Q4_0")
    in_layers = sum(np.prod(it.shape) for name, it in open_checkpoint(path).tensors.items() if name.startswith("blk."))
    for row in reversed(rates.compare(path, threads, rounds, (_DECODE, _PREFILL))):
        share = row.get("bandwidth_share") or 2 * in_layers * row["rates"][OURS] / limits.peak(threads, True)
        yield {
            "model": f"{LANGUAGE_MODEL} {row['task'].split()[0]}",
            "threads": threads,
            "milliseconds": {engine: 1e3 / rate for engine, rate in row["rates"].items()},
            "ratios": {LLAMA_CPP: row["ratio"]},
            "failures": {},
            "converted": [],
            "rival": LLAMA_CPP,
            "share": float(share),
        }


def starts(name: str, contest: Contest, files: dict[str, Path], rival: str, threads: int) -> dict:
    """One start of each kind. The cold one fills the cache for the warm one."""
    row = {"model": name, "rival": rival}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "inputs.npz", **contest.inputs)
        for start, engine in ("cold", OURS), ("warm", OURS), ("theirs", rival):
            row[start], outputs = fresh_start(engine, files[engine], threads, Path(folder))
            contest.judge(engine, outputs)
    return row


def language_starts(threads: int) -> dict:
    """Up to the logits after a prompt of 32 tokens."""
    path, inputs = gguf_files.smollm2("Q4_0"), {"ids": np.random.default_rng(0).integers(100, 10_000, 32)}
    expected = prepare_prefill(LLAMA_CPP, path, threads)(inputs)["logits"]
    contest = Contest(path, inputs, lambda engine, outputs: rates.check_logits(engine, outputs["logits"], expected))
    return starts(LANGUAGE_MODEL, contest, dict.fromkeys((OURS, LLAMA_CPP), path), LLAMA_CPP, threads)


def lead(row: dict) -> dict:
    return row["ratios"][row["rival"]]


def means(rows: list[dict]) -> list[dict]:
    found = []
    for threads in dict.fromkeys(row["threads"] for row in rows):
        leads = [lead(row)["median"] for row in rows if row["threads"] == threads]
        found.append({"threads": threads, "models": len(leads), "mean": geometric_mean(leads), "lowest": min(leads)})
    return found
