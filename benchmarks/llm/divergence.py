"""How far each engine's next-token distributions are from the float model's: `python -m benchmarks.llm.divergence`."""

import functools
import json
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np

from benchmarks import report
from benchmarks.gguf_files import NoLlamaCppError, smollm2, smollm2_folder
from benchmarks.llm.engines import INSTALL, PEER, PEER_PACKAGE, ours
from benchmarks.llm.models import KINDS
from benchmarks.store import HubError

_BATCH = 16
CONTEXT = 512
TEXT = """\
The harbour town kept two clocks. One hung over the fish market and followed the sun; the other stood in the railway \
station and followed the capital, eleven minutes ahead. For thirty years nobody minded, until a ferry and a train, \
both on time, missed each other on the morning of the mayor's wedding.

A tide is a very long wave. The Moon pulls harder on the near side of the Earth than on the far side, so the oceans \
stretch into two bulges, and a coast passes through both in about 24 hours and 50 minutes. When the Sun lines up with \
the Moon, the range is larger.

To make flatbread, mix 250 g of flour with a teaspoon of salt and 160 ml of warm water. Knead for five minutes, let \
the dough rest under a cloth, and cook each round in a dry pan until it blisters.

def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2

Question: A shop sells pencils in boxes of 12. A school needs 150 pencils. How many boxes should it order?
Answer: Twelve boxes hold only 144 pencils, so the school should order 13 boxes, and will have 6 pencils left over.

"Did you lock the greenhouse?" asked Marta. Her brother looked at the window, where the rain had begun, and went to \
find his boots without a word."""


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def mean_divergence(truth, logits):
    return float((np.exp(truth) * (truth - log_softmax(logits))).sum(-1, dtype=np.float64).mean())


@functools.cache
def float_model(ids: tuple[int, ...]) -> np.ndarray:
    """The logarithms of the probabilities after each token, from transformers in float32."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2_folder(), dtype=torch.float32)
    with torch.no_grad():
        return log_softmax(model(torch.tensor([ids])).logits[0].numpy())


def by_decoding(session, ids: list[int]) -> np.ndarray:
    session.truncate(0)
    return np.array([session.feed([token]).copy() for token in ids])


def by_prefill(session, ids: list[int]) -> np.ndarray:
    """A prefill gives only its last logits, so each token ends a short one, on the cache that a whole one left."""
    session.truncate(0)
    logits = [session.feed(ids).copy()]
    for end in range(len(ids) - 1, 0, -1):
        session.truncate(start := max(end - _BATCH, 0))
        logits.append(session.feed(ids[start:end]).copy())
    return np.array(logits[::-1])


def _of_peer(path: Path, threads: int) -> tuple[list[int], np.ndarray]:
    from llama_cpp import Llama

    options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "logits_all": True}
    llama = Llama(str(path), n_ctx=CONTEXT, verbose=False, **options)
    llama.eval(ids := llama.tokenize(TEXT.encode()))
    return ids, np.array(llama.scores[: len(ids)])


@click.command()
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
def main(kinds: tuple, threads: int) -> None:
    """Print the mean KL divergence from SmolLM2 in float32, of opsmith and llama.cpp on the same GGUF files."""
    if find_spec("llama_cpp") is None:
        raise click.ClickException(f"the peer is llama.cpp, built for this processor: {INSTALL}")
    click.echo(json.dumps(report.machine((PEER_PACKAGE,))))
    try:
        for path in map(smollm2, kinds):
            ids, logits = _of_peer(path, threads)
            truth, session = float_model(tuple(ids)), ours(path, threads)
            theirs = mean_divergence(truth, logits)
            line = f"{path.stem:15} {len(ids)} tokens: {PEER} {theirs:.5f}"
            for label, way in ("decode", by_decoding), ("prefill", by_prefill):
                own = mean_divergence(truth, way(session, ids))
                line += f", our {label} {own:.5f} ({own / theirs:.2f})"
            click.echo(line)
    except (HubError, NoLlamaCppError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
