"""What the shared blocks need to know about a model, whichever file it comes from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from opsmith import ops
from opsmith.ir.errors import Error
from opsmith.llm.config.rope import FULL, SLIDING, Rope
from opsmith.llm.config.settings import Settings

_MOST_LAYERS = 1024
_MOST_HEAD_SIZE = 4096
_MOST_WIDTH = 1 << 20
_USUAL_CONTEXTS = 2048, 8192
_USUAL_CACHE_BYTES = 1 << 30


def _silu(x: Any) -> Any:
    return x * ops.sigmoid(x)


def _tanh_gelu(x: Any) -> Any:
    return ops.gelu(x, approximate="tanh")


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": ops.gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": ops.relu,
    "relu2": lambda x: ops.relu(x) ** 2,
    "silu": _silu,
    "swish": _silu,
}


@dataclass(frozen=True)
class Config:
    """`Config.read` fills in what transformers spells alike for most models, and `Architecture.configure` the rest."""

    settings: Settings
    vocabulary: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    activation: Callable[[Any], Any]
    trained_context: int
    tied: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    scale: float  # of the attention scores
    rope: Rope
    sliding_rope: Rope  # for the layers that have a window
    windows: tuple[int | None, ...]  # for each layer: how many tokens a query sees, its own included
    softcap: float | None = None  # of the attention scores

    # Not the model's, but how it is run.
    adjacent_pairs: bool = False  # whether a rotation pairs value 2i with 2i + 1, or else i with i + width / 2
    context: int = 1

    @classmethod
    def read(cls, settings: Settings) -> "Config":
        width, heads = (settings.size(key, most=_MOST_WIDTH) for key in ("hidden_size", "num_attention_heads"))
        kv_heads = settings.size("num_key_value_heads", heads)
        if heads % kv_heads:
            raise Error(f"{heads} query heads cannot be shared evenly among {kv_heads} key and value heads")
        head_size = settings.size("head_dim", width // heads, most=_MOST_HEAD_SIZE)
        if not 0 < head_size <= _MOST_HEAD_SIZE:
            raise Error(f"a width of {width:,} in {heads:,} heads leaves {head_size:,} values for each")
        layers = settings.size("num_hidden_layers", most=_MOST_LAYERS)
        attention_bias = settings.flag("attention_bias", False)
        return cls(
            settings=settings,
            vocabulary=settings.size("vocab_size"),
            width=width,
            mlp_width=settings.size("intermediate_size", 4 * width, most=4 * _MOST_WIDTH),
            layers=layers,
            heads=heads,
            kv_heads=kv_heads,
            head_size=head_size,
            epsilon=settings.number("rms_norm_eps", 1e-6),
            activation=settings.choice("hidden_act", ACTIVATIONS, "silu"),
            trained_context=settings.size("max_position_embeddings"),
            tied=settings.flag("tie_word_embeddings", True),
            qkv_bias=attention_bias,
            output_bias=settings.flag("attention_output_bias", attention_bias),
            mlp_bias=settings.flag("mlp_bias", False),
            scale=head_size**-0.5,
            rope=Rope.read(settings, head_size, FULL),
            sliding_rope=Rope.read(settings, head_size, SLIDING),
            windows=(),
        ).windowed(lambda layer: False)

    def windowed(self, slides: Callable[[int], bool]) -> "Config":
        """With `sliding_window` on the layers that `layer_types` marks, or without that list, that `slides` picks."""
        wanted = f"{self.layers} items, each {FULL!r} or {SLIDING!r}"
        types = self.settings.items("layer_types", wanted, lambda it: it in (FULL, SLIDING), self.layers, None)
        chosen = [types[layer] == SLIDING if types else slides(layer) for layer in range(self.layers)]
        window = self.settings.size("sliding_window", 0, least=0) if any(chosen) else 0
        return replace(self, windows=tuple(window if window and it else None for it in chosen))

    def for_context(self, context: int | None) -> "Config":
        """By default the model's own, but not so long that the cache takes much memory."""
        longest = max(self.trained_context, self.rope.reach)
        if context is None:
            least, most = _USUAL_CONTEXTS
            affordable = _USUAL_CACHE_BYTES // (self.layers * self.kv_heads * self.head_size * 4)
            usual = min(max(1 << max(affordable.bit_length() - 1, 0), least), most)
            context = min(longest, usual, self.rope.short_context or longest)
        if context > longest:
            raise Error(f"a context of {context} tokens is more than the {longest} that the model is made for")
        return replace(self, context=context)
