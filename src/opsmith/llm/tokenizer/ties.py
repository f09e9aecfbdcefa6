"""SentencePiece's joining, step by step, for vocabularies in which tokens share a score.

SentencePiece then joins the leftmost pair, which no ranked list of merges can say.
"""

import heapq
import re
from collections.abc import Mapping
from itertools import accumulate, pairwise

from tokenizers import NormalizedString, PreTokenizedString, Regex, pre_tokenizers


def joining(scores: Mapping[str, float], space: str) -> pre_tokenizers.PreTokenizer:
    """Cuts a text into its tokens, and the characters that have none."""
    # No token spans these cuts. They keep the pieces short, as slicing one takes time in proportion to its length.
    glued = {"\n", *re.findall(f"(.)(?={space})", "\n".join(scores))}
    words = Regex("(?<![" + "".join(f"\\x{{{ord(letter):x}}}" for letter in glued) + f"]){space}")
    steps = [pre_tokenizers.Split(words, "merged_with_next"), pre_tokenizers.PreTokenizer.custom(_Joiner(scores))]
    return pre_tokenizers.Sequence(steps)


class _Joiner:
    def __init__(self, scores: Mapping[str, float]) -> None:
        self._scores = scores

    def pre_tokenize(self, text: PreTokenizedString) -> None:
        text.split(self._cut)

    def _cut(self, _index: int, word: NormalizedString) -> list[NormalizedString | None]:
        bounds = accumulate(map(len, self._tokens(word.normalized)), initial=0)
        return [word[start:end] for start, end in pairwise(bounds)]

    def _tokens(self, word: str) -> list[str]:
        ends = {start: start + 1 for start in range(len(word))}  # of the pieces so far, by their starts
        starts = {end: start for start, end in ends.items()}
        pairs: list[tuple[float, int, int]] = []

        def offer(middle: int) -> None:
            if middle in starts and middle in ends:
                start, end = starts[middle], ends[middle]
                if (score := self._scores.get(word[start:end])) is not None:
                    heapq.heappush(pairs, (-score, start, end))

        for middle in range(1, len(word)):
            offer(middle)
        while pairs:
            _, start, end = heapq.heappop(pairs)
            if start in ends and ends.get(middle := ends[start]) == end:
                del ends[middle], starts[middle]
                ends[start], starts[end] = end, start
                offer(start)
                offer(end)
        return [word[start:end] for start, end in ends.items()]
