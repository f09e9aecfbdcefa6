"""SentencePiece's tokenizer.model, a protobuf message, as the keys that a GGUF file would have for it."""

from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from opsmith.ir.errors import UnsupportedError
from opsmith.llm.tokenizer.embedded import PREFIX, Kind

# The numbers of the fields.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _KIND = 1, 2, 3  # of a piece
_ALGORITHM, _SPACE_COMES_LAST = 3, 24  # of the trainer
_CHARACTER_MAP, _SPACE_PREFIX, _DROPS_SPACES = 2, 3, 4  # of the normalizer
_BPE = 2


def keys_in(content: bytes) -> dict[str, Any]:
    fields = _fields(content)
    pieces = [dict(_fields(data)) for number, data in fields if number == _PIECES]
    if not pieces:
        raise ValueError("it has no tokens")
    trainer, normalizer = (dict(_fields(dict(fields).get(number, b""))) for number in (_TRAINER, _NORMALIZER))
    normalizes = normalizer.get(_CHARACTER_MAP) or normalizer.get(_DROPS_SPACES, True) or trainer.get(_SPACE_COMES_LAST)
    if trainer.get(_ALGORITHM) != _BPE or normalizes:
        raise UnsupportedError(
            f"tokenizer.model {'normalizes text' if trainer.get(_ALGORITHM) == _BPE else 'is not BPE'}, so it needs a "
            "tokenizer.json beside it: transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
        )
    keys = {
        "model": "llama",
        "tokens": [piece[_TEXT].decode() for piece in pieces],
        "scores": np.array([piece.get(_SCORE, 0) for piece in pieces], np.uint32).view(np.float32),
        "token_type": np.array([piece.get(_KIND, Kind.NORMAL) for piece in pieces]),
        "add_space_prefix": bool(normalizer.get(_SPACE_PREFIX, True)),
    }
    return {PREFIX + name: value for name, value in keys.items()}


def _fields(message: bytes) -> list[tuple[int, Any]]:
    return [(field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))]
