"""Small tokenizers, and decoders whose answers are known, for the tests of everything around a real decoder."""

import json
import zlib
from pathlib import Path

import numpy as np
import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from opsmith.llm import LanguageModel
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.generation import Engine
from opsmith.llm.template import Template
from opsmith.llm.tokenizer import read_tokenizer
from opsmith.llm.tokenizer.tokenizer import BYTES

START, TURN, END, HALT = range(256, 260)
SPECIAL = ["<s>", "<|im_start|>", "<|im_end|>", "<halt>"]
SIZE = 260
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_byte_tokenizer(folder, **settings):
    """Each byte is a token, whose id is its value."""
    core = tokenizers.Tokenizer(models.BPE(BYTES, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    core.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": CHATML} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def in_folder(folder, **config):
    return Checkpoint("model", {}, Path(folder), config)


class FakeDecoder:
    """It says `script` after each prompt. Without one, it says letters that depend on every token in its cache."""

    vocabulary = SIZE

    def __init__(self, script=None, context=200):
        self.script, self.context = script, context
        self.fed, self.sessions = [], 0
        self.interrupt_in = None  # so many tokens from now

    def session(self):
        self.sessions += 1
        return _Session(self)


class _Session:
    def __init__(self, decoder):
        self.decoder, self.held, self.said = decoder, [], 0

    def truncate(self, length):
        assert 0 <= length <= len(self.held)
        self.held, self.said = self.held[:length], 0

    def feed(self, ids):
        decoder = self.decoder
        assert ids and len(self.held) + len(ids) <= decoder.context
        decoder.fed.append(list(ids))
        for id in ids:
            self.held.append(id)
            if decoder.interrupt_in is not None:
                decoder.interrupt_in -= 1
                if not decoder.interrupt_in:
                    raise KeyboardInterrupt
        logits = np.full(decoder.vocabulary, -100, np.float32)
        if decoder.script is None:
            logits[97:123] = np.random.default_rng(zlib.crc32(repr(self.held).encode())).random(26)
        else:
            logits[[*decoder.script, END][self.said]] = 0
        self.said += 1
        return logits


def fake_model(checkpoint, decoder):
    tokenizer = read_tokenizer(checkpoint)
    template = Template(tokenizer.template) if tokenizer.template else None
    return LanguageModel(checkpoint, Engine(decoder, tokenizer), template, None)


def write_tiny_llama(folder):
    """Random weights. It never chooses a special token greedily, so it talks until it is stopped."""
    from safetensors.numpy import save_file

    rng, width = np.random.default_rng(0), 64
    names = [*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down"))]
    weights = {f"model.layers.0.{name}": rng.normal(0, 0.2, (width, width)) for name in names}
    for name in "model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm", "model.norm":
        weights[name] = np.ones(width)
    weights["model.embed_tokens"], weights["lm_head"] = rng.normal(0, 1, (SIZE, width)), np.zeros((SIZE, width))
    weights["lm_head"][97:123] = rng.normal(0, 1, (26, width))
    weights["lm_head"][122] = -weights["lm_head"][97]  # so some letter's logit is always above zero
    save_file({f"{name}.weight": it.astype(np.float32) for name, it in weights.items()}, folder / "model.safetensors")
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": SIZE, "num_hidden_layers": 1}
    config |= {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2, "num_key_value_heads": 2}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 100_000}))
    return write_byte_tokenizer(folder)
