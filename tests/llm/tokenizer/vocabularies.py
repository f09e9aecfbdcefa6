"""Awkward text, vocabularies trained on it, and what llama.cpp makes of both."""

import functools
import io
import json

import numpy as np
import pytest
import tokenizers
from tokenizers import models, pre_tokenizers, trainers

from benchmarks import gguf_files
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.tokenizer import read_tokenizer

SAMPLES = [
    "Hello, world! It's what we've said: I'LL go, THEY'RE here, don't'd.",
    "Café naïve Übermäßig İstanbul ÉCOLEÉté Ελληνικά Привет мир",
    "你好，世界。日本語のテキスト、カタカナ 한국어 문장",  # noqa: RUF001
    "😀 👩\u200d👩\u200d👧 🇫🇷🎉x → ∑ €5 ½ ²",
    "def f(x):\n\tif x<=1 and a|b^~c: return `x`+$y  # camelCase HTTPServer\r\n\r\n    /usr/bin;\n/lib\n",
    "1 22 333 4444 55555 1234567890 3.14159 1,000,000 v2x   7 ١٢٣٤",
    "a  b   c" + " " * 37 + "d \n \n\n\n\t\t e\u00a0\u00a0f\u3000g   ",
]
MARKS = "e\u0301te\u0301 हिन्दी में ภาษาไทยที่ ❤\ufe0f"


def random_text(rng, count):
    """Pieces of the samples, cut anywhere, with some rare characters."""
    whole = "".join(SAMPLES)
    pieces = [whole[start : start + rng.integers(1, 9)] for start in rng.integers(len(whole), size=count)]
    return "".join(
        piece + "\x01\x04\x1b\x7f\u0416\u9f98\U0001d538\ufffd"[n : n + 1]
        for piece, n in zip(pieces, rng.integers(80, size=count), strict=True)
    )


def awkward_text(rng):
    return "".join(SAMPLES) + random_text(rng, 600)


@functools.cache
def byte_level():
    """Trained without splitting, so its merges cross every boundary, and a wrong split shows in the ids."""
    core = tokenizers.Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, max_token_length=8, show_progress=False)
    rng = np.random.default_rng(99)
    core.train_from_iterator([*SAMPLES, *[MARKS] * 20, *(random_text(rng, 10) for _ in range(400))], trainer)
    model = json.loads(core.to_str())["model"]
    words = sorted(model["vocab"], key=model["vocab"].get)
    words.append("Ġunmerged")  # only a rule that takes whole words finds this
    return {
        "model": "gpt2",
        "tokens": [*words, "<s>", "<|im_end|>", "<think>"],
        "token_type": [1] * len(words) + [3, 3, 4],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": len(words),
        "eos_token_id": len(words) + 1,
    }


@functools.cache
def sentencepiece_model():
    """With the settings of Llama 2's."""
    sentencepiece = pytest.importorskip("sentencepiece")

    rng, file = np.random.default_rng(99), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*SAMPLES, *(random_text(rng, 10) for _ in range(400))]),
        model_writer=file,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())


def sentencepiece_keys(added=()):
    """`added` has pairs of a token and its type."""
    model = sentencepiece_model()
    ids = range(model.vocab_size())
    kinds = [2 if model.is_unknown(id) else 3 if model.is_control(id) else 6 if model.is_byte(id) else 1 for id in ids]
    return {
        "model": "llama",
        "tokens": [*map(model.id_to_piece, ids), *(token for token, _ in added)],
        "token_type": [*kinds, *(kind for _, kind in added)],
        "scores": [*map(model.get_score, ids), *[-1e9] * len(added)],
    }


def write_vocabulary(path, keys, name="test"):
    import gguf

    writer, kinds = gguf.GGUFWriter(path, "llama"), gguf.GGUFValueType
    writer.add_name(keys.get("general.name", name))
    for key in [key for key in keys if key != "general.name"]:
        value = keys[key]
        value = value.tolist() if isinstance(value, np.ndarray) else value
        kind = kinds.UINT32 if type(value) is int else kinds.get_type(value)
        writer.add_key_value(key if key.startswith("tokenizer.") else f"tokenizer.ggml.{key}", value, kind)
    gguf_files.finish(writer)
    return path


def tokenizer_of(path):
    return read_tokenizer(open_checkpoint(path))


def llama_cpp_ids(model, text, tmp_path, *options):
    (tmp_path / "text").write_bytes(text.encode())
    try:
        arguments = "-m", model, "-f", tmp_path / "text", "--ids", "--no-escape", *options
        return json.loads(gguf_files.llama_cpp("llama-tokenize", *arguments))
    except gguf_files.NoLlamaCppError as error:
        pytest.skip(str(error))
