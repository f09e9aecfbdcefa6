"""A custom operator's options, as attributes."""

import struct
from typing import Any

from flatbuffers import flexbuffers

from opsmith.ir.types import Array

_MOST_REREAD = 8  # entries can share a vector, so a few bytes could otherwise describe a great many


def attributes(options: Array) -> dict[str, Any]:
    """The entries of a FlexBuffers map. Anything else is one attribute, `options`, that lists its bytes."""
    if not options.size:
        return {}
    try:
        entries = _entries(flexbuffers.GetRoot(options.tobytes()).AsMap, options.size)
    except (
        ArithmeticError,
        AssertionError,
        LookupError,
        TypeError,
        ValueError,
        struct.error,
    ):  # the library's refusals
        return {"options": tuple(options.tolist())}
    return {key: value for key, value in entries.items() if not key.startswith("_")}  # those are a converter's notes


def _entries(root: Any, size: int) -> dict[str, Any]:
    entries, allowance = {}, _MOST_REREAD * size
    for key, value in zip(root.Keys, root.Values, strict=True):
        name = key.AsKey
        entries[name] = _plain(value, size)
        allowance -= 1 + len(name) + len(repr(entries[name])) // _MOST_REREAD
        if allowance < 0:
            raise ValueError
    return {name: value for name, value in entries.items() if value is not None}


def _plain(value: Any, size: int) -> Any:
    if value.IsBlob:
        return tuple(value.AsBlob)
    if value.IsVector or value.IsTypedVector or value.IsFixedTypedVector:
        members = (
            value.AsVector
            if value.IsVector
            else value.AsTypedVector
            if value.IsTypedVector
            else value.AsFixedTypedVector
        )
        if value.IsMap or len(members) > size:
            raise ValueError
        return tuple(_plain(members[number], 0) for number in range(len(members)))
    return value.Value
