"""Each family, from a folder that transformers saved, against transformers."""

import json

import numpy as np
import pytest

from opsmith.llm.architectures.loading import matched
from opsmith.llm.checkpoints import open_checkpoint
from tests.llm import families
from tests.llm.families import BUILT_IN, CONTEXTS, FAMILIES, assert_follows, decoder, edited, expected, folder, peer

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(
    "case", [it if it in FAMILIES else pytest.param(it, marks=pytest.mark.sampled(0.4)) for it in BUILT_IN]
)
def test_the_logits_are_those_of_transformers(case):
    assert_follows(decoder(folder(case), context=CONTEXTS.get(case)), expected(case))


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("case", [*FAMILIES, "phi3-long"])
def test_in_native_code(case):
    assert_follows(decoder(folder(case), "cpu", context=CONTEXTS.get(case)), expected(case))


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("mistral", {"sliding_window": 9}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("llama", {"rope_parameters": {"rope_theta": 510.0}}),
        ("llama-llama3", {"rope_parameters": {"rope_theta": 500.0}}),
        ("llama", {"rms_norm_eps": 1e-6}),
    ],
)
def test_these_models_are_sensitive_to_their_settings(case, change, tmp_path):
    with pytest.raises(AssertionError):
        assert_follows(decoder(edited(case, tmp_path, **change)), expected(case), tolerance=1e-3)


@pytest.mark.parametrize("case", ["llama", "qwen3-moe"])
def test_shards(case, tmp_path):
    peer(case).save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_follows(decoder(tmp_path), expected(case))


def test_both_layouts_of_experts(tmp_path):
    peer("qwen3-moe").save_pretrained(tmp_path, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in open_checkpoint(tmp_path).tensors
    assert "model.layers.0.mlp.experts.5.up_proj.weight" in open_checkpoint(folder("qwen3-moe")).tensors
    assert_follows(decoder(tmp_path), expected("qwen3-moe"))


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("case", [name for name in BUILT_IN if "gpt2" not in name and name != "gemma3"])
def test_the_spellings_of_transformers_4(case, tmp_path):
    config = json.loads((folder(case) / "config.json").read_text())
    scaling = config["rope_parameters"]
    old = {key: scaling.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in scaling}
    scaling["type"] = scaling.pop("rope_type")
    old["rope_scaling"] = None if scaling["type"] == "default" else scaling
    if "num_local_experts" in config:
        old["num_experts"] = config["num_local_experts"]
    edited(case, tmp_path, without=("rope_parameters", "layer_types", "num_local_experts"), **old)
    assert_follows(decoder(tmp_path, context=CONTEXTS.get(case)), expected(case))


def test_gemma_3_as_transformers_4_spells_it(tmp_path):
    old = {"rope_theta": 2000, "rope_local_base_freq": 50, "rope_scaling": {"rope_type": "linear", "factor": 8}}
    edited("gemma3", tmp_path, without=("rope_parameters", "layer_types"), sliding_window_pattern=3, **old)
    assert_follows(decoder(tmp_path), expected("gemma3"))


def test_gemma_3_with_vision_gives_its_text_model(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=peer("gemma3").config.to_dict(),
        vision_config=vision | {"image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
    )
    model = families.randomized(transformers.Gemma3ForConditionalGeneration(config))
    model.save_pretrained(tmp_path)
    assert_follows(decoder(tmp_path), families.logits_of(model))


def test_the_first_gemma_says_gelu_for_its_approximation(tmp_path):
    assert_follows(decoder(edited("gemma", tmp_path, hidden_act="gelu")), expected("gemma"))


def test_the_first_phi_3_says_su_for_longrope(tmp_path):
    rope = json.loads((folder("phi3-short") / "config.json").read_text())["rope_parameters"]
    for name in ("su", "yarn"):
        edited("phi3-short", tmp_path, rope_parameters=rope | {"rope_type": name})
        assert_follows(decoder(tmp_path), expected("phi3-short"))


def test_gpt_2_as_it_was_published(tmp_path):
    def as_published(tensors):
        tensors |= {name.removeprefix("transformer."): tensors.pop(name) for name in list(tensors)}
        tensors["h.0.attn.bias"] = np.tril(np.ones((1, 1, 128, 128), np.float32))

    assert_follows(decoder(edited("gpt2", tmp_path, as_published)), expected("gpt2"))


@pytest.mark.sampled(0.15)
@pytest.mark.parametrize("case", ["llama", "gemma", "gpt2"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_of_16_bits(case, dtype, tmp_path):
    load = transformers.AutoModelForCausalLM.from_pretrained
    load(folder(case), dtype=dtype).save_pretrained(tmp_path)
    assert_follows(decoder(tmp_path), families.logits_of(load(tmp_path, dtype="float32")))


class TestTiedWeights:
    def test_without_a_head_the_embedding_serves(self, tmp_path):
        case = "llama-tied-wide-heads"
        assert "lm_head.weight" not in open_checkpoint(folder(case)).tensors
        assert_follows(decoder(edited(case, tmp_path, without=["tie_word_embeddings"])), expected(case))

    def test_a_head_of_its_own_is_used_whatever_the_settings_say(self, tmp_path):
        assert_follows(decoder(edited("llama", tmp_path, tie_word_embeddings=True)), expected("llama"))

    def test_a_copy_of_the_embedding_is_not_kept(self, tmp_path):
        def with_copy(tensors):
            tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()

        _, weights = matched(open_checkpoint(edited("qwen3", tmp_path, with_copy)))
        assert "lm_head.weight" not in weights
        assert_follows(decoder(tmp_path), expected("qwen3"))
