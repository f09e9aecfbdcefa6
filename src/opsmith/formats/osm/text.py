"""The JSON form: the tables of the schema as objects, and each buffer in base64."""

import base64
import json
import math
import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from opsmith.files import decode_text
from opsmith.formats.cuts import listed
from opsmith.formats.osm.schema import ENUMS, TABLES, VERSION, check_version
from opsmith.formats.osm.weights import Buffer, Weights, as_bytes
from opsmith.formats.tables import Record, described
from opsmith.ir.errors import Error

_FORMAT = "opsmith"
_CHUNK_BYTES = 3 << 20  # base64 takes three at a time
_STRING_OR_COMMENT = re.compile(r'(?s)"(?:[^"\\]++|\\.)*+"?|(?://|#)[^\r\n]*|/\*.*?(?:\*/|\Z)')
_INTEGERS: dict[str, Any] = {"i32": np.int32, "u32": np.uint32, "i64": np.int64}
_NAN_BITS = 0x7FF8 << 48
# What each kind of attribute or expression has. Any other field would be ignored, and leave a zero in its place.
_FIELDS_OF_KIND = {
    "none": (),
    **dict.fromkeys(["boolean", "integer", "size", "type", "quantization", "graph", "operator"], ("integer",)),
    **dict.fromkeys(["text", "big_integer", "bytes", "member"], ("text",)),
    "real": ("real",),
    "integers": ("integers",),
    "tuple": ("items",),
    "symbol": (),
    "ticket": (),
    "polynomial": ("terms",),
    **dict.fromkeys(["floor_divide", "min", "max", "broadcast"], ("left", "right")),
}


def write(model: Mapping[str, Any], weights: Weights, file: BinaryIO) -> None:
    """One line for each node, value, operator and so on, so that two files can be compared."""
    file.write(f'{{\n  "format": "{_FORMAT}",\n  "version": {VERSION},\n'.encode())
    for member in _members(_plain(model, "Model"), "  "):
        file.write(f"{member},\n".encode())
    file.write(b'  "buffers": [')
    for number, array in enumerate(weights.arrays.values()):
        content = as_bytes(array)
        file.write(b',\n    "' if number else b'\n    "')
        for start in range(0, len(content), _CHUNK_BYTES):
            file.write(base64.b64encode(content[start : start + _CHUNK_BYTES].data))
        file.write(b'"')
    file.write(b"\n  ]\n}\n")


def _plain(value: Any, kind: str) -> Any:
    """What `json` can write. A field at its default is left out."""
    if kind.startswith("["):
        return [_plain(item, kind[1:-1]) for item in value]
    if kind in TABLES:
        fields = ((name, value.get(name), member, default) for _, name, member, default in described(TABLES[kind]))
        return {
            name: _plain(given, member)
            for name, given, member, default in fields
            if given is not None and (member == "f64" or given not in (default, "", [], ()))
        }
    if kind == "str":
        return value.encode(errors="backslashreplace").decode()  # as the binary form has it
    if kind == "f32":
        short = float(str(np.float32(value)))
        return short if np.float32(short) == value else value
    if kind == "f64" and not math.isfinite(value):
        (bits,) = struct.unpack("<Q", struct.pack("<d", value))
        return f"{bits:#018x}" if math.isnan(value) and bits != _NAN_BITS else str(value)
    return value


def _members(table: Mapping[str, list[Any]], indent: str) -> Iterator[str]:
    inner = f"{indent}  "

    def row(item: Any, is_graph: bool) -> str:
        if is_graph:
            return f"{inner}{{\n" + ",\n".join(_members(item, f"{inner}  ")) + f"\n{inner}}}"
        return inner + json.dumps(item, ensure_ascii=False)

    for name, items in table.items():
        yield f'{indent}"{name}": [\n' + ",\n".join(row(item, name == "graphs") for item in items) + f"\n{indent}]"


def read(file: BinaryIO) -> tuple[Record, list[Buffer]]:
    text = _STRING_OR_COMMENT.sub(_uncommented, decode_text(file.read()))
    try:
        document = json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise Error(f"it is not valid JSON, at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except ValueError:
        raise Error("it holds a number that is too long") from None
    if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
        raise Error(
            f'it is JSON, but not a model: it lacks "format": "{_FORMAT}", and has the keys {listed(document, 5)}. '
            "A configuration from Hugging Face, Keras or TensorFlow.js is not enough; export the model to ONNX"
        )
    check_version(document.pop("version", None))
    buffers = _parsed(document.pop("buffers", []), "[str]", "buffers")
    return _parsed(document, "Model", "model"), [_buffer(text, number) for number, text in enumerate(buffers)]


def _uncommented(match: re.Match[str]) -> str:
    """A comment becomes spaces, so that errors have the right line and column."""
    return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise Error(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r:.60} twice")
    return members


def _buffer(text: str, number: int) -> Buffer:
    try:
        return Buffer(np.frombuffer(base64.b64decode(text, validate=True), np.uint8))
    except ValueError:
        raise Error(f"buffers[{number}] is not base64") from None


def _parsed(value: Any, kind: str, place: str) -> Any:
    """What `Tables` would give for the same field of a binary file."""
    if kind.startswith("["):
        _expect(isinstance(value, list), "a list", value, place)
        items = [_parsed(item, kind[1:-1], f"{place}[{n}]") for n, item in enumerate(value)]
        return items if kind[1:-1] in ("str", *TABLES) else np.array(items, _INTEGERS.get(kind[1:-1], float))
    if kind in TABLES:
        _expect(isinstance(value, dict), "an object", value, place)
        fields = {name: (member, default) for _, name, member, default in described(TABLES[kind])}
        if unknown := [key for key in value if key not in fields]:
            raise Error(f"{place} has the key {unknown[0]!r:.60}, but can only have {listed(fields)}")
        record = Record()
        for name, (member, default) in fields.items():
            given = _parsed(value[name], member, f"{place}.{name}") if name in value else _absent(member, default)
            setattr(record, name, given)
        if kind in ("Attribute", "Expression"):
            _check_kind(value, record.kind, place)
        return record
    if kind in ENUMS:
        _expect(value in ENUMS[kind], f"one of {listed(ENUMS[kind])}", value, place)
    elif kind in _INTEGERS:
        limits = np.iinfo(_INTEGERS[kind])
        _expect(type(value) is int and limits.min <= value <= limits.max, f"an {limits.dtype} integer", value, place)
    elif kind == "bool":
        _expect(type(value) is bool, "true or false", value, place)
    elif kind == "str":
        _expect(type(value) is str, "a string", value, place)
        return value if value.isascii() else _plain(value, kind)
    else:
        return _real(value, place)
    return value


def _check_kind(table: Mapping[str, Any], kind: str, place: str) -> None:
    if stray := [key for key in table if key not in ("name", "kind", *_FIELDS_OF_KIND[kind])]:
        has = listed(_FIELDS_OF_KIND[kind]) if _FIELDS_OF_KIND[kind] else "no value"
        raise Error(f"{place} has the key {stray[0]!r}, but its kind is {kind!r}, which has {has}")


def _real(value: Any, place: str) -> float:
    if isinstance(value, str) and re.fullmatch(r"0x[0-9a-fA-F]{16}", value):
        return struct.unpack(">d", bytes.fromhex(value[2:]))[0]
    is_number = type(value) is float or (type(value) is int and value.bit_length() < 1000)
    _expect(is_number or value in ("nan", "inf", "-inf"), "a number", value, place)
    return float(value)


def _absent(kind: str, default: Any) -> Any:
    if kind.startswith("["):
        return _parsed([], kind, "")
    if kind in ENUMS:
        return ENUMS[kind][default]
    return None if kind in TABLES else {"str": "", "bool": False}.get(kind, default)


def _expect(holds: bool, expected: str, value: Any, place: str) -> None:
    if not holds:
        came = "an object" if isinstance(value, dict) else "a list" if isinstance(value, list) else json.dumps(value)
        raise Error(f"{place} must be {expected}, not {came:.60}")
