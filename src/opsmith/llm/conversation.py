"""A conversation that may outgrow the context: the oldest turns are forgotten, and the system message is kept."""

from collections.abc import Mapping
from typing import Any

from opsmith.llm.generation import Stream
from opsmith.llm.model import LanguageModel, Messages


class Conversation:
    def __init__(self, model: LanguageModel, system: str | None, raw: bool, options: Mapping[str, Any]) -> None:
        """If `raw`, each text is continued on its own."""
        self._model, self._raw, self._options = model, raw, options
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[tuple[str, str]] = []

    def ask(self, text: str) -> tuple[Stream, int]:
        """The reply, and how many turns were forgotten to make room for it. An error changes nothing."""
        if self._raw:
            return self._model.stream(text, **self._options), 0
        context, first = self._model.context, 0
        room = min(self._options.get("max_tokens") or context, context // 4)
        if self._turns and self._length(0, text) > context - room:
            # Whatever is kept has to be read again, so enough goes that this is seldom needed.
            first = 1
            while first < len(self._turns) and self._length(first, text) > context // 2:
                first += 1
        stream = self._model.stream(self._messages(first, text), **self._options)
        del self._turns[:first]
        return stream, first

    def record(self, text: str, reply: str) -> None:
        self._turns.append((text, reply))

    def _length(self, first: int, text: str) -> int:
        return len(self._model.tokenize(self._messages(first, text)))

    def _messages(self, first: int, text: str) -> Messages:
        earlier = [
            {"role": role, "content": content}
            for turn in self._turns[first:]
            for role, content in zip(("user", "assistant"), turn, strict=True)
        ]
        return [*self._opening, *earlier, {"role": "user", "content": text}]
