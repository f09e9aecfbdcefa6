"""Between GGUF's metadata and config.json's keys, in both directions. Keys here lack the architecture's prefix."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.llm.config.rope import FULL, SLIDING, Rope, yarn_magnitude
from opsmith.llm.config.settings import Settings
from opsmith.llm.config.shape import Config
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded

# config.json's key: GGUF's key, and the attribute of a `Config` that holds its value
_MODEL_KEYS = {
    "max_position_embeddings": ("context_length", "trained_context"),
    "hidden_size": ("embedding_length", "width"),
    "intermediate_size": ("feed_forward_length", "mlp_width"),
    "num_hidden_layers": ("block_count", "layers"),
    "num_attention_heads": ("attention.head_count", "heads"),
    "num_key_value_heads": ("attention.head_count_kv", "kv_heads"),
    "head_dim": ("attention.key_length", "head_size"),
    "rms_norm_eps": ("attention.layer_norm_rms_epsilon", "epsilon"),
}
_POSITION_KEYS = {
    "sliding_window": "attention.sliding_window",
    "sliding_window_pattern": "attention.sliding_window_pattern",
    "rotary_dim": "rope.dimension_count",
    "rope_theta": "rope.freq_base",
    "rope_local_base_freq": "rope.freq_base_swa",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
}
_KEYS = {key: spelt for key, (spelt, _) in _MODEL_KEYS.items()} | _POSITION_KEYS
_KIND, _MAGNITUDE = "rope.scaling.type", "rope.scaling.attn_factor"
_KINDS = {"none": "default", "linear": "linear", "yarn": "yarn", "longrope": "longrope"}

# Flags that only a tensor's presence states.
_PRESENT = {
    "attention_bias": "blk.0.attn_q.bias",
    "attention_output_bias": "blk.0.attn_output.bias",
    "mlp_bias": "blk.0.ffn_up.bias",
}
_DIVISORS = "rope_freqs.weight"
_FACTORS = {"short_factor": "rope_factors_short.weight", "long_factor": "rope_factors_long.weight"}
ROPE_TENSORS = (_DIVISORS, *_FACTORS.values())  # settings, though they are stored among the weights


def config_of(
    metadata: Mapping[str, Any], tensors: Mapping[str, Encoded], keys: Mapping[str, str], defaults: Mapping[str, Any]
) -> Config:
    """`keys` and `defaults` are the architecture's own."""
    prefix = metadata["general.architecture"] + "."
    values = {key: metadata[key] for key in metadata if key.startswith(prefix)}
    spellings = {key: prefix + spelt for key, spelt in (_KEYS | dict(keys)).items()}
    header = Settings(values)
    if (embedding := tensors.get("token_embd.weight")) is None or len(embedding.shape) != 2:
        raise Error("the matrix 'token_embd.weight' is missing")
    stated: dict[str, Any] = {key: name in tensors for key, name in _PRESENT.items()}
    stated |= {"vocab_size": embedding.shape[0], "tie_word_embeddings": "output.weight" not in tensors}
    stated |= {key: _vector(tensors, name) for key, name in (*_FACTORS.items(), (_DIVISORS, _DIVISORS))}
    if isinstance(header.get(pattern := spellings["sliding_window_pattern"]), list):
        slides = header.items(pattern, "flags", lambda item: isinstance(item, int))
        stated["layer_types"] = [SLIDING if item else FULL for item in slides]
        del values[pattern]
    if not header.get(spellings["factor"]):  # 0 means none, and old files have another key
        values[spellings["factor"]] = header.get(prefix + "rope.scale_linear") or 1.0
    stated["rope_type"] = "longrope" if stated["long_factor"] else header.choice(prefix + _KIND, _KINDS, "linear")
    stated["original_max_position_embeddings"] = header.get(spellings["max_position_embeddings"])
    stated["attention_factor"] = header.number(prefix + "rope.scaling.yarn_attn_factor", None)
    if stated["rope_type"] == "longrope":
        stated["attention_factor"] = 1.0
    header.refuse(prefix + "rope.scaling.yarn_log_multiplier", "that form of YaRN")
    if header.get(prefix + "rope.scaling.yarn_ext_factor") not in (None, -1, 1):
        raise UnsupportedError(f"{prefix}rope.scaling.yarn_ext_factor is supported only where it is 1")
    config = Config.read(Settings(values, stated | dict(defaults), spellings, is_gguf=True))

    def finished(rope: Rope) -> Rope:
        divisors = np.array(rope.settings.numbers(_DIVISORS, rope.width // 2, 1.0))
        magnitude = rope.magnitude * header.number(prefix + _MAGNITUDE, 1.0)
        return replace(rope, divisors=rope.divisors * divisors, magnitude=magnitude)

    return replace(config, rope=finished(config.rope), sliding_rope=finished(config.sliding_rope))


def header_of(config: Config, name: str, keys: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Encoded]]:
    """The metadata that `config_of` reads, and the tensors that stand for settings."""
    values = {key: getattr(config, attribute) for key, (_, attribute) in _MODEL_KEYS.items()}
    values |= {key: config.settings.get(key) for key in keys if key not in values}
    rope_values, vectors = _rope_header(config.rope)
    values |= rope_values | _window_header(config) | {"attention.value_length": config.head_size}
    spellings = _KEYS | dict(keys)
    metadata = {f"{name}.{spellings.get(key, key)}": value for key, value in values.items() if value is not None}
    tensors = {key: Encoded.of(vector, ENCODINGS["f32"]) for key, vector in vectors.items()}
    return {"general.architecture": name, f"{name}.vocab_size": config.vocabulary} | metadata, tensors


def _vector(tensors: Mapping[str, Encoded], name: str) -> list[float] | None:
    if name in tensors and len(tensors[name].shape) != 1:
        raise Error(f"the tensor {name!r} must be a vector, but its shape is {tensors[name].shape}")
    return tensors[name].decoded().tolist() if name in tensors else None


def _window_header(config: Config) -> dict[str, Any]:
    values: dict[str, Any] = {"sliding_window": max(window or 0 for window in config.windows)}
    if config.settings.get("rope_local_base_freq") or config.sliding_rope.base != config.rope.base:
        values["rope_local_base_freq"] = config.sliding_rope.base
    slides = [window is not None for window in config.windows]
    if config.settings.get("sliding_window_pattern"):  # llama.cpp takes only a period for these
        period = [*slides, False].index(False) + 1
        if slides == [(layer + 1) % period != 0 for layer in range(config.layers)]:
            return values | {"sliding_window_pattern": period}
    return values | {"sliding_window_pattern": slides if any(slides) else None}


def _rope_header(rope: Rope) -> tuple[dict[str, Any], dict[str, Any]]:
    values: dict[str, Any] = {"rope_theta": rope.base, "rotary_dim": rope.width}
    settings, original = rope.settings, "original_max_position_embeddings"
    match rope.kind:
        case "linear":
            return values | {_KIND: "linear", "factor": settings.number("factor")}, {}
        case "llama3":
            return values, {_DIVISORS: rope.divisors}
        case "longrope":
            vectors = dict(zip(_FACTORS.values(), (rope.divisors, rope.long_divisors), strict=True))
            return values | {original: rope.short_context, _MAGNITUDE: rope.magnitude}, vectors
        case "yarn":
            factor = settings.number("factor", rope.reach / settings.size(original))
            values |= {key: settings.number(key, None) for key in ("beta_fast", "beta_slow")}
            values |= {_KIND: "yarn", "factor": factor, original: settings.size(original)}
            return values | {_MAGNITUDE: rope.magnitude / yarn_magnitude(factor)}, {}
    return values, {}
