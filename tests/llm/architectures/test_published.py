"""Models of the published sizes and spellings, without weights. transformers builds each on its meta device.

The settings are those that shape each model, as transformers 4 wrote them. LongRoPE's factors are made up.
"""

import copy
from pathlib import Path

import numpy as np
import pytest

from opsmith.llm.architectures import Heads
from opsmith.llm.architectures.loading import gguf_name, matched, matched_gguf
from opsmith.llm.checkpoints import Checkpoint
from opsmith.nn.tree import members
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded

gguf = pytest.importorskip("gguf")
transformers = pytest.importorskip("transformers")

_SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"


def settings(model_type, *sizes, context, **more):
    usual = {"max_position_embeddings": context, "tie_word_embeddings": model_type.startswith("gemma")}
    return dict(zip(_SIZES.split(), sizes, strict=True), model_type=model_type) | usual | more


_LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LLAMA3 |= {"original_max_position_embeddings": 8192}
_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
_QWEN = {"rope_theta": 1e6, "use_sliding_window": False, "sliding_window": None, "max_window_layers": 21}
_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}
_EXPERTS |= {"decoder_sparse_step": 1, "mlp_only_layers": [], "head_dim": 128}
_GEMMA = {"head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256}
_GEMMA3 = {"rope_theta": 1000000, "rope_local_base_freq": 10000, "sliding_window_pattern": 6, "sliding_window": 512}
_GEMMA3 |= {"attn_logit_softcapping": None, "final_logit_softcapping": None, "rope_scaling": None}
_LONG = {"short_factor": np.linspace(1, 3, 48).tolist(), "long_factor": np.linspace(1, 64, 48).tolist()}
_PHI = {"rope_scaling": _LONG | {"type": "longrope"}, "original_max_position_embeddings": 4096}
_PHI |= {"sliding_window": 262144, "context": 131072}

PUBLISHED = {
    "TinyLlama-1.1B": settings("llama", 32000, 2048, 5632, 22, 32, 4, context=2048, rope_scaling=None),
    "Llama-3.2-1B": settings("llama", 128256, 2048, 8192, 16, 32, 8, context=131072, rope_scaling=_LLAMA3)
    | {"rope_theta": 5e5, "head_dim": 64, "tie_word_embeddings": True},
    "Mistral-7B-v0.1": settings("mistral", 32000, 4096, 14336, 32, 32, 8, context=32768, sliding_window=4096),
    "Mistral-7B-v0.3": settings("mistral", 32768, 4096, 14336, 32, 32, 8, context=32768, sliding_window=None),
    "Qwen2.5-3B": settings("qwen2", 151936, 2048, 11008, 36, 16, 2, context=32768, tie_word_embeddings=True, **_QWEN),
    "Qwen2.5-7B-yarn": settings("qwen2", 152064, 3584, 18944, 28, 28, 4, context=32768, rope_scaling=_YARN, **_QWEN),
    "Qwen3-0.6B": settings("qwen3", 151936, 1024, 3072, 28, 16, 8, context=40960, head_dim=128, **_QWEN),
    "Qwen3-30B-A3B": settings("qwen3_moe", 151936, 2048, 6144, 48, 32, 4, context=40960, **_QWEN, **_EXPERTS),
    "Gemma-2B": settings("gemma", 256000, 2048, 16384, 18, 8, 1, context=8192, head_dim=256, hidden_act="gelu"),
    "Gemma-2-2B": settings("gemma2", 256000, 2304, 9216, 26, 8, 4, context=8192, sliding_window=4096, **_GEMMA),
    "Gemma-3-1B": settings("gemma3_text", 262144, 1152, 6912, 26, 4, 1, context=32768, **_GEMMA, **_GEMMA3),
    # Its file leaves the rest to transformers' defaults.
    "Gemma-3-4B": {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}
    | {"num_hidden_layers": 34, "sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "Gemma-3-27B": settings("gemma3_text", 262208, 5376, 21504, 62, 32, 16, context=131072, head_dim=128)
    | {"query_pre_attn_scalar": 168, "sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "Phi-3-mini-4k": settings("phi3", 32064, 3072, 8192, 32, 32, 32, context=4096, sliding_window=2047),
    "Phi-3-mini-128k": settings("phi3", 32064, 3072, 8192, 32, 32, 32, **_PHI),
    "Phi-4-mini": settings("phi3", 200064, 3072, 8192, 32, 24, 8, partial_rotary_factor=0.75, **_PHI)
    | {"tie_word_embeddings": True},
}


def built(values):
    """Our module and its weights, and transformers' module."""
    import torch

    config = transformers.AutoConfig.for_model(**copy.deepcopy(values))
    with torch.device("meta"):
        peer = transformers.AutoModelForCausalLM.from_config(config)
    tensors = {name: Encoded(ENCODINGS["bf16"], tuple(it.shape), lambda: None) for name, it in peer.named_parameters()}
    tensors |= {name: Encoded.of(np.ones(it.shape, "f"), it.encoding) for name, it in tensors.items() if "norm" in name}
    return *matched(Checkpoint("model", tensors, Path(), values)), peer


def heads_of(module):
    return [member for _, member in members(module) if isinstance(member, Heads)]


@pytest.mark.sampled(0.15)
@pytest.mark.parametrize("name", PUBLISHED)
def test_tensors_rotations_windows_and_scales_are_those_of_transformers(name):
    module, weights, peer = built(PUBLISHED[name])
    rotary = type(peer.model.rotary_emb)(peer.config)
    layers = heads_of(module)
    kinds = getattr(peer.config, "layer_types", None) or [None] * len(layers)
    for heads, layer, kind in zip(layers, peer.model.layers, kinds, strict=True):
        prefix = "" if hasattr(rotary, "inv_freq") else f"{kind}_"
        np.testing.assert_allclose(heads.rotary.frequencies, getattr(rotary, f"{prefix}inv_freq"), rtol=2e-6)
        assert heads.rotary.factor == pytest.approx(getattr(rotary, f"{prefix}attention_scaling"))
        assert heads.attention.scale == pytest.approx(layer.self_attn.scaling)
        window = getattr(layer.self_attn, "sliding_window", getattr(peer.config, "sliding_window", None))
        assert heads.attention.window == window

    (family,) = (key for key, it in gguf.MODEL_ARCH_NAMES.items() if it == module.gguf_name)
    known = {gguf.TENSOR_NAMES[it].format(bid=n) for it in gguf.MODEL_TENSORS[family] for n in range(len(layers))}
    assert {gguf_name(type(module), it).rpartition(".")[0] for it in weights} <= known


# What llama.cpp's converter writes beside the sizes. It leaves out much that opsmith's writer states.
HEADERS = {
    "Gemma-2-2B": {"attention.key_length": 256, "attention.sliding_window": 4096, "attn_logit_softcapping": 50.0},
    "Gemma-3-1B": {"attention.key_length": 256, "attention.sliding_window": 512, "rope.freq_base": 1e6},
    "Gemma-3-27B": {"attention.key_length": 128, "attention.sliding_window": 1024, "rope.freq_base": 1e6}
    | {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
    "Phi-4-mini": {"rope.scaling.attn_factor": 1.190238, "rope.scaling.original_context_length": 4096}
    | {"rope.dimension_count": 96, "rope.freq_base": 1e4, "attention.sliding_window": 262144},
    "Qwen3-30B-A3B": {"attention.key_length": 128, "rope.freq_base": 1e6, "expert_feed_forward_length": 768}
    | {"expert_count": 128, "expert_used_count": 8},
}


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("name", HEADERS)
def test_a_header_of_llama_cpps_gives_the_folders_model(name):
    values = PUBLISHED[name]
    module, weights, _ = built(values)
    keys = ["vocab_size", "embedding_length", "feed_forward_length", "block_count"]
    keys += ["attention.head_count", "attention.head_count_kv", "context_length"]
    sizes = [values[key] for key in (*_SIZES.split(), "max_position_embeddings")]
    header = {f"{module.gguf_name}.{key}": it for key, it in (*zip(keys, sizes, strict=True), *HEADERS[name].items())}
    tensors = {gguf_name(type(module), key): tensor for key, tensor in weights.items()}
    for kind in ("short", "long") if name == "Phi-4-mini" else ():
        tensors[f"rope_factors_{kind}.weight"] = Encoded.of(np.float32(_LONG[f"{kind}_factor"]), ENCODINGS["f32"])
    again, _ = matched_gguf(header | {"general.architecture": module.gguf_name}, tensors)
    for ours, wanted in zip(heads_of(again), heads_of(module), strict=True):
        np.testing.assert_allclose(ours.rotary.frequencies, wanted.rotary.frequencies, rtol=1e-6)
        assert ours.rotary.factor == pytest.approx(wanted.rotary.factor)
        assert vars(ours.attention) == vars(wanted.attention)
