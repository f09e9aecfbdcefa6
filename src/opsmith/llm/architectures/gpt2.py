"""GPT-2: learned positions, layer norms, and an MLP without a gate."""

from dataclasses import replace
from typing import Any

from opsmith import nn
from opsmith.ir.errors import Error
from opsmith.llm.architectures.base import Architecture
from opsmith.llm.architectures.blocks import Heads, last_row, residual
from opsmith.llm.architectures.transformer import output_head
from opsmith.llm.config import Config
from opsmith.ops.blocks.encodings import Encoded


class Layer(nn.Module):
    def __init__(self, config: Config, number: int) -> None:
        width, settings = config.width, config.settings
        scale = config.scale if settings.flag("scale_attn_weights", True) else 1.0
        scale /= number + 1 if settings.flag("scale_attn_by_inverse_layer_idx", False) else 1
        self.ln_1, self.ln_2 = nn.LayerNorm(width, config.epsilon), nn.LayerNorm(width, config.epsilon)
        self.attn = {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        self.mlp = {"c_fc": nn.Linear(width, config.mlp_width), "c_proj": nn.Linear(config.mlp_width, width)}
        self.heads = Heads(replace(config, scale=scale), number, rotates=False)
        self.activation = config.activation

    def forward(self, x: Any) -> Any:
        y, width = self.attn["c_attn"](self.ln_1(x)), x.shape[1]
        x = residual(x, self.attn["c_proj"](self.heads(y[:, :width], y[:, width : 2 * width], y[:, 2 * width :])))
        return x + self.mlp["c_proj"](self.activation(self.mlp["c_fc"](self.ln_2(x))))


class GPT2(Architecture, model_type="gpt2", gguf="gpt2"):
    defaults = {"hidden_act": "gelu_new", "rms_norm_eps": 1e-5, "max_position_embeddings": 1024}
    spellings = {
        "hidden_size": "n_embd",
        "intermediate_size": "n_inner",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "max_position_embeddings": "n_positions",
        "hidden_act": "activation_function",
        "rms_norm_eps": "layer_norm_epsilon",
    }
    transposed = ("h.*.c_*.weight",)
    ignored = ("h.*.attn.bias", "h.*.attn.masked_bias")  # the causal mask
    embedding = "wte.weight"
    gguf_modules = {
        "wte": "token_embd",
        "wpe": "position_embd",
        "ln_f": "output_norm",
        "lm_head": "output",
        "h.{}.ln_1": "blk.{}.attn_norm",
        "h.{}.attn.c_attn": "blk.{}.attn_qkv",
        "h.{}.attn.c_proj": "blk.{}.attn_output",
        "h.{}.ln_2": "blk.{}.ffn_norm",
        "h.{}.mlp.c_fc": "blk.{}.ffn_up",
        "h.{}.mlp.c_proj": "blk.{}.ffn_down",
    }
    gguf_keys = {"rms_norm_eps": "attention.layer_norm_epsilon"}
    gguf_defaults = defaults

    @classmethod
    def configure(cls, config: Config) -> Config:
        if config.heads * config.head_size != config.width:
            raise Error(
                f"a width of {config.width:,} cannot be split into {config.heads:,} heads of {config.head_size}"
            )
        return replace(config, qkv_bias=True, output_bias=True, mlp_bias=True)

    @classmethod
    def adapt(cls, tensors: dict[str, Encoded], config: Config) -> dict[str, Encoded]:
        return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.wte = nn.Embedding(config.vocabulary, config.width)
        self.wpe = nn.Embedding(config.trained_context, config.width)
        self.h = [Layer(config, number) for number in range(config.layers)]
        self.ln_f = nn.LayerNorm(config.width, config.epsilon)
        self.lm_head = output_head(config, self.wte)

    def forward(self, ids: Any) -> Any:
        x = self.wte(ids) + self.wpe(nn.positions(ids))
        for layer in self.h:
            x = layer(x)
        return self.lm_head(self.ln_f(last_row(x)))
