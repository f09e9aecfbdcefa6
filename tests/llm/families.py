"""Small models with random weights, which transformers makes, saves and runs."""

import copy
import functools
import json
import tempfile
from pathlib import Path

import numpy as np

from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.decoder import Decoder

TEXT = "A quick, brown fox jumps over 13 lazy dogs; then naps."
IDS = list(TEXT.encode())  # far longer than the windows and the contexts before scaling
VOCABULARY = 260

_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 0.01,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
_GPT2 = {"vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128}
_GPT2 |= {"bos_token_id": None, "eos_token_id": None}
_GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 32}
_LONG = {"short_factor": [1, 1.5, 2, 2, 3, 3], "long_factor": [2, 3, 5, 8, 13, 21], "partial_rotary_factor": 0.75}


def _rope(kind="default", theta=500.0, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **more}}


_SCALED = {"factor": 4.0, "original_max_position_embeddings": 32}
_TWO_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 2000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
_PERIOD = {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"], "num_hidden_layers": 3}

# name: (model_type, settings)
CASES = {
    "llama": ("llama", _rope()),
    "llama-tied-wide-heads": ("llama", {"tie_word_embeddings": True, "head_dim": 32, "num_key_value_heads": 1}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "llama-linear": ("llama", _rope("linear", factor=3.0)),
    "llama-dynamic": ("llama", _rope("dynamic", factor=3.0)),
    "llama-llama3": ("llama", _rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **_SCALED)),
    "llama-yarn": ("llama", _rope("yarn", beta_fast=2.0, beta_slow=0.25, mscale=2.0, mscale_all_dim=0.5, **_SCALED)),
    "llama-yarn-untruncated": ("llama", _rope("yarn", truncate=False, attention_factor=1.3, **_SCALED)),
    "llama-relu2": ("llama", {"hidden_act": "relu2"}),
    "mistral": ("mistral", {"sliding_window": 8, "head_dim": 32}),
    "mistral-no-window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", _rope("yarn", **_SCALED) | {"sliding_window": 8}),  # a window that is not switched on
    "qwen2-windows": ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
    "qwen3": ("qwen3", _rope() | {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen3-moe": ("qwen3_moe", _EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-unnormalized": ("qwen3_moe", _EXPERTS | {"use_sliding_window": True, "sliding_window": 8}),
    "qwen3-moe-partly-dense": ("qwen3_moe", _EXPERTS | {"mlp_only_layers": [0]}),
    "gemma": ("gemma", {"head_dim": 32, "num_key_value_heads": 1}),
    "gemma2": ("gemma2", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma2-uncapped": ("gemma2", _GEMMA | {"final_logit_softcapping": None}),
    "gemma2-own-scale": ("gemma2", _GEMMA | {"query_pre_attn_scalar": 12}),
    "gemma3": ("gemma3_text", _GEMMA | _PERIOD | {"rope_parameters": _TWO_ROPES}),
    "phi3": ("phi3", _rope(partial_rotary_factor=0.5)),
    "phi3-window": ("phi3", {"sliding_window": 8}),
    "phi3-short": ("phi3", _rope("longrope", **_LONG) | {"original_max_position_embeddings": 64}),
    "phi3-long": ("phi3", _rope("longrope", **_LONG) | {"original_max_position_embeddings": 32}),
    "gpt2": ("gpt2", {"layer_norm_epsilon": 0.01}),
    "gpt2-scaled-by-layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 96, "n_embd": 60}),
}
BUILT_IN = list(CASES)
CASES |= {  # from docs/add-a-model.md
    "olmo2": ("olmo2", _rope()),
    "granite": (
        "granite",
        {"attention_multiplier": 0.1, "embedding_multiplier": 3.0, "residual_multiplier": 0.3, "logits_scaling": 4.0},
    ),
}
FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "qwen3-moe", "gemma", "gemma2", "gemma3", "phi3", "gpt2"]
CONTEXTS = {"phi3-long": 128}  # by default it is the short one


def randomized(model):
    """transformers starts with weights so small, and norms and biases so plain, that few mistakes would show."""
    import torch

    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            is_norm = weight.ndim == 1 and name.endswith("weight")
            weight.copy_(weight + 0.3 * noise if is_norm else 0.2 * noise)
    return model.eval()


@functools.cache
def peer(case):
    import transformers

    model_type, settings = CASES[case]
    settings = (_GPT2 if model_type == "gpt2" else _SHAPE) | copy.deepcopy(settings)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return randomized(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def logits_of(model, ids=IDS):
    """After each token."""
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


@functools.cache
def expected(case):
    return logits_of(peer(case))


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


@functools.cache
def folder(case):
    """Shared between tests: `edited` makes a copy."""
    path = Path(_scratch().name) / case
    peer(case).save_pretrained(path)
    return path


def edited(case, target, tensors=None, without=(), **settings):
    """A copy with other settings, without some, and with what the function `tensors` leaves in a dict of them."""
    from safetensors.numpy import load_file, save_file

    config = json.loads((folder(case) / "config.json").read_text()) | settings
    (target / "config.json").write_text(json.dumps({key: it for key, it in config.items() if key not in without}))
    weights = load_file(folder(case) / "model.safetensors")
    if tensors:
        tensors(weights)
    save_file(weights, target / "model.safetensors")
    return target


def decoder(path, backend="ref", **options):
    """`ref` compiles nothing, so it serves where the model is in question and the kernels are not."""
    return Decoder(open_checkpoint(path), backends=[backend], **{"threads": 1, "cache": "f32"} | options)


def assert_logits(actual, wanted, tolerance=2e-5):
    """To a share of the largest logit."""
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def assert_follows(model, logits, tolerance=2e-5):
    """A prompt, a further chunk and then single tokens each give the logits of one pass over the whole text."""
    session, start = model.session(), 0
    for end in (35, len(IDS) - 2, len(IDS) - 1, len(IDS)):
        assert_logits(session.feed(IDS[start:end]), logits[end - 1], tolerance)
        start = end
