"""GGUF in both directions. llama.cpp judges the files that opsmith writes, and transformers gives the right answers."""

import numpy as np
import pytest

import opsmith
from benchmarks import gguf_files
from opsmith.llm.architectures.to_gguf import as_gguf
from opsmith.llm.checkpoints import open_checkpoint
from tests.llm.families import (
    BUILT_IN,
    CONTEXTS,
    IDS,
    TEXT,
    VOCABULARY,
    assert_follows,
    assert_logits,
    decoder,
    expected,
    folder,
)

gguf = pytest.importorskip("gguf")
pytest.importorskip("transformers")

UNSAVED = {
    "llama-relu2": "model.layers.0.mlp.activation",
    "llama-yarn-untruncated": "model.layers.0.self_attn.heads.rotary.frequencies",
    "qwen3-moe-partly-dense": "missing: 'blk.0.ffn_gate_inp.weight'",
    "gemma2-uncapped": "final_softcap",
    "gpt2-scaled-by-layer": "h.1.heads.attention.scale",
}
# llama.cpp ignores the keys that state these models' windows, scale, YaRN's betas and routing.
BEYOND_LLAMA_CPP = [
    "mistral",
    "qwen2-windows",
    "phi3-window",
    "gemma2-own-scale",
    "llama-yarn",
    "qwen3-moe-unnormalized",
]
SAVED = [case for case in BUILT_IN if case not in UNSAVED]


def written(source, path, without=(), tensors=None, **changes):
    """By the gguf package, with a vocabulary of bytes. Keys lack the architecture's name, and have __ for a dot."""
    metadata, weights = as_gguf(open_checkpoint(source))
    name = metadata.pop("general.architecture")
    metadata |= {f"{name}.{key.replace('__', '.')}": value for key, value in changes.items()}
    writer = gguf.GGUFWriter(path, name)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in metadata.items():
        if key.removeprefix(f"{name}.") not in without:
            adders.get(type(value), writer.add_array)(key, value)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    spare = iter(range(256, 512))
    tokens = [chr(byte if byte in printable else next(spare)) for byte in range(256)]
    writer.add_token_list([*tokens, "~~", *(f"<{number}>" for number in range(257, VOCABULARY))])
    writer.add_token_merges(["~ ~"])
    writer.add_add_bos_token(False)
    arrays = {key: tensor.decoded() for key, tensor in weights.items()}
    for key, array in (tensors(arrays) if tensors else arrays).items():
        writer.add_tensor(key, array)
    gguf_files.finish(writer)
    return path


def llama_cpp_logits(path, context):
    options = ["-p", TEXT, "-c", context, "-t", 1, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup"]
    try:
        gguf_files.llama_cpp("llama-debug", "-m", path, "--save-logits", "--logits-output-dir", path.parent, *options)
    except gguf_files.NoLlamaCppError as error:
        pytest.skip(str(error))
    assert np.fromfile(path.parent / f"llamacpp-{path.stem}-tokens.bin", np.int32).tolist() == IDS
    return np.fromfile(path.parent / f"llamacpp-{path.stem}.bin", np.float32)


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("case", SAVED)
def test_a_file_gives_the_logits_of_transformers(case, tmp_path):
    path = written(folder(case), tmp_path / "model.gguf")
    assert_follows(decoder(path, context=CONTEXTS.get(case)), expected(case))


@pytest.mark.sampled(0.15)
@pytest.mark.parametrize("case", [case for case in SAVED if case not in [*BEYOND_LLAMA_CPP, "phi3-short"]])
def test_llama_cpp_reads_the_same_model_from_it(case, tmp_path):
    # llama.cpp takes GELU from a table of float16.
    logits = llama_cpp_logits(written(folder(case), tmp_path / "model.gguf"), 128)
    assert_logits(logits, expected(case)[-1], tolerance=2e-3 if case.startswith(("gemma", "gpt2")) else 2e-5)


@pytest.mark.parametrize("case", ["llama", "llama-biases", "llama-tied-wide-heads", "mistral-no-window", "qwen3"])
def test_a_file_that_opsmith_had_no_part_in(case, tmp_path):
    assert_follows(decoder(gguf_files.converted(folder(case), tmp_path / "model.gguf", "F32")), expected(case))


def test_adjacent_pairs_in_native_code(tmp_path):
    path = gguf_files.converted(folder("llama"), tmp_path / "model.gguf", "F32")
    assert_follows(decoder(path, "cpu"), expected("llama"))


@pytest.mark.parametrize(
    ("case", "keys"),
    [
        ("llama-biases", ["attention.head_count_kv", "attention.key_length", "rope.dimension_count", "rope.freq_base"]),
        ("mistral", ["attention.sliding_window_pattern"]),
        ("gemma2", ["attention.sliding_window_pattern", "attention.query_pre_attn_scalar"]),
        ("qwen3-moe", ["expert_weights_norm"]),
        ("llama-linear", ["rope.scaling.type"]),
        ("qwen2", ["rope.scaling.attn_factor"]),
    ],
)
def test_keys_that_other_writers_leave_out(case, keys, tmp_path):
    assert_follows(decoder(written(folder(case), tmp_path / "model.gguf", keys)), expected(case))


def test_the_old_key_of_linear_scaling(tmp_path):
    without = ["rope.scaling.type", "rope.scaling.factor"]
    path = written(folder("llama-linear"), tmp_path / "model.gguf", without, rope__scale_linear=3.0)
    assert_follows(decoder(path), expected("llama-linear"))


def test_a_file_is_saved_again_as_it_is(tmp_path):
    path = written(folder("llama-llama3"), tmp_path / "first.gguf")
    assert written(path, tmp_path / "second.gguf").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("case", UNSAVED)
def test_what_gguf_cannot_describe_is_not_saved(case):
    with pytest.raises(opsmith.Error, match="GGUF cannot describe this model") as caught:
        as_gguf(open_checkpoint(folder(case)))
    assert UNSAVED[case] in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block_count": 2**32 - 1}, "llama.block_count must be a whole number from 1 to 1,024, not 4294967295"),
        ({"block_count": 3}, r"missing: 'blk.2.attn_norm.weight' \(64,\)"),
        ({"block_count": 1}, "extra: 'blk.1.attn_norm.weight'"),
        ({"feed_forward_length": 32}, r"'blk.0.ffn_up.weight' is \(96, 64\), but must be \(32, 64\)"),
        ({"attention__head_count": [4, 2]}, r"llama.attention.head_count must be a whole number .*, not \[4, 2\]"),
        ({"attention__sliding_window_pattern": [True]}, "2 items, .* but has 1"),
        ({"rope__dimension_count": 18}, "head of 16 .* not 18"),
        ({"rope__scaling__type": "magic"}, "llama.rope.scaling.type is 'magic', but only these are supported"),
        ({"rope__scaling__yarn_log_multiplier": 0.5}, "no support for that form of YaRN"),
        ({"without": ["embedding_length"]}, "llama.embedding_length is missing"),
        ({"tensors": lambda it: {"output.weight": it["output.weight"]}}, "'token_embd.weight' is missing"),
        ({"tensors": lambda it: it | {"rope_freqs.weight": np.ones(3, "f")}}, "8 positive numbers, but has 3"),
        ({"tensors": lambda it: it | {"rope_freqs.weight": np.zeros(8, "f")}}, "8 positive numbers, not"),
    ],
)
def test_a_bad_header(changes, message, tmp_path):
    path = written(folder("llama"), tmp_path / "model.gguf", **changes)
    with pytest.raises(opsmith.Error, match=message) as caught:
        decoder(path)
    assert str(caught.value).startswith(str(path))
