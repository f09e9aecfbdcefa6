"""Phi-3, 3.5 and 4: Llama with Q, K and V in one matrix, and the MLP's gate and up in another."""

from typing import Any

from opsmith import nn
from opsmith.llm.architectures.blocks import Block, Heads
from opsmith.llm.architectures.transformer import Transformer
from opsmith.llm.config import Config


class FusedAttention(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.queries, self.keys = config.heads * config.head_size, config.kv_heads * config.head_size
        self.qkv_proj = nn.Linear(config.width, self.queries + 2 * self.keys, bias=False)
        self.o_proj = nn.Linear(self.queries, config.width, bias=False)
        self.heads = Heads(config, layer)

    def forward(self, x: Any) -> Any:
        y, k, v = self.qkv_proj(x), self.queries, self.queries + self.keys
        return self.o_proj(self.heads(y[:, :k], y[:, k:v], y[:, v:]))


class FusedMLP(nn.Module):
    def __init__(self, config: Config) -> None:
        self.gate_up_proj = nn.Linear(config.width, 2 * config.mlp_width, bias=False)
        self.down_proj = nn.Linear(config.mlp_width, config.width, bias=False)
        self.activation, self.width = config.activation, config.mlp_width

    def forward(self, x: Any) -> Any:
        y = self.gate_up_proj(x)
        return self.down_proj(self.activation(y[:, : self.width]) * y[:, self.width :])


class Phi3(Transformer, model_type="phi3", gguf="phi3"):
    defaults = {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
    gguf_modules = Transformer.gguf_modules | {
        "model.layers.{}.self_attn.qkv_proj": "blk.{}.attn_qkv",
        "model.layers.{}.mlp.gate_up_proj": "blk.{}.ffn_up",
    }

    @classmethod
    def configure(cls, config: Config) -> Config:
        return config.windowed(lambda layer: True)

    def layer(self, config: Config, number: int) -> nn.Module:
        return Block(config, FusedAttention(config, number), FusedMLP(config))
