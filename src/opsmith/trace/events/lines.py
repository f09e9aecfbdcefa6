"""An event's line of text, written and parsed from one template.

A template names fields in braces. `{n:x}` is hexadecimal, `{n:tenths}` a count of tenths, and `{timestamp}` the time.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from string import Formatter
from typing import Any, NamedTuple

from opsmith.ir.errors import Error
from opsmith.trace.events.fields import Field

_NUMBER = r"[-+]?(?:NaN|nan|inf|[0-9]{1,309}(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)"
_INTEGER = r"-?[0-9]{1,20}"
_ESCAPE = re.compile(r"\\(?:\\|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|[nrt])")


class _Spelling(NamedTuple):
    pattern: str
    write: Callable[[Any], str]
    read: Callable[[str], Any]


class Line:
    def __init__(self, template: str, fields: Sequence[Field]) -> None:
        known = {"timestamp": Field("timestamp", "u", 64), **{field.name: field for field in fields}}
        self._parts: list[tuple[str, str, _Spelling]] = []
        self._end = ""
        try:
            parsed = list(Formatter().parse(template))
        except ValueError as error:
            raise Error(f"its text {template!r} is no template: {error}") from None
        for literal, name, style, _ in parsed:
            self._end += literal
            if name is None:
                continue
            if name not in known:
                raise Error(f"its text names {name!r}, but its fields are {', '.join(known)}")
            self._parts.append((self._end, name, _spelling(known[name], style or "")))
            self._end = ""
        self._pattern = "".join(f"{re.escape(before)}({spelling.pattern})" for before, _, spelling in self._parts)
        self._pattern += re.escape(self._end)
        self.start = self._parts[0][0] if self._parts else self._end
        """What every such line begins with."""

    def write(self, values: Mapping[str, Any]) -> str:
        return "".join(before + spelling.write(values[name]) for before, name, spelling in self._parts) + self._end

    def read(self, line: str) -> dict[str, Any] | None:
        """The values that a line shows, or None if it is not of this form."""
        if not (match := re.fullmatch(self._pattern, line)):
            return None
        return {
            name: spelling.read(text) for (_, name, spelling), text in zip(self._parts, match.groups(), strict=True)
        }


def _spelling(field: Field, style: str) -> _Spelling:
    if style and (field.kind != "u" or field.length is not None or style not in ("x", "tenths")):
        raise Error(f"its text has {{{field.name}:{style}}}; only unsigned numbers take a style, x or tenths")
    if field.kind == "char":
        return _Spelling(".*", _escape, _unescape)
    if style == "x":
        return _Spelling("[0-9a-fA-F]{1,16}", "{:x}".format, lambda text: int(text, 16))
    if style == "tenths":
        return _Spelling(r"[0-9]{1,19}\.[0-9]", lambda n: f"{n // 10}.{n % 10}", lambda t: int(t.replace(".", "")))
    if field.labels:
        words = [label.removeprefix("ZPL_").lower() for label in field.labels]
        return _Spelling(
            "|".join([*words, _INTEGER]),
            lambda value: words[value] if value < len(words) else str(value),
            lambda text: words.index(text) if text in words else int(text),
        )
    one = _Spelling(_INTEGER, str, int)
    if field.kind == "f":
        one = _Spelling(_NUMBER, lambda value: "NaN" if math.isnan(value) else repr(float(value)), float)
    if field.length is None:
        return one
    return _Spelling(
        rf"(?:{field.name}\[[0-9]+\]={one.pattern} ?)*",
        lambda values: " ".join(f"{field.name}[{at}]={one.write(value)}" for at, value in enumerate(values)),
        lambda text: [one.read(item.partition("=")[2]) for item in text.split()],
    )


def _escape(text: str) -> str:
    """A name must not end its line, or command a terminal."""
    return "".join(c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode() for c in text)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), text)
