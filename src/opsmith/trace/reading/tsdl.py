"""Reads a CTF `metadata` file, as far as Zephyr's and Zephelin's use its language: little-endian, packed fields."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.trace.events import Field, Payload
from opsmith.trace.reading.layouts import Header, Kind

_TOKEN = re.compile(
    r'\s+|//[^\n]*|/\*.*?(?:\*/|\Z)|(:=|\.\.\.|"(?:[^"\\\n]|\\.)*"|-?\w[\w.]*?(?=\.\.|[^\w.]|\Z)|.)', re.S
)
_BLOCKS = ("trace", "stream", "event", "clock", "env", "callsite")
_HEADER_FIELDS = ("stream_id", "packet_size", "timestamp", "id")


class Unreadable(NamedTuple):
    """A type that is valid, and that stops only the events that use it from being read."""

    what: str


Type: TypeAlias = Field | Unreadable | list[Field]  # a list is a structure


@dataclass
class Metadata:
    header: Header | None = None
    """None in a file that only adds events to another."""
    kinds: dict[tuple[int, int], Kind] = field(default_factory=dict)
    frequency: int = 10**9
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why each event that is left out is."""


class Parser:
    """Takes one file after another, since Zephelin's events are an appendix to Zephyr's."""

    def __init__(self) -> None:
        self._types: dict[str, Type] = {
            f"{prefix}int{bits}_t": Field("", kind, bits)
            for prefix, kind in (("u", "u"), ("", "i"))
            for bits in (8, 16, 32, 64)
        }
        self._types["ctf_bounded_string_t"] = Field("", "char")
        self._types["struct event_header"] = []  # Zephelin's file uses it, and may come without Zephyr's
        self._blocks: dict[str, list[dict[str, Any]]] = {name: [] for name in _BLOCKS}

    def read(self, text: str) -> None:
        self._text, self._at = text, 0
        self._tokens = [match for match in _TOKEN.finditer(text) if match[1]]
        try:
            while self._peek():
                self._declaration()
        except (Error, RecursionError) as error:
            offset = self._tokens[min(max(self._at - 1, 0), len(self._tokens) - 1)].start()
            cause = error if isinstance(error, Error) else "its types are nested too deeply"
            raise Error(f"line {text.count(chr(10), 0, offset) + 1}: {cause}") from None

    def metadata(self) -> Metadata:
        trace = next(iter(self._blocks["trace"]), {})
        if trace.get("byte_order") in ("be", "network"):
            raise UnsupportedError("its byte order is big-endian, and only little-endian traces are read")
        headers = {_header(trace, stream) for stream in self._blocks["stream"] if trace or stream.get("event.header")}
        if len(headers) > 1:
            raise UnsupportedError(
                "its streams have different headers; Zephyr's file must be the one that Zephelin has patched"
            )
        found = Metadata(next(iter(headers), None))
        for clock in self._blocks["clock"][:1]:
            found.frequency = _integer(clock.get("freq", 10**9), "the clock's freq", 1)
        for event in self._blocks["event"]:
            name = str(event.get("name", "unnamed"))
            stream, id = (_integer(event.get(key, 0), f"the {key} of event {name!r}") for key in ("stream_id", "id"))
            if (stream, id) in found.kinds:
                raise Error(f"events {found.kinds[stream, id].name!r} and {name!r} both have the id {id:#x}")
            try:
                members = [*_members(event.get("context", [])), *_members(event.get("fields", []))]
                found.kinds[stream, id] = Kind(name, Payload(members))
            except Error as error:
                found.unreadable[name] = str(error)
        if not self._blocks["event"]:
            raise Error("it defines no event; expected a CTF 1.8 metadata file")
        return found

    def _declaration(self) -> None:
        if self._peek() in _BLOCKS:
            self._blocks[self._next()].append(self._attributes())
        elif self._accept("typealias"):
            type = self._type()
            self._expect(":=")
            self._types[" ".join(self._until(";"))] = type
        elif self._accept("typedef"):
            name, type = self._member()
            self._types[name] = type
        else:
            self._type()
        self._expect(";")

    def _attributes(self) -> dict[str, Any]:
        self._expect("{")
        attributes: dict[str, Any] = {}
        while not self._accept("}"):
            if self._peek() in ("typealias", "typedef"):
                self._declaration()
                continue
            name = self._next()
            if self._accept(":="):
                attributes[name] = self._type()
            else:
                self._expect("=")
                attributes[name] = "".join(self._until(";")).strip('"')
            self._expect(";")
        return attributes

    def _type(self) -> Type:
        word = self._next()
        if word in ("integer", "floating_point"):
            return _number(word, self._attributes())
        if word == "string":
            if self._peek() == "{":
                self._attributes()
            return Unreadable("a string with no fixed size")
        if word in ("struct", "enum", "variant"):
            name = self._next() if self._peek() not in ("{", ":", "<") else ""
            if self._accept("<"):
                self._until(">")
                self._next()
            word = f"{word} {name}"
            if self._peek() in ("{", ":"):
                self._types[word] = self._enumeration() if word.startswith("enum ") else self._structure()
            if word.startswith("variant "):
                return Unreadable("a variant")
        # Such as `unsigned long`.
        while any(f"{name} ".startswith(f"{word} {self._peek()} ") for name in self._types if " " in name):
            word += f" {self._next()}"
        if word not in self._types:
            raise Error(f"{word[:40]!r} is not a type that the file has defined")
        return self._types[word]

    def _structure(self) -> Type:
        self._expect("{")
        members: list[Field] = []
        problem = None
        while not self._accept("}"):
            name, type = self._member()
            self._expect(";")
            if isinstance(type, Field):
                members.append(replace(type, name=name))
            else:
                problem = type if isinstance(type, Unreadable) else Unreadable("a structure inside another")
        if self._accept("align"):
            self._expect("(")
            if _integer("".join(self._until(")")), "an alignment") > 8:
                problem = Unreadable("a structure with padding")
            self._next()
        return problem or members

    def _member(self) -> tuple[str, Type]:
        type, name = self._type(), self._next().removeprefix("_")  # an underscore only hides a keyword
        while self._accept("["):
            length = "".join(self._until("]")).removeprefix("_")
            self._next()
            if isinstance(type, Field) and type.length is None:
                type = replace(type, length=_integer(length, "a length") if length[:1].isdigit() else length, labels=())
            else:
                type = Unreadable("an array of arrays or structures")
        return name, replace(type, kind="u") if isinstance(type, Field) and _is_lone_character(type) else type

    def _enumeration(self) -> Type:
        """Its labels are kept if they count from 0."""
        container = self._type() if self._accept(":") else self._types.get("int", Field("", "i", 32))
        self._expect("{")
        entries = [entry.partition("=") for entry in "".join(self._until("}")).split(",") if entry]
        self._next()
        if isinstance(container, Field) and all(value in ("", str(n)) for n, (_, _, value) in enumerate(entries)):
            return replace(container, labels=tuple(label.strip('"') for label, _, _ in entries))
        return container

    def _peek(self) -> str:
        return self._tokens[self._at][1] if self._at < len(self._tokens) else ""

    def _next(self) -> str:
        if not (token := self._peek()):
            raise Error("the file ends inside a declaration")
        self._at += 1
        return token

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._next())

    def _expect(self, token: str) -> None:
        if (found := self._next()) != token:
            raise Error(f"expected {token!r}, but found {found[:40]!r}")

    def _until(self, token: str) -> list[str]:
        tokens = []
        while self._peek() != token:
            tokens.append(self._next())
        return tokens


def _is_lone_character(type: Field) -> bool:
    return type.kind == "char" and type.length is None


def _number(word: str, attributes: dict[str, Any]) -> Type:
    if _integer(attributes.get("align", 8), "an alignment") > 8:
        return Unreadable("a number with padding")
    if attributes.get("byte_order") in ("be", "network"):
        return Unreadable("a big-endian number")
    if word == "floating_point":
        return Field("", "f", sum(_integer(attributes.get(key), key) for key in ("exp_dig", "mant_dig")))
    bits = _integer(attributes.get("size"), "an integer's size", 1)
    if bits == 8 and str(attributes.get("encoding", "none")).lower() != "none":
        return Field("", "char")
    return Field("", "i" if str(attributes.get("signed")).lower() in ("true", "1") else "u", bits)


def _integer(text: object, what: str, least: int = 0) -> int:
    match = re.fullmatch(r"(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19})[uUlL]*", str(text))
    value = int(match[1], 8 if match[1].isdigit() and match[1][0] == "0" else 0) if match else -1
    if value < least:
        raise Error(f"{what} must be a whole number from {least} up, not {text!r:.40}")
    return value


def _members(type: object) -> list[Field]:
    if not isinstance(type, list):
        raise UnsupportedError(f"it has {type.what if isinstance(type, Unreadable) else 'no structure of fields'}")
    return type


def _header(trace: dict[str, Any], stream: dict[str, Any]) -> Header:
    parts = trace.get("packet.header", []), *(stream.get(key, []) for key in ("packet.context", "event.header"))
    try:
        members = [member for part in (*parts, stream.get("event.context", [])) for member in _members(part)]
    except Error as error:
        raise UnsupportedError(f"the events' header is not one of Zephyr's: {error}") from None
    names = [member.name for member in members]
    plain = all(m.name in _HEADER_FIELDS and m.bits in (8, 16, 32, 64) and m.length is None for m in members)
    if not plain or "id" not in names or len(set(names)) < len(names):
        raise UnsupportedError(
            f"the events' header has {', '.join(names) or 'no field'}; it must have id, and may have "
            "stream_id, packet_size and timestamp, each of 8, 16, 32 or 64 bits"
        )
    return tuple((member.name, member.bits // 8) for member in members)
