import pytest
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

import opsmith
from opsmith.llm.tokenizer.saving import gguf_keys
from tests.llm.chatting import CHATML, END, HALT, SIZE, in_folder, write_byte_tokenizer
from tests.llm.tokenizer.vocabularies import (
    awkward_text,
    byte_level,
    llama_cpp_ids,
    sentencepiece_keys,
    sentencepiece_model,
    tokenizer_of,
    write_vocabulary,
)

# As the models' own tokenizer.json files have them.
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WORDS = pre_tokenizers.ByteLevel(add_prefix_space=False)


def split_by(pattern):
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytes_only])


def byte_level_core(pre_tokenizer, **options):
    keys = byte_level()
    vocabulary = {token: id for id, token in enumerate(keys["tokens"])}
    core = tokenizers.Tokenizer(models.BPE(vocabulary, [tuple(x.split()) for x in keys["merges"]], **options))
    core.pre_tokenizer, core.decoder = pre_tokenizer, decoders.ByteLevel()
    core.add_special_tokens(["<s>", "<|im_end|>"])
    return core


def saved(core, tmp_path):
    core.save(str(tmp_path / "tokenizer.json"))
    keys = gguf_keys(in_folder(tmp_path), core.get_vocab_size() + 3)
    return keys, write_vocabulary(tmp_path / "v.gguf", keys)


@pytest.mark.parametrize(
    ("name", "pre_tokenizer"),
    [
        ("gpt-2", WORDS),
        ("smollm", pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), WORDS])),
        ("llama-bpe", split_by(LLAMA3)),
        ("qwen2", split_by(LLAMA3.replace("{1,3}", ""))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_llama_cpp_reads_a_saved_byte_level_tokenizer(name, pre_tokenizer, rng, tmp_path):
    core = byte_level_core(pre_tokenizer, ignore_merges=name == "llama-bpe")
    (keys, path), text = saved(core, tmp_path), awkward_text(rng) + " unmerged<|im_end|>"
    assert keys["tokenizer.ggml.pre"] == name
    assert llama_cpp_ids(path, text, tmp_path) == core.encode(text).ids


def test_llama_cpp_reads_a_saved_sentencepiece_tokenizer(rng, tmp_path):
    tokens = sentencepiece_keys()["tokens"]
    cuts = [(token[:cut], token[cut:]) for token in tokens[259:] for cut in range(1, len(token))]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    merges = [pair for pair in cuts if vocabulary.keys() >= set(pair)]
    core = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    core.add_special_tokens(tokens[:3])
    text = awkward_text(rng) + "."
    assert llama_cpp_ids(saved(core, tmp_path)[1], text, tmp_path) == sentencepiece_model().encode(text, add_bos=True)

    core.add_special_tokens(["<|endoftext|>", tokenizers.AddedToken("<|user|>", rstrip=True, normalized=False)])
    text = "<|user|>\n Hello"
    assert llama_cpp_ids(saved(core, tmp_path)[1], text, tmp_path) == core.encode(text).ids


def test_template_and_end_tokens_are_kept(tmp_path):
    write_byte_tokenizer(tmp_path)
    keys = gguf_keys(in_folder(tmp_path, eos_token_id=[HALT, 7]), SIZE) | {"tokenizer.ggml.merges": ["a b"]}
    keys["tokenizer.ggml.tokens"][0] = "ab"  # the `gguf` package writes no empty list
    tokenizer = tokenizer_of(write_vocabulary(tmp_path / "v.gguf", keys))
    assert (tokenizer.template, tokenizer.ends) == (CHATML, {END, HALT, 7})


def test_what_gguf_cannot_describe_is_refused(tmp_path):
    with pytest.raises(opsmith.Error, match="no name for the way this tokenizer splits"):
        saved(byte_level_core(split_by("..")), tmp_path)
    core = byte_level_core(WORDS)
    core.normalizer = normalizers.Lowercase()
    with pytest.raises(opsmith.Error, match="would give other tokens"):
        saved(core, tmp_path)
