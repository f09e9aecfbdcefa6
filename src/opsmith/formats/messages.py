"""Protobuf messages, binary or text, parsed by the protobuf library from short descriptions of our own.

A message is described by its fields, each `number:name:type` or `number:name:type=default`. A type is a scalar, an enum
or another message, in brackets if it repeats. A map is a repeated message of `1:key` and `2:value`. An enum lists its
members from 0, and `NAME=7` jumps. Every single field answers `HasField`. A field that is not described is skipped, and
`unknown_fields` tells of it.

Importing this is cheap, so that formats can tell their files with `as_text`, `top_names` and `leading_fields`.
"""

import codecs
import functools
import mmap
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from opsmith import files
from opsmith.ir.errors import Error

Message = Any  # the classes are made at run time

_SCALARS = {
    **{"f32": "FLOAT", "f64": "DOUBLE", "i32": "INT32", "i64": "INT64", "u32": "UINT32", "u64": "UINT64"},
    **{"bool": "BOOL", "str": "STRING", "bytes": "BYTES"},
}
_DEEPEST = 100  # as the binary parser has it
_LONGEST_COMPLAINT = 160
# The text parser forgets what it skips, so each message has a field in which that is put: a name, then any text.
_SKIPPED, _SKIPPED_NUMBER = "skipped_", (1 << 29) - 1

_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_TOKEN = re.compile(
    r"""\#.* | (?P<slashes>//.*) | "(?:[^"\n\\]++|\\.)*+"? | '(?:[^'\n\\]++|\\.)*+'?
    | (?P<name>\w++)(?=(?:\s|\#.*+|//.*+)*+[:{<]) | \w++ | (?P<opens>[{<]) | (?P<closes>[}>])""",
    re.VERBOSE,
)
_FIRST_FIELD = re.compile(r"(?:\s|#.*+|//.*+)*+\w++\s*+[:{<#]")
_SHORT_BLOCK = re.compile(r"\s*+:?\s*+\{((?:[^{}]|\{[^{}]{0,500}+\}){0,2000}+)\}")


class Schema:
    def __init__(self, messages: Mapping[str, str], enums: Mapping[str, str]) -> None:
        self._messages, self._enums = messages, enums

    def new(self, name: str, /, **fields: Any) -> Message:
        from google.protobuf import message_factory

        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))(**fields)

    def load(self, name: str, path: Path) -> Message:
        """The message in a file, whether that is text or binary."""
        with path.open("rb") as file:
            if as_text(files.head(path)) is not None:
                return self.from_text(name, _decoded(file.read()))
            # The parser copies what it keeps, so mapping the file saves a copy of the weights.
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped, memoryview(mapped) as content:
                return self.from_binary(name, content)

    def from_binary(self, name: str, content: bytes | memoryview) -> Message:
        from google.protobuf.message import DecodeError

        message = self.new(name)
        try:
            message.ParseFromString(content)
        except (DecodeError, UnicodeDecodeError):
            raise Error(f"its {len(content):,} bytes are truncated or damaged") from None
        return message

    def from_text(self, name: str, text: str) -> Message:
        from google.protobuf import text_format

        message = self.new(name)
        lines = _with_skipped_names(text, message.DESCRIPTOR).split("\n")
        line = 0

        def counted() -> Iterator[str]:
            nonlocal line
            for content in lines:
                line += 1
                yield content

        try:
            return text_format.ParseLines(counted(), message, allow_unknown_field=True)
        except text_format.ParseError as error:
            line = min(error.GetLine() or line, len(lines))
            complaint = re.sub(r"^\d+(:\d+)? : ", "", str(error)).removeprefix(f"'{lines[line - 1]}': ")
        except (ValueError, TypeError, OverflowError) as error:  # a value that the tokenizer passes and a field refuses
            complaint = str(error)
        raise Error(f"line {line}: {complaint[:_LONGEST_COMPLAINT]}")

    @functools.cached_property
    def _pool(self) -> Any:
        from google.protobuf import descriptor_pb2, descriptor_pool

        # This edition has defaults and presence, checks that strings are UTF-8, and keeps an enum's unknown numbers.
        file = descriptor_pb2.FileDescriptorProto(name="schema", syntax="editions", edition="EDITION_2023")
        for name, members in self._enums.items():
            # Each lies in a message of its own, since enums that lie side by side cannot share members' names.
            enum, number = file.message_type.add(name=name).enum_type.add(name="Enum"), -1
            for member in members.split():
                word, _, jump = member.partition("=")
                number = int(jump) if jump else number + 1
                enum.value.add(name=word, number=number)
        for name, fields in self._messages.items():
            described = [*fields.split(), f"{_SKIPPED_NUMBER}:{_SKIPPED}:[str]"]
            file.message_type.add(name=name, field=[self._field(field) for field in described])
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return pool

    def _field(self, description: str) -> dict[str, Any]:
        declared, _, default = description.partition("=")
        number, name, kind = declared.split(":")
        label, kind = "LABEL_REPEATED" if kind.startswith("[") else "LABEL_OPTIONAL", kind.strip("[]")
        field = {"number": int(number), "name": name, "label": label, "default_value": default or None}
        if kind in _SCALARS:
            return field | {"type": f"TYPE_{_SCALARS[kind]}"}
        if kind in self._enums:
            return field | {"type": "TYPE_ENUM", "type_name": f".{kind}.Enum"}
        return field | {"type": "TYPE_MESSAGE", "type_name": f".{kind}"}


def unknown_fields(message: Message) -> list[str]:
    """The fields that the message itself holds and its description lacks: names from text, numbers from binary."""
    from google.protobuf.unknown_fields import UnknownFieldSet

    numbers = [str(field.field_number) for field in UnknownFieldSet(message)]
    return list(dict.fromkeys([*(entry.partition(" ")[0] for entry in getattr(message, _SKIPPED)), *numbers]))


def unknown_text(message: Message, name: str) -> str:
    """What stood between the braces of an unknown field, if it had any and that was short."""
    entries = (entry.partition(" ") for entry in getattr(message, _SKIPPED))
    return "\n".join(unquote(text) for own, _, text in entries if own == name)


def member(message: Message, field: str) -> str:
    """The name of an enum field's value, or its number if it has none."""
    number = getattr(message, field)
    known = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return known.name if known else str(number)


def as_text(head: bytes) -> str | None:
    """The start of a file as clean text, or None if it is binary."""
    text = _decoded(head)
    return None if _CONTROL.search(text) else text


def top_names(text: str) -> Iterator[str]:
    """The names of the outermost fields of some text, which may be cut short. Text of another kind has none."""
    if not _FIRST_FIELD.match(text):
        return
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += bool(token["opens"]) - bool(token["closes"])
        if token["name"] and depth <= 0:
            yield token["name"]


def leading_fields(head: bytes) -> Iterator[tuple[int, int | bytes]]:
    """The numbers and contents of a binary message's fields, for as long as they make sense. The last may be cut short.

    The library parses only whole messages, and a format is told from the start of its file.
    """
    at = 0

    def varint() -> int | None:
        nonlocal at
        value = 0
        for place, byte in enumerate(head[at : at + 10]):
            value |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                at += place + 1
                return value
        return None

    while (tag := varint()) is not None and (number := tag >> 3):
        wire = tag & 7
        amount = varint() if wire in (0, 2) else {1: 8, 5: 4}.get(wire)
        if amount is None:
            return
        yield number, amount if wire == 0 else head[at : at + amount]
        at += 0 if wire == 0 else amount


def _decoded(content: bytes) -> str:
    """Comments come in every code page, so what is not UTF-8 is replaced and not refused."""
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8")
    if re.match(rb"([\t-~]\0){8}", content):
        encoding = "utf-16-le"
    text = content.decode(encoding, errors="replace").lstrip("\ufeff").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _with_skipped_names(text: str, root: Any) -> str:
    """`text`, with the name of each unknown field put before it as a value. Its nesting is bounded on the way.

    Comments after `//` are taken out, since the library knows only `#`.
    """
    within = [root]  # descriptors, or None inside an unknown field
    named = [None]  # at each depth, the message type of the last field

    def marked(token: re.Match[str]) -> str:
        if (name := token["name"]) and within[-1] is not None:
            field = within[-1].fields_by_name.get(name)
            named[-1] = field and field.message_type
            if field is None:
                block = _SHORT_BLOCK.match(text, token.end())
                return f'{_SKIPPED}: "{name} {quote(block[1]) if block else ""}" {name}'
        elif token["opens"]:
            within.append(named[-1])
            named.append(None)
            if len(within) > _DEEPEST:
                line = text.count("\n", 0, token.start()) + 1
                raise Error(f"line {line}: braces are nested more than {_DEEPEST} deep")
        elif token["closes"] and len(within) > 1:
            within.pop()
            named.pop()
        return "" if token["slashes"] else token[0]

    return _TOKEN.sub(marked, text)
