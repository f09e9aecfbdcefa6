"""Qwen2 and 2.5, which have biases on Q, K and V, and Qwen3, which normalises each head instead."""

from dataclasses import replace

from opsmith import nn
from opsmith.llm.architectures.blocks import Attention, Block, GatedMLP
from opsmith.llm.architectures.transformer import Transformer
from opsmith.llm.config import Config

_DEFAULTS = {"num_key_value_heads": 32, "max_position_embeddings": 32_768, "sliding_window": 4096}


class Qwen2(Transformer, model_type="qwen2", gguf="qwen2"):
    defaults = _DEFAULTS

    @classmethod
    def configure(cls, config: Config) -> Config:
        return replace(_windowed(config), qkv_bias=True, output_bias=False)


class Qwen3(Transformer, model_type="qwen3", gguf="qwen3"):
    defaults = _DEFAULTS | {"head_dim": 128}

    @classmethod
    def configure(cls, config: Config) -> Config:
        return _windowed(config)

    def layer(self, config: Config, number: int) -> nn.Module:
        return Block(config, Attention(config, number, head_norms=True), GatedMLP(config))


def _windowed(config: Config) -> Config:
    if not config.settings.flag("use_sliding_window", False):
        return config
    first = config.settings.size("max_window_layers", 28, least=0)
    return config.windowed(lambda layer: layer >= first)
