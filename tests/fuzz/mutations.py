"""Small changes to a file. Most keep it well-formed, so that they get past the parser to what it means."""

import contextlib
import math
import re
import struct

from google.protobuf.message import DecodeError

from tests.support import pick

INTEGERS = [0, 1, -1, 2, -2, 3, 4, 5, -7, 8, 33, 255, 65536, 2**31 - 1, -(2**31), 2**32, 2**62, -(2**63), 2**63 - 1]
FLOATS = [0.0, -0.0, -1.0, 0.5, 1e-45, 1e-20, 1e10, 3e38, math.inf, -math.inf, math.nan]
WORDS = [b'""', b"[]", b"{}", b"null", b"true", b"{", b"}", b'"\\ud800"', b'"\\0"', b"1e999", b"9" * 5000, b"[" * 2000]
NUMBER = rb"-?\d[\d.e+-]*"
TOKEN = re.compile(rb'"[^"\n]*"|\w*[a-zA-Z_]\w*|' + NUMBER)


def mutated(content, rng, message=None):
    """Never the same as `content`."""
    is_text = not re.search(rb"[\0-\x08]", content)
    while True:
        changed = content
        for _ in range(pick(rng, [1, 1, 1, 2, 3])):
            if len(changed) < 16:
                break
            if rng.random() < 0.15:
                changed = _bytes(changed, rng)
            elif is_text:
                changed = _text(changed, rng)
            else:
                changed = _fields(changed, rng, message()) if message else _word(changed, rng)
        if changed != content:
            return changed


def _bytes(content, rng):
    at, other = rng.integers(len(content), size=2)
    before, after, length = content[:at], content[at:], rng.integers(1, 16)
    return pick(
        rng,
        [
            before,
            before + after[length:],
            before + rng.bytes(length) + after,
            before + content[other : other + length] + after[length:],
            before + rng.bytes(1) + after[1:],
            before + bytes([after[0] ^ 1 << rng.integers(8)]) + after[1:],
        ],
    )


def _word(content, rng):
    """FlatBuffers align their numbers, so this changes one field, length or offset."""
    size = pick(rng, [1, 2, 4, 4, 4, 8])
    at = size * int(rng.integers(len(content) // size))
    old = int.from_bytes(content[at : at + size], "little")
    new = pick(rng, [pick(rng, INTEGERS), old + pick(rng, [-8, -4, -1, 1, 4, 8]), int(rng.integers(200))])
    word = (new % 256**size).to_bytes(size, "little")
    if size == 4 and rng.random() < 0.1:
        word = struct.pack("<f", pick(rng, FLOATS))
    return content[:at] + word + content[at + size :]


def _text(content, rng):
    if not (tokens := list(TOKEN.finditer(content))) or rng.random() < 0.2:
        lines = content.split(b"\n")
        at = rng.integers(len(lines))
        lines[at : at + 1] = pick(rng, [[], [lines[at]] * 2, [pick(rng, lines)], [lines[at], pick(rng, lines)]])
        return b"\n".join(lines)
    numbers = [it for it in tokens if re.fullmatch(NUMBER, it[0])]
    if numbers and rng.random() < 0.5:
        token, new = pick(rng, numbers), str(pick(rng, pick(rng, [INTEGERS, INTEGERS, FLOATS]))).encode()
    else:
        token = pick(rng, tokens)
        alike = [it[0] for it in tokens if it[0].startswith(b'"') == token[0].startswith(b'"')]
        new = pick(rng, alike if rng.random() < 0.8 else WORDS)
    return content[: token.start()] + new + content[token.end() :]


def _fields(content, rng, root):
    """One field of a protobuf message is dropped, repeated, set or added."""
    try:
        root.ParseFromString(content)
    except (DecodeError, UnicodeDecodeError):
        return _bytes(content, rng)
    if not (present := list(_present(root))):
        return content
    owner, field = pick(rng, present)
    if rng.random() < 0.1:
        field = pick(rng, list(owner.DESCRIPTOR.fields))
    old, chance = getattr(owner, field.name), rng.random()
    alike = [getattr(it, its.name) for it, its in present if its is field or its.type == field.type == its.TYPE_STRING]
    alike = [item for it in alike for item in (it if hasattr(it, "append") else [it])]
    with contextlib.suppress(ValueError, TypeError):  # a value that the field cannot hold
        if chance < 0.1:
            owner.ClearField(field.name)
        elif hasattr(old, "append"):
            items, at = list(old), rng.integers(len(old) + 1)
            new = [pick(rng, alike)] if field.message_type and alike else [_scalar(field, items[at:], alike, rng)]
            items[at : at + (chance > 0.3)] = [] if chance > 0.85 else new
            copy = type(owner)(**{field.name: items})
            owner.ClearField(field.name)
            owner.MergeFrom(copy)
        elif field.message_type:
            # Through bytes, since protobuf crashes on copying a message into a part of itself.
            old.ParseFromString(pick(rng, alike or [type(old)()]).SerializePartialToString())
        else:
            setattr(owner, field.name, _scalar(field, [old], alike, rng))
    return root.SerializePartialToString()


def _scalar(field, old, alike, rng):
    match field.type:
        case field.TYPE_FLOAT | field.TYPE_DOUBLE:
            return pick(rng, FLOATS)
        case field.TYPE_BOOL:
            return not any(old[:1])
        case field.TYPE_STRING:
            return pick(rng, [*alike, "", "\0\n'\"é"])
        case field.TYPE_BYTES:
            is_data = old and len(old[0]) >= 8 and rng.random() < 0.8
            return _word(old[0], rng) if is_data else pick(rng, [*alike, b"", b"\xff"])
    return pick(rng, [pick(rng, INTEGERS), int(rng.integers(-3, 24))])


def _present(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if hasattr(value, "append") else [value]:
                yield from _present(inner)
