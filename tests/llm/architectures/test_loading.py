"""Folders whose settings or tensors are wrong."""

import contextlib
import json
from dataclasses import replace

import numpy as np
import pytest

import opsmith
from opsmith.llm.architectures.loading import matched
from opsmith.llm.checkpoints import open_checkpoint
from tests.llm.families import FAMILIES, assert_follows, decoder, edited, expected, folder

pytest.importorskip("transformers")


def refusal(path, **options):
    with pytest.raises(opsmith.Error) as caught:
        decoder(path, **options)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


@pytest.mark.parametrize(
    ("case", "settings", "message"),
    [
        ("llama", {"model_type": "mamba"}, "unknown architecture 'mamba'; these are known: gemma, gemma2,"),
        ("llama", {"without": ["model_type"]}, "model_type is missing"),
        ("llama", {"model_type": ["llama"]}, "model_type must be a string, not ['llama']"),
        ("llama", {"without": ["hidden_size"]}, "hidden_size is missing"),
        ("llama", {"hidden_size": "64"}, "hidden_size must be a whole number from 1 to 1,048,576, not '64'"),
        ("llama", {"num_attention_heads": 0}, "num_attention_heads must be a whole number from 1"),
        ("llama", {"num_hidden_layers": True}, "num_hidden_layers must be a whole number from 1 to 1,024, not True"),
        ("llama", {"num_hidden_layers": 10**9}, "from 1 to 1,024, not 1000000000"),
        ("llama", {"head_dim": 10**12}, "head_dim must be a whole number from 1 to 4,096"),
        ("llama", {"head_dim": 15}, "an even number of its values, not 15"),
        ("llama", {"head_dim": None, "num_attention_heads": 128}, "a width of 64 in 128 heads leaves 0"),
        ("llama", {"num_key_value_heads": 3}, "4 query heads cannot be shared evenly among 3"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps must be a positive number of ordinary size, not nan"),
        ("llama", {"hidden_act": "mish"}, "hidden_act is 'mish', but only these are supported: gelu,"),
        ("llama", {"tie_word_embeddings": "no"}, "tie_word_embeddings must be true or false, not 'no'"),
        ("llama", {"rope_scaling": {"type": "magic"}}, "'magic', but only these are supported: default, dynamic,"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "factor is missing"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling must be an object, not 'linear'"),
        ("llama", {"rope_parameters": {"rope_theta": 1}}, "rope_theta must be more than 1"),
        ("llama", {"layer_types": ["linear_attention"] * 2}, "layer_types must be a list of 2 items"),
        ("llama", {"vocab_size": 2**31 - 1}, "'lm_head.weight' is (260, 64), but must be (2147483647, 64)"),
        ("llama", {"num_hidden_layers": 20}, "missing: and 157 more"),
        ("llama", {"num_hidden_layers": 1}, "extra: 'model.layers.1."),
        ("qwen3", {"tie_word_embeddings": False}, "missing: 'lm_head.weight' (260, 64)"),
        ("mistral", {"sliding_window": -1}, "sliding_window must be a whole number"),
        ("gemma3", {"use_bidirectional_attention": True}, "no support for attention to later tokens"),
        ("phi3-long", {"head_dim": 32}, "short_factor must be a list of 12 positive numbers, but has 6"),
        ("qwen3-moe", {"num_experts_per_tok": 7}, "cannot go through 7 experts when there are 6"),
        ("qwen3-moe", {"num_local_experts": 5}, "is (6, 32, 64), but must be (5, 32, 64)"),
        ("gpt2", {"n_head": 5}, "a width of 64 cannot be split into 5 heads"),
        ("gpt2", {"n_inner": 8}, "'h.0.mlp.c_fc.weight' is (64, 256), but must be (64, 8)"),
        ("gpt2", {"n_layer": 1.5}, "n_layer must be a whole number"),
    ],
)
def test_bad_settings(case, settings, message, tmp_path):
    assert message in refusal(edited(case, tmp_path, **settings))


EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("qwen2", lambda it: it.pop("model.layers.1.self_attn.k_proj.bias"), "missing: 'model.layers.1.self_attn.k_"),
        ("llama", lambda it: it.update({"\x1b[2J": np.ones(1, "f")}), r"extra: '\x1b[2J'"),
        ("gemma", lambda it: it.update({"model.norm.weight": np.ones((1, 64), "f")}), "is (1, 64), but must be (64,)"),
        ("qwen3-moe", lambda it: it.pop(EXPERT), f"the tensor '{EXPERT}' is missing"),
        ("qwen3-moe", lambda it: it.update({EXPERT: it[EXPERT][1:]}), f"'{EXPERT}' is Encoded(f32, (31, 64))"),
    ],
)
def test_bad_tensors(case, change, message, tmp_path):
    assert message in refusal(edited(case, tmp_path, change))


def test_any_value_in_any_key_is_refused_or_taken(rng):
    values = [None, -1, 0, 1, 2.5, 10**400, 1e29, 1e-29, float("inf"), True, "", "x", [], [None], {}, {"type": 1}]
    for case in [*FAMILIES, "llama-yarn", "llama-llama3", "phi3-long"]:
        checkpoint = open_checkpoint(folder(case))
        for _ in range(60):
            config = json.loads(json.dumps(checkpoint.config))
            place = config.get("rope_parameters", config) if rng.random() < 0.3 else config
            place[rng.choice(list(place))] = values[rng.integers(len(values))]
            with contextlib.suppress(opsmith.Error):
                matched(replace(checkpoint, config=config))


def test_code_in_the_repository_is_never_run(tmp_path):
    (tmp_path / "modeling.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoConfig": "modeling.Config", "AutoModelForCausalLM": "modeling.Model"}}
    assert_follows(decoder(edited("llama", tmp_path, **code)), expected("llama"))
    assert "never run" in refusal(edited("llama", tmp_path, model_type="custom", **code))
    assert not (tmp_path / "ran").exists()
