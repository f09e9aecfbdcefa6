"""Quantizing a language model's weights as it loads."""

import re
from collections.abc import Mapping

from opsmith.ir.errors import Error
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded, Encoding

TYPES = tuple(name for name, encoding in ENCODINGS.items() if encoding.encode)
# For rows that do not divide into a type's blocks: the next that is at least as exact.
_FALLBACKS = {"q4_k": "q5_0", "q6_k": "q8_0", "q4_0": "f16", "q5_0": "f16", "q8_0": "f16"}
# Routers and position tables are small, and a little noise in them changes much.
_DELICATE = re.compile(r"(^|\.)(ffn_gate_inp|mlp\.gate|router|position_embd|wpe|positions)\.weight$|bias$")


def target_encoding(name: str) -> Encoding:
    if not isinstance(name, str) or name.lower() not in TYPES:
        raise Error(f"cannot quantize to {name!r}; choose from {', '.join(TYPES)}")
    return ENCODINGS[name.lower()]


def quantized(tensors: Mapping[str, Encoded], to: str) -> dict[str, Encoded]:
    """The matrices in another encoding, with blocks along their last axis. No work is done until one is read."""
    encoding = target_encoding(to)
    return {
        name: tensor if len(tensor.shape) < 2 or _DELICATE.search(name) else _converted(tensor, encoding)
        for name, tensor in tensors.items()
    }


def _converted(tensor: Encoded, encoding: Encoding) -> Encoded:
    while tensor.shape[-1] % encoding.block:
        encoding = ENCODINGS[_FALLBACKS[encoding.name]]
    return tensor.converted(encoding)
