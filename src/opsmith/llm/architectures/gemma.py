"""Gemma, Gemma 2, and the text model of Gemma 3."""

import re
from dataclasses import replace
from typing import Any, ClassVar

from opsmith import nn, ops
from opsmith.llm.architectures.blocks import Attention, GatedMLP, residual
from opsmith.llm.architectures.transformer import Transformer
from opsmith.llm.config import ACTIVATIONS, Config
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded

_GELU: dict[str, Any] = {"hidden_act": "gelu_pytorch_tanh"}


class Gemma(Transformer, model_type="gemma", gguf="gemma"):
    defaults = _GELU | {"num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192}
    gguf_defaults = _GELU

    @classmethod
    def configure(cls, config: Config) -> Config:
        config.settings.refuse("use_bidirectional_attention", "attention to later tokens")
        # The first release says "gelu", and means the approximation.
        is_misnamed = config.settings.spelt("hidden_act") == "hidden_act" and config.activation is ops.gelu
        return replace(config, activation=ACTIVATIONS["gelu_pytorch_tanh"]) if is_misnamed else config

    @classmethod
    def adapt(cls, tensors: dict[str, Encoded], config: Config) -> dict[str, Encoded]:
        """A folder stores each norm's weight less one. GGUF stores the weight."""
        norms = {name: it for name, it in tensors.items() if name.endswith("norm.weight") and len(it.shape) == 1}
        return tensors | {name: Encoded.of(it.decoded() + 1, ENCODINGS["f32"]) for name, it in norms.items()}

    def embed(self, ids: Any) -> Any:
        return super().embed(ids) * self.config.width**0.5


class Sandwich(nn.Module):
    """A layer with a norm after the attention and the MLP, as well as before."""

    def __init__(self, config: Config, attention: nn.Module) -> None:
        self.self_attn, self.mlp = attention, GatedMLP(config)
        self.input_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.post_attention_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.pre_feedforward_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.post_feedforward_layernorm = nn.RMSNorm(config.width, config.epsilon)

    def forward(self, x: Any) -> Any:
        x = residual(x, self.post_attention_layernorm(self.self_attn(self.input_layernorm(x))))
        return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))


_SHARED = Gemma.defaults | {
    "vocab_size": 256_000,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_SECOND = {"sliding_window_pattern": 2, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
_THIRD = {"sliding_window_pattern": 6, "rope_local_base_freq": 1e4}


class Gemma2(Gemma, model_type="gemma2", gguf="gemma2"):
    defaults = _SHARED | _SECOND
    spellings = {"hidden_act": "hidden_activation"}
    gguf_modules = Transformer.gguf_modules | {
        "model.layers.{}.post_attention_layernorm": "blk.{}.post_attention_norm",
        "model.layers.{}.pre_feedforward_layernorm": "blk.{}.ffn_norm",
        "model.layers.{}.post_feedforward_layernorm": "blk.{}.post_ffw_norm",
    }
    gguf_keys = {
        "attn_logit_softcapping": "attn_logit_softcapping",
        "final_logit_softcapping": "final_logit_softcapping",
        "query_pre_attn_scalar": "attention.query_pre_attn_scalar",
    }
    gguf_defaults = _GELU | _SECOND | {"sliding_window": 4096}
    # llama.cpp's files do not state the scale. It knows the 27B model, which alone differs, by its depth.
    deepest: ClassVar[int] = 46

    @classmethod
    def configure(cls, config: Config) -> Config:
        settings, period = config.settings, config.settings.size("sliding_window_pattern")
        usual = config.width / config.heads if config.layers == cls.deepest else config.head_size
        config = super().configure(config).windowed(lambda layer: (layer + 1) % period != 0)
        scale = settings.number("query_pre_attn_scalar", usual) ** -0.5
        return replace(config, scale=scale, softcap=settings.number("attn_logit_softcapping", None))

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.final_softcap = config.settings.number("final_logit_softcapping", None)

    def layer(self, config: Config, number: int) -> nn.Module:
        return Sandwich(config, Attention(config, number))

    def logits(self, x: Any) -> Any:
        logits, cap = super().logits(x), self.final_softcap
        return logits if cap is None else ops.tanh(logits / cap) * cap


class Gemma3(Gemma2, model_type="gemma3_text", gguf="gemma3"):
    defaults = _SHARED | _THIRD | {"vocab_size": 262_208, "max_position_embeddings": 131_072, "rope_theta": 1e6}
    gguf_defaults = _GELU | _THIRD
    deepest = 62

    @classmethod
    def configure(cls, config: Config) -> Config:
        return replace(super().configure(config), softcap=None)  # transformers and llama.cpp both ignore the key

    def layer(self, config: Config, number: int) -> nn.Module:
        return Sandwich(config, Attention(config, number, head_norms=True))


class Gemma3WithVision(Gemma3, model_type="gemma3", saved_as="gemma3"):
    """Only its text model is read."""

    ignored = ("*.inv_freq", "*vision_tower.*", "*multi_modal_projector.*")

    @classmethod
    def adapt(cls, tensors: dict[str, Encoded], config: Config) -> dict[str, Encoded]:
        renamed = {re.sub(r"^(model\.)?language_model\.", r"\1", name): it for name, it in tensors.items()}
        return super().adapt(renamed, config)
