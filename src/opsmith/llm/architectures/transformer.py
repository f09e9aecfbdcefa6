"""The outline that most language models share."""

from typing import Any

from opsmith import nn
from opsmith.llm.architectures.base import Architecture
from opsmith.llm.architectures.blocks import Attention, Block, GatedMLP, last_row
from opsmith.llm.config import Config


class Transformer(Architecture):
    """An embedding, a stack of layers, an RMS norm and an output head. Override `layer`, `embed` or `logits`."""

    gguf_modules = {
        "model.embed_tokens": "token_embd",
        "model.norm": "output_norm",
        "lm_head": "output",
        "model.layers.{}.input_layernorm": "blk.{}.attn_norm",
        "model.layers.{}.self_attn.q_proj": "blk.{}.attn_q",
        "model.layers.{}.self_attn.k_proj": "blk.{}.attn_k",
        "model.layers.{}.self_attn.v_proj": "blk.{}.attn_v",
        "model.layers.{}.self_attn.o_proj": "blk.{}.attn_output",
        "model.layers.{}.self_attn.q_norm": "blk.{}.attn_q_norm",
        "model.layers.{}.self_attn.k_norm": "blk.{}.attn_k_norm",
        "model.layers.{}.post_attention_layernorm": "blk.{}.ffn_norm",
        "model.layers.{}.mlp.gate_proj": "blk.{}.ffn_gate",
        "model.layers.{}.mlp.up_proj": "blk.{}.ffn_up",
        "model.layers.{}.mlp.down_proj": "blk.{}.ffn_down",
        "model.layers.{}.mlp.gate": "blk.{}.ffn_gate_inp",
        "model.layers.{}.mlp.experts.gate_proj": "blk.{}.ffn_gate_exps",
        "model.layers.{}.mlp.experts.up_proj": "blk.{}.ffn_up_exps",
        "model.layers.{}.mlp.experts.down_proj": "blk.{}.ffn_down_exps",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.model: dict[str, Any] = {
            "embed_tokens": nn.Embedding(config.vocabulary, config.width),
            "layers": [self.layer(config, number) for number in range(config.layers)],
            "norm": nn.RMSNorm(config.width, config.epsilon),
        }
        self.lm_head = output_head(config, self.model["embed_tokens"])

    def layer(self, config: Config, number: int) -> nn.Module:
        return Block(config, Attention(config, number), GatedMLP(config))

    def embed(self, ids: Any) -> Any:
        return self.model["embed_tokens"](ids)

    def logits(self, x: Any) -> Any:
        return self.lm_head(x)

    def forward(self, ids: Any) -> Any:
        x = self.embed(ids)
        for layer in self.model["layers"]:
            x = layer(x)
        return self.logits(self.model["norm"](last_row(x)))


def output_head(config: Config, embedding: nn.Embedding) -> nn.Linear:
    head = nn.Linear(config.width, config.vocabulary, bias=False)
    if config.tied:
        head.weight = embedding.parameters()["weight"]
    return head
