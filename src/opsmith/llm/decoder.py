"""A compiled language model: token ids in, the next token's logits out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from opsmith.api import compiling
from opsmith.backends.interface import Backend
from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph
from opsmith.ir.types import Array

if TYPE_CHECKING:
    from opsmith.llm.checkpoints import Checkpoint

CHUNK = 512  # tokens in one native call: enough to pay for reading the weights, and few enough to bound the arena


class Decoder:
    """One compiled graph serves prompts of every length. Any number of sessions may share it."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        threads: int | None = None,
        context: int | None = None,
        cache: str = "f16",
        quantize: str | None = None,
        backends: Sequence[str | Backend] = compiling.DEFAULT_BACKENDS,
    ) -> None:
        digest = functools.cache(checkpoint.digest)  # a cold start asks again at its end

        def identify() -> str | None:
            # Anything may shape a user's architecture, so only its graph can identify it.
            is_built_in = all(map(registry.is_built_in, registry.architectures.values()))
            return repr((digest(), context, cache, quantize)) if is_built_in and not checkpoint.overwritten() else None

        def read() -> Graph:
            from opsmith.llm.decoder_graph import decoder_graph  # a warm start needs no architectures

            return decoder_graph(checkpoint, context=context, cache=cache, quantize=quantize)

        chosen, count = compiling.choose_backends(backends), compiling.choose_threads(threads)
        self.model = compiling.compile_source(checkpoint.name, identify, read, chosen, count)
        self.context = self.model.session().capacity

    @property
    def vocabulary(self) -> int:
        size = self.model.outputs["logits"].shape[-1]
        assert isinstance(size, int)
        return size

    def session(self) -> DecoderSession:
        return DecoderSession(self)


class DecoderSession:
    """One sequence of tokens, with its cache of keys and values. One thread uses it at a time."""

    def __init__(self, decoder: Decoder) -> None:
        self._vocabulary, self._context = decoder.vocabulary, decoder.context
        self._session = decoder.model.session()

    @property
    def length(self) -> int:
        return self._session.length

    def feed(self, ids: Sequence[int] | Array) -> Array:
        """Append the tokens, and give the logits after the last. If it is interrupted, `length` says how far it got."""
        tokens, length = self._checked(ids), self.length
        if length + len(tokens) > self._context:
            earlier = f" after the {length} so far" if length else ""
            raise Error(f"{len(tokens)} tokens{earlier} do not fit in the context of {self._context}")
        for start in range(0, len(tokens), CHUNK):
            logits = self._session(tokens[start : start + CHUNK])
        return logits[0]

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        self._session.truncate(length)

    def _checked(self, ids: Sequence[int] | Array) -> Array:
        given = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if not isinstance(given, Sequence) or isinstance(given, str | bytes):
            raise Error(f"token ids must be a list of whole numbers, not {type(given).__name__}")
        if not given:
            raise Error("there must be at least one token")
        for position, token in enumerate(given):
            is_whole = type(token) is int or (isinstance(token, Integral) and not isinstance(token, bool))
            if not is_whole or not 0 <= token < self._vocabulary:
                raise Error(
                    f"token {position} is {token!r}, but ids are whole numbers from 0 to {self._vocabulary - 1}"
                )
        return np.array(given, np.int32)
