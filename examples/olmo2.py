"""OLMo 2, which opsmith does not ship. Give this file to a command with --plugin."""

from opsmith import nn
from opsmith.llm.architectures import Attention, GatedMLP, Transformer, residual


class NormedAttention(Attention):
    """Queries and keys are normalised across all their heads at once."""

    def __init__(self, config, number):
        super().__init__(config, number)
        self.q_norm = nn.RMSNorm(config.heads * config.head_size, config.epsilon)
        self.k_norm = nn.RMSNorm(config.kv_heads * config.head_size, config.epsilon)

    def forward(self, x):
        q, k, v = self.q_norm(self.q_proj(x)), self.k_norm(self.k_proj(x)), self.v_proj(x)
        return self.o_proj(self.heads(q, k, v))


class Layer(nn.Module):
    """The norms come after the attention and the MLP, and not before."""

    def __init__(self, config, number):
        self.self_attn = NormedAttention(config, number)
        self.mlp = GatedMLP(config)
        self.post_attention_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.post_feedforward_layernorm = nn.RMSNorm(config.width, config.epsilon)

    def forward(self, x):
        x = residual(x, self.post_attention_layernorm(self.self_attn(x)))
        return x + self.post_feedforward_layernorm(self.mlp(x))


class Olmo2(Transformer, model_type="olmo2", gguf="olmo2"):
    defaults = {"rms_norm_eps": 1e-5}
    gguf_modules = Transformer.gguf_modules | {
        "model.layers.{}.post_attention_layernorm": "blk.{}.post_attention_norm",
        "model.layers.{}.post_feedforward_layernorm": "blk.{}.post_ffw_norm",
    }

    def layer(self, config, number):
        return Layer(config, number)
