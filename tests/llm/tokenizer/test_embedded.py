import pytest

import opsmith
from benchmarks import gguf_files
from benchmarks.store import HubError
from opsmith.llm.tokenizer.splitting import RULES
from tests.llm.tokenizer.vocabularies import (
    MARKS,
    SAMPLES,
    awkward_text,
    byte_level,
    llama_cpp_ids,
    sentencepiece_keys,
    sentencepiece_model,
    tokenizer_of,
    write_vocabulary,
)

FAMILIES = list({rule: name for name, rule in reversed(RULES.items())}.values())


def agrees_under(name, rng, tmp_path):
    path = write_vocabulary(tmp_path / "v.gguf", byte_level() | {"pre": name})
    text = f"{awkward_text(rng)} unmerged <|im_end|> a<think>\n<|im_end <s>"
    if name not in ("tekken", "gpt-4o", "llama4"):  # releases of llama.cpp differ on whether marks are letters there
        text += MARKS
    assert tokenizer_of(path).encode(text) == llama_cpp_ids(path, text, tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_splitting_rule_gives_llama_cpps_ids(name, rng, tmp_path):
    agrees_under(name, rng, tmp_path)


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize(("seed", "name"), list(enumerate(sorted(RULES.keys() - FAMILIES), 1)))
def test_so_do_its_other_names(name, rng, tmp_path):
    agrees_under(name, rng, tmp_path)


def test_the_vocabulary_tells_the_rules_apart(rng, tmp_path):
    paths = [
        write_vocabulary(tmp_path / name, byte_level() | {"pre": name, "add_bos_token": False}) for name in FAMILIES
    ]
    text = awkward_text(rng) + " unmerged"
    assert len({tuple(tokenizer_of(path).encode(text)) for path in paths}) == len(FAMILIES)


@pytest.mark.seeds(1)
def test_smollm2_gives_llama_cpps_ids(rng, tmp_path):
    try:
        path = gguf_files.smollm2()
    except HubError as error:
        pytest.skip(f"hub refused: {error}")
    text = f"<|im_start|>user\n{awkward_text(rng)}{MARKS} th\x04e<|im_end|>\n"  # it has no token for that byte
    assert tokenizer_of(path).encode(text) == llama_cpp_ids(path, text, tmp_path)


def like_llama2():
    """Runs of 2 to 16 spaces share the lowest score."""
    keys = sentencepiece_keys()
    runs = [("▁" * length, 1) for length in range(2, 17) if "▁" * length not in keys["tokens"]]
    keys = sentencepiece_keys(runs)
    pairs = zip(keys["tokens"], keys["scores"], strict=True)
    return keys | {"scores": [score if token.strip("▁") else -1e9 for token, score in pairs]}


def like_gemma():
    added = [("<start_of_turn>", 3), ("<end_of_turn>", 3), *((" " * n, 4) for n in range(2, 32)), ("\n\n\n\n", 4)]
    return sentencepiece_keys(added) | {"add_space_prefix": False}


def like_phi3():
    return sentencepiece_keys([("<|endoftext|>", 3), ("<|user|>", 3), ("<|end|>", 4)]) | {"add_bos_token": False}


def one_score():
    """What llama.cpp's converter writes for a folder without a tokenizer.model."""
    keys = like_llama2()
    return keys | {"scores": [-1000.0] * len(keys["tokens"])}


def few_scores():
    keys = sentencepiece_keys([("x▁", 1)])
    return keys | {"scores": [score // 100 for score in keys["scores"]]}


@pytest.mark.seeds(1)
@pytest.mark.parametrize("keys", [sentencepiece_keys, like_llama2, like_gemma, like_phi3, one_score, few_scores])
def test_sentencepiece_gives_llama_cpps_ids(keys, rng, tmp_path):
    path = write_vocabulary(tmp_path / "v.gguf", keys(), "Phi-3-mini" if keys is like_phi3 else "test")
    markers = "</s> a</s>b<|user|>\n c<|end|>\n<|endoftext|> d<start_of_turn>user\n\n\n\n\n<end_of_turn>"
    text = awkward_text(rng) + MARKS + markers + "".join(f"x{' ' * length}" for length in range(40)) + "."
    assert tokenizer_of(path).encode(text) == llama_cpp_ids(path, text, tmp_path)


def test_sentencepiece_gives_its_own_librarys_ids(rng, tmp_path):
    tokenizer = tokenizer_of(write_vocabulary(tmp_path / "v.gguf", sentencepiece_keys()))
    for text in *SAMPLES, " leading", awkward_text(rng):
        assert tokenizer.encode(text) == sentencepiece_model().encode(text, add_bos=True)


@pytest.mark.parametrize("keys", [lambda: byte_level() | {"pre": "qwen2"}, sentencepiece_keys, like_gemma])
def test_pieces_spell_the_text_again(keys, rng, tmp_path):
    tokenizer = tokenizer_of(write_vocabulary(tmp_path / "v.gguf", keys() | {"add_bos_token": False}))
    for text in awkward_text(rng) + "<think>", "  indented", " a":
        pieces = [tokenizer.piece(id, first=not place) for place, id in enumerate(tokenizer.encode(text))]
        assert b"".join(pieces).decode() == text


@pytest.mark.parametrize("keys", [lambda: byte_level() | {"pre": "qwen2"}, like_phi3])
def test_literal_text_is_split_as_if_there_were_no_special_tokens(keys, tmp_path):
    path = write_vocabulary(tmp_path / "v.gguf", keys())
    tokenizer, text = tokenizer_of(path), "<s><s> 12<|im_end|>34 <<|user|>> </s><|end|>"
    assert tokenizer.encode(tokenizer.literal(text)) == llama_cpp_ids(path, text, tmp_path, "--no-parse-special")


def test_start_token_comes_once(tmp_path):
    tokenizer = tokenizer_of(write_vocabulary(tmp_path / "v.gguf", sentencepiece_keys()))
    assert tokenizer.encode("<s>Hello") == tokenizer.encode("Hello") == [1, *sentencepiece_model().encode("Hello")]


def test_end_tokens_are_the_declared_and_the_usual(tmp_path):
    keys = sentencepiece_keys([("<a>", 3), ("<b>", 3), ("<c>", 3), ("<end_of_turn>", 4)])
    path = write_vocabulary(tmp_path / "v.gguf", keys | {"eot_token_id": 900, "eom_token_id": 902})
    assert tokenizer_of(path).ends == {2, 900, 902, 903}


def test_missing_rule_is_warned_of(tmp_path):
    path = write_vocabulary(tmp_path / "v.gguf", byte_level())
    with pytest.warns(UserWarning, match="names no pre-tokenizer"):
        assert tokenizer_of(path).encode(SAMPLES[5]) == llama_cpp_ids(path, SAMPLES[5], tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pre": "newfangled"}, "pre-tokenizer 'newfangled' is unknown. Supported: .*qwen2"),
        ({"model": "bert"}, "tokenizer 'bert' is unknown"),
        ({"model": "none"}, "holds no tokenizer"),
        ({"model": 3}, "tokenizer.ggml.model must be of type str"),
        ({"tokens": [1, 2]}, "tokens is not a list of strings"),
        ({"tokens": "abc"}, "tokens is not a list of strings"),
        ({"token_type": [1, 1]}, "has 2 entries, but the tokenizer has 3 tokens"),
        ({"token_type": ["a"] * 3}, "not a list of numbers"),
        ({"eos_token_id": 7}, "eos_token_id is 7, but the tokenizer has 3 tokens"),
        ({"merges": ["b a"]}, "merge 'b a'"),
        ({"merges": ["ab"]}, "merge 'ab'"),
        ({"tokenizer.chat_template": 1}, "chat_template must be of type str"),
    ],
)
def test_bad_keys_are_refused(change, message, tmp_path):
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"]}
    with pytest.raises(opsmith.Error, match=f"v.gguf: .*{message}"):
        tokenizer_of(write_vocabulary(tmp_path / "v.gguf", keys | change))
