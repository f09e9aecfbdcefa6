"""What generation needs of a tokenizer, wherever it was read from."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import tokenizers
from tokenizers import AddedToken, decoders, normalizers

from opsmith.ir.errors import Error

# Many files declare only one of the tokens with which their model ends a text or a turn.
END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>")
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

# A byte-level vocabulary spells the visible bytes of Latin-1 as themselves, and the rest as U+0100 and up.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}

# Put inside a special token's text, this keeps it from being recognised. The normalizer, which runs next, takes it out.
# Digits pass unchanged through whatever a chat template does to a message.
_BREAK = str(10**30 + secrets.randbelow(10**30))


class Tokenizer:
    def __init__(
        self,
        core: tokenizers.Tokenizer,
        *,
        named: Mapping[str, int],
        adds_start: bool,
        ends: Iterable[int],
        template: str | None,
        size: int | None = None,
    ) -> None:
        """`named` has ids by role, such as "bos". Ids from `size` up stand for text that the model has no token for."""
        self.core, self.named, self.template = core, named, template
        self.size = size
        self.adds_start = adds_start and "bos" in named
        self.added = core.get_added_tokens_decoder()
        self.special = {id: token.content for id, token in self.added.items() if token.special}
        self.ends = frozenset([*ends, *(id for id, text in self.special.items() if text in END_TOKENS)])
        self.byte_level = isinstance(core.decoder, decoders.ByteLevel) or "ByteLevel" in repr(core.decoder)
        self._pieces: dict[int, bytes] = {}

        core.add_special_tokens(
            [
                AddedToken(token.content, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False, special=True)
                for token in self.added.values()
                if token.special and token.normalized
            ]
        )
        mend = normalizers.Replace(_BREAK, "")
        core.normalizer = mend if core.normalizer is None else normalizers.Sequence([mend, core.normalizer])

    def encode(self, text: str) -> list[int]:
        """Special tokens are recognised. The start token comes first, once, if the model takes one."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Error(
                f"the text is not valid Unicode: {text[error.start]!a} is an undecoded byte or half a pair"
            ) from None
        with library_errors("the tokenizer failed"):
            ids = self.core.encode(text, add_special_tokens=False).ids
        if self.size is not None:
            ids = [id for id in ids if id < self.size]
        return [self.named["bos"], *ids] if self.adds_start and ids[:1] != [self.named["bos"]] else ids

    def literal(self, text: str) -> str:
        """A form of `text` in which `encode` sees no special token, even as part of a longer text."""
        for token in self.special.values():
            while len(token) > 1 and token in text and not token.isdigit():
                text = text.replace(token, token[0] + _BREAK + token[1:])
        return text

    def piece(self, id: int, *, first: bool = False) -> bytes:
        """The bytes that a token adds to a text, or starts one with. They may be part of a character."""
        if id not in self._pieces:
            self._pieces[id] = self._spell(id)
        piece = self._pieces[id]
        if first and piece.startswith(b" ") and not self.byte_level:
            return self.core.decode([id]).encode()  # without the space that SentencePiece puts before every text
        return piece

    def _spell(self, id: int) -> bytes:
        token = self.core.id_to_token(id)
        if token is None or id in self.special or (self.size is not None and id >= self.size):
            return b""
        if self.byte_level:
            plain = id in self.added or not BYTES.keys() >= set(token)
            return token.encode() if plain else bytes(map(BYTES.__getitem__, token))
        if byte := BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        # Decoders treat the first token differently, so this is what a second one adds.
        return self.core.decode([id, id])[len(self.core.decode([id])) :].encode()

    def names(self) -> dict[str, str]:
        """The variables by which a chat template refers to tokens."""
        return {f"{role}_token": self.core.id_to_token(id) or "" for role, id in self.named.items()}


@contextmanager
def library_errors(subject: str) -> Iterator[None]:
    """`tokenizers` raises a bare Exception for a bad file, or panics, which is not even that."""
    try:
        yield
    except (Error, MemoryError, KeyboardInterrupt, GeneratorExit, SystemExit):
        raise
    except BaseException as error:
        raise Error(f"{subject}: {str(error)[:300]}") from None
