import functools
import json
import re
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file

import opsmith
import opsmith.llm
from benchmarks.gguf_files import llama_cpp, smollm2, smollm2_folder
from benchmarks.store import HubError
from opsmith.cli.main import main
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.decoder import Decoder
from opsmith.llm.saving import save
from tests.llm.llama_cpp_logits import ids_and_logits

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-results"), reason="llama.cpp is not on PATH")

TEXT = "The tide turned at 10:45, and the boats came in; the café was full."
TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}"
SIZES = {"vocab_size": 288, "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 256, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
GROUPED = {"intermediate_size": 96, "num_key_value_heads": 2}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
LONGROPE = {"short_factor": [1.5] * 32, "long_factor": [1.5] * 32}


def rope(kind, **settings):
    return GROUPED | {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **settings}}


FAMILIES = {
    "llama": GROUPED | {"tie_word_embeddings": True},
    "llama with llama3 scaling": rope("llama3", **LLAMA3),
    "llama with linear scaling": rope("linear", factor=4.0),
    "mistral": GROUPED | {"sliding_window": None, "head_dim": 32},
    "qwen2": GROUPED,
    "qwen2 with yarn": rope("yarn", factor=4.0, original_max_position_embeddings=64),
    "qwen3": GROUPED | {"head_dim": 32},
    "qwen3_moe": GROUPED
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True},
    "gemma": GROUPED | {"head_dim": 32},
    "gemma2": GROUPED | {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 8},
    "gemma3_text": GROUPED | {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 8, "num_hidden_layers": 6},
    "phi3": GROUPED,
    "phi3 with longrope": rope("longrope", **LONGROPE) | {"original_max_position_embeddings": 64},
    "gpt2": {},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A family's folder as transformers saves it, the ids of TEXT, and transformers' logits for them."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT], 280, min_frequency=1, special_tokens=["<|endoftext|>"], show_progress=False)

    @functools.cache
    def make(family):
        folder = tmp_path_factory.mktemp("model")
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family.split()[0], **SIZES | FAMILIES[family])
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        ids = tokenizer.encode(TEXT).ids
        with torch.no_grad():
            for parameter in model.parameters():  # Norms and biases start out as if they were not there.
                parameter += torch.randn_like(parameter) * (0.2 if parameter.ndim == 1 else 0.06)
            logits = model(torch.tensor([ids])).logits[0].numpy()
        model.save_pretrained(folder)
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        return folder, ids, logits

    return make


def distance(logits, expected):
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)


def last_logits(source, ids, **options):
    return Decoder(open_checkpoint(source), threads=1, context=256, backends=["ref"], **options).session().feed(ids)


def convert(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


@needs_llama_cpp
@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_and_we_get_transformers_logits_from_a_saved_file(made, family, tmp_path):
    folder, ids, expected = made(family)
    save(open_checkpoint(folder), tmp_path / "m.gguf")
    their_ids, theirs = ids_and_logits(tmp_path / "m.gguf", TEXT, 256)
    assert their_ids == ids
    assert distance(theirs, expected) < 0.01  # its cache and its attention are float16
    assert distance(last_logits(tmp_path / "m.gguf", ids, cache="f32"), expected[-1]) < 1e-4


@needs_llama_cpp
@pytest.mark.sampled(0.2)
@pytest.mark.parametrize(
    ("family", "to"),
    [
        *(("qwen2", to) for to in ("f16", "bf16", "q8_0", "q4_0", "q5_0", "q4_k", "q6_k")),
        *((family, "q4_0") for family in ("qwen3_moe", "gemma2", "phi3", "gpt2")),
    ],
)
def test_a_saved_file_is_the_model_that_was_quantized_on_load(made, family, to, tmp_path):
    """To the bit. Llama is left to the test above: GGUF reorders its Q and K, and so the terms of their sums."""
    folder, ids, floats = made(family)
    save(open_checkpoint(folder), tmp_path / "m.gguf", to)
    stored = {tensor.name: tensor.tensor_type.name.lower() for tensor in gguf.GGUFReader(tmp_path / "m.gguf").tensors}
    assert (stored["blk.0.attn_output.weight"], stored["output_norm.weight"]) == (to, "f32")
    on_load = last_logits(folder, ids, quantize=to)
    np.testing.assert_array_equal(last_logits(tmp_path / "m.gguf", ids), on_load)
    assert distance(on_load, floats[-1]) > 1e-4
    # Both round the activations to eight bits, each in its own way.
    assert distance(ids_and_logits(tmp_path / "m.gguf", TEXT, 256)[1][-1], on_load) < 0.1


def test_a_loaded_model_saves_itself_with_its_tokenizer_and_template(made, tmp_path):
    model = opsmith.llm.load(made("qwen2")[0], quantize="q8_0", backends=["ref"])
    model.save(tmp_path / "m.gguf")
    again = opsmith.llm.load(tmp_path / "m.gguf", backends=["ref"])
    assert (again.chat_template, again.tokenize(TEXT)) == (TEMPLATE, made("qwen2")[1])
    assert again.chat(TEXT, max_tokens=4, temperature=0) == model.chat(TEXT, max_tokens=4, temperature=0)


@needs_llama_cpp
def test_a_split_file_is_joined_and_may_be_saved_over_itself(made, tmp_path):
    whole, joined, direct = (tmp_path / f"{name}.gguf" for name in ("whole", "joined", "direct"))
    assert convert(made("llama")[0], whole).exit_code == 0
    llama_cpp("llama-gguf-split", "--split-max-tensors", 8, whole, tmp_path / "part")
    assert convert(tmp_path / "part-00001-of-00003.gguf", joined).exit_code == 0
    assert joined.read_bytes() == whole.read_bytes()
    for source, target in (joined, joined), (made("llama")[0], direct):
        result = convert(source, target, "--quantize", "q4_0", "--json")
        assert json.loads(result.stdout) == {"path": str(target), "bytes": target.stat().st_size}
    assert joined.read_bytes() == direct.read_bytes()
    assert gguf.GGUFReader(direct).fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q4_0


@needs_llama_cpp
def test_the_documented_command_gives_llama_quantizes_tensors_to_the_bit(tmp_path, monkeypatch):
    try:
        smollm2_folder()
    except HubError as error:
        pytest.skip(str(error))
    page = (Path(__file__).parents[2] / "docs" / "llm-weights.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert convert(*re.search("^opsmith convert (.*)", page, re.MULTILINE)[1].split()).exit_code == 0
    ours, theirs = open_checkpoint("smollm2.gguf").tensors, open_checkpoint(smollm2("Q4_0")).tensors
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not np.array_equal(ours[name].raw, theirs[name].raw)] == []


def test_a_file_that_changes_after_loading_is_never_saved_wrong(made, tmp_path):
    path, copy = tmp_path / "m.gguf", tmp_path / "copy.gguf"
    save(open_checkpoint(made("llama")[0]), path)
    original, loaded = path.read_bytes(), open_checkpoint(path)
    save(loaded, path, "q4_0")  # another file takes its name
    save(loaded, copy)
    assert copy.read_bytes() == original
    loaded = open_checkpoint(copy)
    copy.write_bytes(original[:1000])  # reading its tensors now would be a bus error
    with pytest.raises(opsmith.Error, match=r"copy\.gguf was overwritten after it was loaded"):
        save(loaded, path)


def test_a_failure_leaves_the_old_file(made, tmp_path):
    folder = shutil.copytree(made("llama")[0], tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][3, 4] = np.nan
    save_file(weights, folder / "model.safetensors")
    (tmp_path / "m.gguf").write_text("old")
    with pytest.raises(
        opsmith.Error, match=r"model: tensor 'blk\.1\.ffn_up\.weight': the value nan cannot be quantized"
    ):
        save(open_checkpoint(folder), tmp_path / "m.gguf", "q4_0")
    with pytest.raises(opsmith.Error, match=r"model: tensor '\S*layers\.1\.mlp\.up_proj\.weight': the value nan"):
        last_logits(folder, [1], quantize="q4_0")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.gguf", "model"]
    assert (tmp_path / "m.gguf").read_text() == "old"
    with pytest.raises(opsmith.Error, match=r"must end in \.gguf"):
        save(open_checkpoint(folder), folder / "model.safetensors")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["out.gguf", "--quantize", "q3"], 1, "cannot quantize to 'q3'"),
        (["out.gguf", "--shape", "x=1"], 2, "takes only --quantize"),
        (["out.onnx", "--quantize", "q4_0"], 2, "--quantize is for language models"),
        (["out.gguf"], 1, "absent: there is no such file"),
    ],
)
def test_wrong_calls_of_convert(arguments, status, message):
    result = convert("absent", *arguments)
    assert (result.exit_code, message in result.stderr) == (status, True)
