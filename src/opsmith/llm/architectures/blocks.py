"""The parts of a transformer's layer. Activations are (tokens, width), and names are those of transformers."""

from typing import Any

from opsmith import nn
from opsmith.llm.config import Config


def last_row(x: Any) -> Any:
    """Still with an axis of tokens."""
    return x[-1, None]


def residual(x: Any, change: Any) -> Any:
    """`x + change`, on the rows that are still wanted: after the last attention, that is only the last."""
    return (x if x.shape[0] == change.shape[0] else last_row(x)) + change


class Heads(nn.Module):
    """Causal attention of projected queries, keys and values, with their rotation and the cache. It has no weights.

    The last layer gives only the last token's row, since nothing reads the others.
    """

    def __init__(self, config: Config, number: int, *, rotates: bool = True) -> None:
        window = config.windows[number]
        rope = config.rope if window is None else config.sliding_rope
        self.size, self.is_last = config.head_size, number == config.layers - 1
        self.rotary = None
        if rotates:
            frequencies = rope.frequencies(config.context)
            self.rotary = nn.Rotary(frequencies, adjacent=config.adjacent_pairs, factor=rope.magnitude)
        self.attention = nn.CachedAttention(window=window, softcap=config.softcap or 0.0, scale=config.scale)

    def split(self, x: Any) -> Any:
        """(tokens, heads, size)."""
        return x if x.ndim == 3 else x.reshape(x.shape[0], x.shape[1] // self.size, self.size)

    def forward(self, q: Any, k: Any, v: Any) -> Any:
        q, k, v = map(self.split, (q, k, v))
        if self.rotary:
            q, k = self.rotary(q), self.rotary(k)
        y = self.attention(last_row(q) if self.is_last else q, k, v)
        return y.reshape(y.shape[0], y.shape[1] * self.size)


class Attention(nn.Module):
    """Grouped-query attention. With `head_norms`, each query and key head is normalised before it is rotated."""

    def __init__(self, config: Config, number: int, *, head_norms: bool = False) -> None:
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
        self.q_proj = nn.Linear(config.width, queries, config.qkv_bias)
        self.k_proj = nn.Linear(config.width, keys, config.qkv_bias)
        self.v_proj = nn.Linear(config.width, keys, config.qkv_bias)
        self.o_proj = nn.Linear(queries, config.width, config.output_bias)
        self.heads = Heads(config, number)
        self.head_norms = head_norms
        if head_norms:
            self.q_norm, self.k_norm = (nn.RMSNorm(config.head_size, config.epsilon) for _ in "qk")

    def forward(self, x: Any) -> Any:
        q, k, v = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        if self.head_norms:
            q, k = self.q_norm(self.heads.split(q)), self.k_norm(self.heads.split(k))
        return self.o_proj(self.heads(q, k, v))


class GatedMLP(nn.Module):
    """down(activation(gate(x)) * up(x))."""

    def __init__(self, config: Config) -> None:
        self.gate_proj = nn.Linear(config.width, config.mlp_width, config.mlp_bias)
        self.up_proj = nn.Linear(config.width, config.mlp_width, config.mlp_bias)
        self.down_proj = nn.Linear(config.mlp_width, config.width, config.mlp_bias)
        self.activation = config.activation

    def forward(self, x: Any) -> Any:
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    """One layer: attention and then an MLP, each after an RMS norm and added to its input."""

    def __init__(self, config: Config, attention: nn.Module, mlp: nn.Module) -> None:
        self.input_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.self_attn = attention
        self.post_attention_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.mlp = mlp

    def forward(self, x: Any) -> Any:
        x = residual(x, self.self_attn(self.input_layernorm(x)))
        return x + self.mlp(self.post_attention_layernorm(x))
