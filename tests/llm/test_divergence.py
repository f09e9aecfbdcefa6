"""On the same GGUF file, our next-token distributions are as close to the float model's as llama.cpp's are."""

import functools
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gguf_files import smollm2, smollm2_folder
from benchmarks.store import HubError, kept
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.decoder import Decoder
from tests.llm import llama_cpp_logits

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
def float_model(ids):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2_folder(), dtype=torch.float32)
    with torch.no_grad():
        return log_softmax(model(torch.tensor([ids])).logits[0].numpy())


def llama_cpp_result(model):
    """The text's ids and llama.cpp's divergence. A build without AVX2 takes half a minute, so they are kept."""

    def measure(path):
        ids, logits = llama_cpp_logits.ids_and_logits(model, TEXT, CONTEXT)
        path.write_text(json.dumps([ids, mean_divergence(float_model(tuple(ids)), logits)]))

    sources = [__file__, llama_cpp_logits.__file__, shutil.which("llama-results")]
    digest = hashlib.sha256(bytes(model) + b"".join(Path(source).read_bytes() for source in sources)).hexdigest()
    return json.loads(kept(f"gguf/divergence-{digest[:12]}.json", measure).read_text())


@pytest.mark.skipif(not shutil.which("llama-results"), reason="llama.cpp is not on PATH")
@pytest.mark.sampled(1 / 3)
@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M", "Q8_0"])
def test_the_divergence_is_within_a_tenth_of_llama_cpps(kind):
    try:
        ids, their_divergence = llama_cpp_result(smollm2(kind))
    except HubError as error:
        pytest.skip(str(error))
    session = Decoder(open_checkpoint(smollm2(kind)), threads=1, context=CONTEXT, backends=["cpu"]).session()
    ours = np.array([session.feed([token]).copy() for token in ids])
    our_divergence = mean_divergence(float_model(tuple(ids)), ours)
    print(f"{kind}, {len(ids)} tokens: opsmith {our_divergence:.5f}, llama.cpp {their_divergence:.5f}")
    assert 0 < their_divergence < 0.5, "llama.cpp's logits were misread"
    assert our_divergence <= 1.1 * their_divergence
