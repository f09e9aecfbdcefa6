"""Timing a language model."""

from dataclasses import dataclass
from statistics import median
from time import perf_counter

import numpy as np

from opsmith.ir.errors import Error
from opsmith.llm.decoder import Decoder
from opsmith.tools.benchmark import MINIMUM_RUNS


@dataclass(frozen=True)
class Rates:
    """Medians."""

    runs: int
    prefill_tokens_per_second: float
    decode_tokens_per_second: float


def measure_rates(decoder: Decoder, prompt_tokens: int, new_tokens: int, seconds: float) -> Rates:
    """Each run fills an empty cache with a made-up prompt, then feeds tokens one by one. The first is a warm-up."""
    if prompt_tokens + new_tokens > decoder.context:
        raise Error(f"{prompt_tokens} + {new_tokens} tokens were asked for, but the context holds {decoder.context}")
    ids = np.random.default_rng(0).integers(decoder.vocabulary, size=prompt_tokens + new_tokens).tolist()
    session = decoder.session()

    def run() -> tuple[float, float]:
        session.truncate(0)
        start = perf_counter()
        session.feed(ids[:prompt_tokens])
        middle = perf_counter()
        for id in ids[prompt_tokens:]:
            session.feed([id])
        return prompt_tokens / (middle - start), new_tokens / (perf_counter() - middle)

    run()
    runs: list[tuple[float, float]] = []
    start = perf_counter()
    while len(runs) < MINIMUM_RUNS or perf_counter() - start < seconds:
        runs.append(run())
    return Rates(len(runs), *map(median, zip(*runs, strict=True)))
