"""A safetensors file. Its library copies each tensor and does not tell where one lies, so the header is read here."""

import json
import math
from pathlib import Path
from typing import Any

from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.llm.checkpoints.mapping import Place, mapped, quoted, tensors_at
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded

_MOST_HEADER_BYTES = 100_000_000  # the format's own limit
_MOST_AXES = 8
_WEIGHT_TYPES = ("F32", "F16", "BF16")
_BUFFER_TYPES = ("BOOL", "U8", "I64")  # Older checkpoints store causal masks and positions beside the weights.


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{"


def read_safetensors(path: Path) -> dict[str, Encoded]:
    content = mapped(path)
    if content[:23] == b"version https://git-lfs":
        raise Error("it is a Git LFS pointer; fetch the real file with `git lfs pull`")
    if not is_safetensors(content[:9]):
        raise Error(f"it is no safetensors file: it begins with {content[:12]!r}")
    size = int.from_bytes(content[:8], "little")
    if 8 + size > len(content):
        raise Error(f"the file is truncated or damaged: it has {len(content):,} bytes, but its header claims {size:,}")
    if size > _MOST_HEADER_BYTES:
        raise Error(f"its header claims {size:,} bytes, and the limit is {_MOST_HEADER_BYTES:,}")
    with located("its header"):
        header = json_object(content[8 : 8 + size])
    header.pop("__metadata__", None)
    places = []
    for name, entry in header.items():
        with located(f"tensor {quoted(name)}"):
            if place := _place(name, entry, 8 + size):
                places.append(place)
    return tensors_at(content, places)


def json_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise Error(f"expected a JSON object, but got {quoted(value)}")
    return value


def _place(name: str, entry: Any, data: int) -> Place | None:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, end]} if len(
            shape
        ) <= _MOST_AXES and all(type(number) is int and 0 <= number < 1 << 64 for number in (*shape, start, end)):
            pass
        case _:
            raise Error(f"expected a dtype, a shape and two data_offsets, but got {quoted(entry)}")
    if dtype in _BUFFER_TYPES and not name.endswith("weight"):
        return None
    if dtype not in _WEIGHT_TYPES:
        raise UnsupportedError(
            f"its weight type is {quoted(dtype)}; from safetensors opsmith reads {', '.join(_WEIGHT_TYPES)}. "
            "Use the model's float weights or a GGUF file"
        )
    encoding = ENCODINGS[dtype.lower()]
    if (size := math.prod(shape) * encoding.nbytes) != end - start:
        raise Error(f"{dtype} {tuple(shape)} takes {size:,} bytes, but its offsets span {end - start:,}")
    return Place(name, encoding, tuple(shape), data + start)
