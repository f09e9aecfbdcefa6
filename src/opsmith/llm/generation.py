"""From a prompt's tokens to a stream of text: the cache's reuse, the loop, and where a reply ends."""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from time import perf_counter
from typing import TYPE_CHECKING, Literal

from opsmith.ir.errors import Error
from opsmith.ir.types import Array
from opsmith.llm.sampling import Sampler, Sampling, check

if TYPE_CHECKING:
    from opsmith.llm.decoder import Decoder
    from opsmith.llm.tokenizer import Tokenizer


@dataclass
class Progress:
    """How far a reply has come."""

    prompt_tokens: int
    reused_tokens: int = 0  # of the prompt's, those that were in the cache
    tokens: list[int] = field(default_factory=list)  # those chosen, with an end token
    prefill_seconds: float = 0.0  # until the first was chosen
    decode_seconds: float = 0.0  # for the others
    finish: Literal["end", "stop", "max_tokens", "context"] | None = None


class Stream(Iterator[str]):
    """A reply's text, piece by piece as it is made."""

    def __init__(self, pieces: Generator[str, None, None], progress: Progress) -> None:
        self._pieces, self.progress = pieces, progress

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """End the reply early, and leave its cache to the next. Dropping the stream does the same."""
        self._pieces.close()


class Cache:
    """A decoder's session, and the tokens that it is known to hold. After an interruption it may hold more."""

    def __init__(self, decoder: Decoder) -> None:
        self._session = decoder.session()
        self._tokens: list[int] = []

    def rewind(self, prompt: Sequence[int]) -> int:
        """Keep what `prompt` starts with, short of its last token, whose logits are needed. Gives the count."""
        pairs = enumerate(zip(self._tokens, prompt[:-1], strict=False))
        kept = next((place for place, (old, new) in pairs if old != new), min(len(self._tokens), len(prompt) - 1))
        del self._tokens[kept:]
        self._session.truncate(kept)
        return kept

    def feed(self, tokens: Sequence[int]) -> Array:
        logits = self._session.feed(tokens)
        self._tokens += tokens
        return logits


class StopStrings:
    """Passes text on, but holds back whatever may yet turn out to start a stop string."""

    def __init__(self, stop: str | Sequence[str]) -> None:
        self._stops = [stop] if isinstance(stop, str) else stop
        if not isinstance(self._stops, Sequence) or not all(isinstance(text, str) and text for text in self._stops):
            raise Error(f"stop must be a string or a list of strings, none of them empty, not {stop!r}")
        self._held = ""
        self.found = False

    def release(self, text: str, *, last: bool) -> str:
        text = self._held + text
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.found = True
            return text[: min(starts)]
        open_ended = (start for start in range(len(text)) if any(stop.startswith(text[start:]) for stop in self._stops))
        end = len(text) if last or not self._stops else next(open_ended, len(text))
        self._held = text[end:]
        return text[:end]


class Engine:
    """Replies that run at once have a cache each. The one that finished last is kept for the next."""

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer) -> None:
        self.decoder, self.tokenizer = decoder, tokenizer
        self._idle: deque[Cache] = deque(maxlen=1)

    def stream(
        self, prompt: list[int], sampling: Sampling, max_tokens: int | None, stop: str | Sequence[str], *, opens: bool
    ) -> Stream:
        """`opens` says that the reply starts a text, and does not continue one."""
        if max_tokens is not None:
            check("max_tokens", max_tokens, Integral, "0 or more", lambda value: value >= 0)
        if not prompt:
            raise Error("the prompt is empty, and the model has no start token")
        if len(prompt) > self.decoder.context:
            raise Error(f"the prompt has {len(prompt)} tokens, but the context holds {self.decoder.context}")
        if max(prompt) >= self.decoder.vocabulary:
            raise Error(f"the tokenizer gives the id {max(prompt)}, but the model has {self.decoder.vocabulary} tokens")
        progress = Progress(len(prompt))
        tokens = self._tokens(prompt, Sampler(sampling, prompt), max_tokens, progress)
        return Stream(self._text(tokens, StopStrings(stop), opens, progress), progress)

    def _tokens(
        self, prompt: list[int], sampler: Sampler, max_tokens: int | None, progress: Progress
    ) -> Generator[int, None, None]:
        """`progress.finish` is set before the last token is given."""
        if max_tokens == 0:
            progress.finish = "max_tokens"
            return
        with self._cache() as cache:
            progress.reused_tokens = cache.rewind(prompt)
            new = prompt[progress.reused_tokens :]
            while progress.finish is None:
                start = perf_counter()
                token = sampler.choose(cache.feed(new))
                if progress.tokens:
                    progress.decode_seconds += perf_counter() - start
                else:
                    progress.prefill_seconds = perf_counter() - start
                progress.tokens.append(token)
                if token in self.tokenizer.ends:
                    progress.finish = "end"
                elif len(progress.tokens) == max_tokens:
                    progress.finish = "max_tokens"
                elif len(prompt) + len(progress.tokens) > self.decoder.context:
                    progress.finish = "context"
                yield token
                new = [token]

    def _text(
        self, tokens: Generator[int, None, None], stops: StopStrings, opens: bool, progress: Progress
    ) -> Generator[str, None, None]:
        characters = codecs.getincrementaldecoder("utf-8")("replace")
        try:
            for token in tokens:
                piece = b"" if progress.finish == "end" else self.tokenizer.piece(token, first=opens)
                opens = opens and token in self.tokenizer.special
                # Never told that the bytes have ended, so a character that a limit cuts short is left out.
                text = stops.release(characters.decode(piece), last=progress.finish is not None)
                if stops.found:
                    progress.finish = "stop"
                if text:
                    yield text
        finally:
            tokens.close()

    @contextmanager
    def _cache(self) -> Iterator[Cache]:
        try:
            cache = self._idle.pop()
        except IndexError:
            cache = Cache(self.decoder)
        try:
            yield cache
        finally:
            self._idle.append(cache)
