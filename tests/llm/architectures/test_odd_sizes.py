"""Whole models of seeded sizes that fill no vector, block or tile, in checked mode against `ref`."""

from pathlib import Path

import numpy as np
import pytest

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.llm.architectures.base import FOLDER, architecture_named
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.config import Config, Settings
from opsmith.llm.decoder import Decoder
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded
from tests.llm.families import assert_logits
from tests.support import TARGETS, normal, pick

CHOICES = {
    "vocab_size": [2, 17, 131],
    "hidden_size": [3, 33, 70],
    "intermediate_size": [1, 5, 47],
    "num_hidden_layers": [1, 2],
    "num_attention_heads": [3, 6, 21],
    "num_key_value_heads": [1, 3],
    "head_dim": [2, 10, 34, 96],
    "max_position_embeddings": [1, 33, 300, 600],
    "sliding_window": [1, 2, 31, 257],
    "num_experts": [3, 7],
    "num_experts_per_tok": [1, 3],
    "moe_intermediate_size": [1, 19],
    "norm_topk_prob": [False, True],
}


@pytest.mark.seeds(1)
def test_native_code_agrees_with_ref(rng, seed):
    family = ["gemma2", "qwen3_moe", "phi3", "qwen2"][seed % 4]
    values = {key: pick(rng, choices) for key, choices in CHOICES.items()} | {"model_type": family}
    cls, encoding = architecture_named(FOLDER, family), ENCODINGS[pick(rng, ["f32", "f16", "bf16"])]
    parameters = cls(cls.configure(Config.read(Settings(values, cls.defaults, cls.spellings)))).parameters()
    shapes = {name: it.type.shape for name, it in parameters.items()}
    tensors = {name: Encoded.of(normal(rng, *shape) * shape[-1] ** -0.5, encoding) for name, shape in shapes.items()}
    native, plain = (
        Decoder(Checkpoint("model", tensors, Path(), values), threads=2, cache="f32", backends=[backend])
        for backend in (CpuBackend(pick(rng, TARGETS), checked=True), "ref")
    )
    ids, first, second = rng.integers(0, plain.vocabulary, plain.context), native.session(), plain.session()
    for part in filter(len, np.split(ids, sorted({1, len(ids) - 1, *rng.integers(0, len(ids), 2)}))):
        assert_logits(first.feed(part), second.feed(part))
