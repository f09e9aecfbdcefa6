"""Choosing the next token from logits. The steps and their order are those of transformers."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array

_BLOCK = 256


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.7
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        check("temperature", self.temperature, Real, "0 or more", lambda value: 0 <= value < math.inf)
        check("top_k", self.top_k, Integral, "0 or more", lambda value: value >= 0)
        check("top_p", self.top_p, Real, "from 0 to 1", lambda value: 0 <= value <= 1)
        check("min_p", self.min_p, Real, "from 0 to 1", lambda value: 0 <= value <= 1)
        check(
            "repetition_penalty", self.repetition_penalty, Real, "from 0.01 to 100", lambda value: 0.01 <= value <= 100
        )
        if self.seed is not None:
            check("seed", self.seed, Integral, "0 or more", lambda value: value >= 0)


def check(name: str, value: object, kind: type, range: str, holds: Callable[..., bool]) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not holds(value):
        raise Error(f"{name} must be a {'whole ' * (kind is Integral)}number, {range}, not {value!r}")


class Sampler:
    """The choices of one reply. It never changes the logits that it is given."""

    def __init__(self, settings: Sampling, prompt: Iterable[int]) -> None:
        self._settings = settings
        self._random = np.random.default_rng(settings.seed) if settings.temperature else None
        self._seen = np.unique(np.fromiter(prompt, np.intp)) if settings.repetition_penalty != 1 else None

    def choose(self, logits: Array) -> int:
        if self._random is None:
            logits = self._penalized(logits)
            token = int(logits.argmax())
            _finite(logits[token])
        else:
            ids, weights = self.candidates(logits)
            place = _draw(weights, self._random)
            token = place if ids is None else int(ids[place])
        if self._seen is not None and token not in self._seen:
            self._seen = np.append(self._seen, token)
        return token

    def candidates(self, logits: Array) -> tuple[Array | None, Array]:
        """The ids that may be drawn, or None for all, and weights in proportion to their probabilities."""
        settings, ids = self._settings, None
        logits = self._penalized(logits)
        best = _finite(logits.max())
        if 0 < settings.top_k < len(logits):
            ids = np.flatnonzero(logits >= np.partition(logits, -settings.top_k)[-settings.top_k])
            logits = logits[ids]
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits - best) * np.float32(min(max(1 / settings.temperature, 1e-30), 1e30)))
        # The best token weighs 1, so min-p is a least weight as it stands.
        if least := max(settings.min_p, _least_in_nucleus(weights, settings.top_p) if settings.top_p < 1 else 0):
            kept = np.flatnonzero(weights >= least)
            return kept if ids is None else ids[kept], weights[kept]
        return ids, weights

    def _penalized(self, logits: Array) -> Array:
        if self._seen is None:
            return logits
        logits, seen, penalty = logits.copy(), logits[self._seen], float(self._settings.repetition_penalty)
        logits[self._seen] = np.where(seen < 0, seen * penalty, seen / penalty)
        return logits


def _finite(best: np.floating) -> np.floating:
    if not math.isfinite(best):
        raise Error(f"the model's best logit is {best}; its weights may be damaged")
    return best


def _least_in_nucleus(weights: Array, share: float) -> float:
    """The weight of the last token in the smallest set of the likeliest that holds `share` of the whole."""
    total = float(weights.sum())
    # The tokens under this bound together weigh less than what is left out, so only the few others are sorted.
    likely = np.sort(weights[weights >= min((1 - share) * total / len(weights), 1)])[::-1]
    last = int(np.searchsorted(likely.cumsum(dtype=np.float64), share * total))
    return float(likely[min(last, len(likely) - 1)])


def _draw(weights: Array, random: np.random.Generator) -> int:
    """A block and then a place in it, as a running sum over a whole vocabulary is slow."""
    start = 0
    if len(weights) > _BLOCK:
        start = _BLOCK * _draw(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), random)
    sums = weights[start : start + _BLOCK].cumsum(dtype=np.float64)
    return start + int(np.searchsorted(sums, (1 - random.random()) * sums[-1]))
