"""Hands out names that no one else has."""

from collections import Counter
from collections.abc import Iterable

# Ends the name of a tensor that is its source's but for a factor on each channel, as equalisation leaves it.
RESCALED = "/equalized"


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def unique(self, stem: str) -> str:
        """The first of `stem`, `stem_1`, `stem_2`... that is free. It never tries a number twice."""
        name = stem
        while name in self._taken:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem]}"
        self._taken.add(name)
        return name
