"""The language model that users hold: text in, text out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NoReturn, TypeAlias, TypedDict, Unpack

from opsmith.ir.errors import Error, located, warn
from opsmith.llm.checkpoints import Checkpoint, open_checkpoint
from opsmith.llm.generation import Engine, Stream
from opsmith.llm.quantizing import target_encoding
from opsmith.llm.sampling import Sampling
from opsmith.llm.template import Template

Messages: TypeAlias = Sequence[Mapping[str, Any]]


class Options(TypedDict, total=False):
    max_tokens: int | None
    stop: str | Sequence[str]
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    variables: Mapping[str, Any]


def load(
    name_or_path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    context: int | None = None,
    cache: str = "f16",
    quantize: str | None = None,
    backends: Sequence[str] = ("cpu", "ref"),
) -> LanguageModel:
    """Compile the language model in a GGUF file, in a folder of safetensors, or under a Hugging Face name."""
    if missing := [name for name in ("tokenizers", "jinja2") if find_spec(name) is None]:
        raise Error(f"language models need {' and '.join(missing)}; install with: pip install 'opsmith[llm]'")
    from opsmith.llm.decoder import Decoder

    try:
        from opsmith.llm.tokenizer import read_tokenizer
    except ImportError as error:
        raise Error("language models need tokenizers below 1.0; install with: pip install 'opsmith[llm]'") from error

    if quantize is not None:
        target_encoding(quantize)  # before a long download
    checkpoint = open_checkpoint(name_or_path)
    tokenizer = read_tokenizer(checkpoint)
    template = Template(tokenizer.template) if tokenizer.template else None
    decoder = Decoder(checkpoint, threads=threads, context=context, cache=cache, quantize=quantize, backends=backends)
    return LanguageModel(checkpoint, Engine(decoder, tokenizer), template, quantize)


class LanguageModel:
    """Made by `load`. It remembers no conversation, only a cache that saves work, and any thread may call it."""

    def __init__(self, checkpoint: Checkpoint, engine: Engine, template: Template | None, quantize: str | None) -> None:
        self._checkpoint, self._engine, self._template, self._quantize = checkpoint, engine, template, quantize

    @property
    def context(self) -> int:
        """The most tokens that the model attends to."""
        return self._engine.decoder.context

    @property
    def chat_template(self) -> str | None:
        """Its Jinja source. A base model has none."""
        return self._template.source if self._template else None

    def generate(self, prompt: str, **options: Unpack[Options]) -> str:
        """The text that continues `prompt`."""
        if not isinstance(prompt, str):
            raise Error(f"the prompt must be a string, not {type(prompt).__name__}; for messages, use chat")
        return self._whole(self.stream(prompt, **options))

    def chat(self, messages: str | Messages, **options: Unpack[Options]) -> str:
        """The assistant's reply to messages, each with a "role" and a "content". A string is one from the user."""
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self._whole(self.stream(messages, **options))

    def stream(self, prompt: str | Messages, **options: Unpack[Options]) -> Stream:
        """What `generate` gives for a string, or `chat` for messages, piece by piece."""
        settings: dict[str, Any] = dict(options)
        if unknown := settings.keys() - Options.__optional_keys__:
            raise Error(f"there is no option {min(unknown)!r}; choose from {', '.join(Options.__annotations__)}")
        max_tokens, stop = settings.pop("max_tokens", None), settings.pop("stop", None)
        ids = self.tokenize(prompt, variables=settings.pop("variables", None))
        opens = not (isinstance(prompt, str) and prompt)
        return self._engine.stream(ids, Sampling(**settings), max_tokens, () if stop is None else stop, opens=opens)

    def tokenize(self, prompt: str | Messages, *, variables: Mapping[str, Any] | None = None) -> list[int]:
        """The ids that the model is given for a string, or for messages."""
        tokenizer = self._engine.tokenizer
        if not isinstance(prompt, str):
            return tokenizer.encode(self._render(prompt, {} if variables is None else variables))
        if variables:
            raise Error("variables are for the chat template, which takes messages and not a string")
        ids = tokenizer.encode(prompt)
        return [tokenizer.named["bos"]] if not ids and "bos" in tokenizer.named else ids

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a GGUF file with the tokenizer, and the weights as they were quantized by `load`."""
        from opsmith.llm.saving import save

        save(self._checkpoint, path, quantize=self._quantize)

    def __reduce__(self) -> NoReturn:
        raise Error("a language model cannot be pickled or copied; call opsmith.llm.load in each process")

    def _render(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        if not isinstance(messages, Sequence) or not messages:
            raise Error(f"messages must be a list with at least one message, not {messages!r:.80}")
        for place, message in enumerate(messages):
            has_role = isinstance(message, Mapping) and isinstance(message.get("role"), str)
            if not (has_role and ("content" in message or "tool_calls" in message)):
                raise Error(f"message {place} must be a dict with a role and a content, not {message!r:.80}")
        if not isinstance(variables, Mapping):
            raise Error(f"variables must be a dict, not {type(variables).__name__}")
        with located(self._checkpoint.name):
            if self._template is None:
                raise Error("the model has no chat template, so it only continues text; use generate")
            usual = {"tools": None, "documents": None, "add_generation_prompt": True, **self._engine.tokenizer.names()}
            return self._template.render(usual | self._literal({**variables, "messages": list(messages)}))

    def _literal(self, value: Any) -> Any:
        """Only the template may write special tokens. Otherwise a message could end its turn and forge the next."""
        if isinstance(value, Mapping):
            return {self._literal(key): self._literal(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._literal(item) for item in value]
        return self._engine.tokenizer.literal(value) if isinstance(value, str) else value

    def _whole(self, stream: Stream) -> str:
        text = "".join(stream)
        if stream.progress.finish == "context":
            warn(f"the reply was cut short, as the context of {self.context} tokens is full")
        return text
