"""The frequencies of rotary position embeddings, and the ways of scaling them for longer contexts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array
from opsmith.llm.config.settings import Settings

FULL, SLIDING = "full_attention", "sliding_attention"
_ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True, eq=False)
class Rope:
    """Pair `i` of a head's first `width` values turns by `base ** (-2i / width) / divisors[i]` for each position."""

    settings: Settings = field(repr=False)  # those of the rotation alone
    base: float
    width: int
    kind: str = "default"
    divisors: Array | float = 1.0
    magnitude: float = 1.0  # on the sines and cosines
    reach: int = 0  # the context that the scaling is made for, if it says so
    short_context: int | None = None  # a longer context than this takes `long_divisors`, at every position
    long_divisors: Array | float = 1.0

    @classmethod
    def read(cls, settings: Settings, head_size: int, layer_type: str) -> "Rope":
        own = _section(settings, layer_type)
        width = own.size("rotary_dim", None) or int(head_size * own.number("partial_rotary_factor", 1.0))
        if not 0 < width <= head_size:
            raise Error(f"the rotated part of a head of {head_size} must be 1 to {head_size} values, not {width}")
        if (base := own.number("rope_theta", 10_000.0)) <= 1:
            raise Error(f"{own.spelt('rope_theta')} must be more than 1, not {base}")
        kind = own.text("rope_type", None) or own.text("type", "default")
        if kind in ("su", "yarn") and own.get("long_factor"):  # what Phi-3 first called it
            return _longrope(cls(own, base, width, "longrope"))
        return own.choice("rope_type", _SCALINGS, kind)(cls(own, base, width, kind))

    @property
    def unscaled(self) -> Array:
        return self.base ** -(np.arange(0, self.width, 2) / self.width)

    def frequencies(self, context: int) -> Array:
        if self.width % 2:  # checked only now, since a model without rotation may have such heads
            raise Error(f"the rotated part of a head must be an even number of its values, not {self.width}")
        is_long = self.short_context is not None and context > self.short_context
        return (self.unscaled / (self.long_divisors if is_long else self.divisors)).astype(np.float32)


def yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def _section(settings: Settings, layer_type: str) -> Settings:
    """transformers 5 keeps everything in `rope_parameters`, by type of layer if need be; 4 has it in several keys."""
    local_base = settings.number("rope_local_base_freq", None) if layer_type == SLIDING else None
    if settings.is_gguf:
        return (
            Settings({"rope_theta": local_base, "rotary_dim": settings.get("rotary_dim")}) if local_base else settings
        )
    given = settings.section("rope_parameters")
    is_nested = FULL in given or SLIDING in given
    own = Settings(given).section(layer_type) if is_nested else {} if local_base else given
    if not local_base and (scaling := settings.section("rope_scaling")):
        own = {key: own[key] for key in ("rope_theta", "partial_rotary_factor") if key in own} | scaling
    outer = {key: settings.get(key) for key in ("rope_theta", "partial_rotary_factor", "max_position_embeddings")}
    outer |= {_ORIGINAL: outer["max_position_embeddings"]} | ({"rope_theta": local_base} if local_base else {})
    original = settings.get(_ORIGINAL)
    return Settings(own if original is None else own | {_ORIGINAL: original}, outer)


def _plain(rope: Rope) -> Rope:
    return rope


def _linear(rope: Rope) -> Rope:
    return replace(rope, divisors=rope.settings.number("factor"))


def _llama3(rope: Rope) -> Rope:
    """Slow pairs are slowed by the factor, fast ones are left alone, and those between are blended."""
    settings = rope.settings
    factor, low, high = (settings.number(key) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    if high < low:
        raise Error(f"high_freq_factor ({high}) cannot be less than low_freq_factor ({low})")
    turns = settings.size(_ORIGINAL) * rope.unscaled / (2 * math.pi)
    kept = np.clip((turns - low) / max(high - low, 1e-30), 0, 1)
    return replace(rope, divisors=1 / (kept + (1 - kept) / factor))


def _yarn(rope: Rope) -> Rope:
    """Like llama3's, but blended by the pair's index, and with larger scores."""
    settings = rope.settings
    original = settings.size(_ORIGINAL)
    factor = settings.number("factor", None) or settings.size("max_position_embeddings") / original

    def pair_that_makes(turns: float) -> float:
        return rope.width * math.log(original / (turns * 2 * math.pi)) / (2 * math.log(rope.base))

    first, last = pair_that_makes(settings.number("beta_fast", 32)), pair_that_makes(settings.number("beta_slow", 1))
    if settings.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, rope.width - 1)
    slowed = np.clip((np.arange(rope.width // 2) - first) / (last - first or 0.001), 0, 1)
    magnitude = yarn_magnitude(factor)
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        above, below = (yarn_magnitude(factor, settings.number(key)) for key in ("mscale", "mscale_all_dim"))
        magnitude = above / below
    magnitude = settings.number("attention_factor", magnitude)
    divisors = 1 / (1 - slowed + slowed / factor)
    return replace(rope, divisors=divisors, magnitude=magnitude, reach=int(original * factor))


def _longrope(rope: Rope) -> Rope:
    """Two lists of divisors, learned for short and for long contexts."""
    settings = rope.settings
    original = settings.size(_ORIGINAL, least=2)
    factor = settings.number("factor", None) or settings.size("max_position_embeddings") / original
    magnitude = settings.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1)) / math.log(original)))
    short, long = (np.array(settings.numbers(key, rope.width // 2)) for key in ("short_factor", "long_factor"))
    return replace(rope, divisors=short, long_divisors=long, short_context=original, magnitude=magnitude)


_SCALINGS: dict[str, Callable[[Rope], Rope]] = {
    "default": _plain,
    "dynamic": _plain,  # It changes nothing up to max_position_embeddings, and no context is longer than that.
    "linear": _linear,
    "llama3": _llama3,
    "longrope": _longrope,
    "yarn": _yarn,
}
