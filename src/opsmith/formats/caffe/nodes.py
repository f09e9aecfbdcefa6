"""What a translation is given. A layer's attributes are the fields that its parameters set."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from opsmith.formats.caffe.file import Layer, NetFile, array
from opsmith.formats.caffe.schema import PARAMETER_OF, PARAMETERS, unknown_fields
from opsmith.formats.messages import Message, member, unknown_text
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.registry import Translation, translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import Array

_SETTING = re.compile(r"""(\w++)\s*+:\s*+("[^"\\]*+"|'[^'\\]*+'|[\w.+-]++)|#.*|\w*filler\s*+:?\s*+\{[^}]*+\}|[\s,;]""")


@dataclass(kw_only=True)
class Source(SourceNode):
    layer: Layer
    file: NetFile

    def attribute(self, name: str, *default: Any) -> Any:
        if self.attributes.get(name, ()) is None:
            raise Error(f"the field {name!r} lies outside the block that it belongs to")
        return super().attribute(name, *default)

    def with_axes(self, position: int, least: int, most: int = 64) -> Value:
        x = self.input(position)
        if not least <= x.rank <= most:
            raise Error(f"input {position} must have {least} axes{'' if least == most else ' or more'}, not {x.type}")
        return x

    def axis(self, x: Value, default: int, old_name: str = "") -> int:
        """Counted from the front."""
        return x.type.axis(self.attribute(old_name if old_name in self.attributes else "axis", default))

    def number(self, name: str, default: float) -> float:
        if not math.isfinite(number := self.attribute(name, default)):
            raise Error(f"{name} must be a finite number, not {number}")
        return float(number)

    def count(self, name: str, *default: int) -> int:
        if (count := self.attribute(name, *default)) < 1:
            raise Error(f"{name} must be at least 1, not {count}")
        return int(count)

    def weight(self, position: int, *shape: Dim) -> Array:
        """In this shape, of which one size may be free or -1. Old files give every weight four axes."""
        if not self.layer.blobs:
            raise Error(self.file.lacks_weights())
        mismatch = f"; does {self.file.weights} belong to this model, at this input size?" if self.file.weights else ""
        if position >= len(self.layer.blobs):
            raise Error(f"it needs {position + 1} blobs of weights, but has {len(self.layer.blobs)}{mismatch}")
        weight = array(self.layer.blobs[position])
        known = [size for size in shape if isinstance(size, int) and size != -1]
        rest = weight.size // max(math.prod(known), 1)
        sizes = [size if size in known else rest for size in shape]
        if not _fits(weight.shape, sizes):
            needed = dims.show(shape).replace("-1", "?")
            raise Error(f"its weights {position} have shape {list(weight.shape)}, but it needs {needed}{mismatch}")
        return weight.reshape(cast(list[int], sizes))

    def check_weight_count(self, count: int) -> None:
        """One too many would be left out of the arithmetic."""
        if len(self.layer.blobs) > count:
            raise Error(f"it takes {count} blobs of weights, but has {len(self.layer.blobs)}")

    def bias(self, position: int, *shape: Dim, default: bool = True) -> list[Array]:
        """The last of its weights, if it has a bias."""
        has_bias = self.attribute("bias_term", default)
        self.check_weight_count(position + has_bias)
        return [self.weight(position, *shape)] if has_bias else []

    def with_weights_as_inputs(self) -> "Source":
        """As a user's operator sees it."""
        self.inputs = [*self.inputs, *(constant(array(blob)) for blob in self.layer.blobs)]
        return self


F = TypeVar("F", bound=Callable[[Source], Results])

MOST_INPUTS: dict[Any, float] = {}


def means(*kinds: str, inputs: float = 1) -> Callable[[F], F]:
    """Register the translation of layers that take up to so many bottoms."""

    def register(translation: F) -> F:
        MOST_INPUTS[translation] = inputs
        translates("caffe", *kinds)(cast(Translation, translation))
        return translation

    return register


def attributes(layer: Layer, *, is_text: bool) -> dict[str, Any]:
    """What is not understood is among them, with no value, so that the layer is refused."""
    own = PARAMETER_OF.get(layer.kind)
    given = {field.name: value for field, value in layer.message.ListFields() if field.name in PARAMETERS}
    unknown = unknown_fields(layer.message)
    if own is None:
        settings = (_settings(_spelt(name), unknown_text(layer.message, name)) for name in unknown)
        return dict(pair for it in (*map(dict.items, settings), *map(_fields, given.values())) for pair in it)
    found = dict.fromkeys(map(_spelt, unknown))
    if own in given:
        return found | dict(_fields(given[own]))
    # In a binary file, another layer's parameters may be this one's, under a number that some fork gave them.
    return found if is_text else found | dict.fromkeys(_spelt(str(PARAMETERS[name][0])) for name in given)


def _fits(stored: Sequence[int], needed: Sequence[Dim]) -> bool:
    """Axes of 1 may be added or left out, but not moved: a window of 1 by 7 is not one of 7 by 1."""
    if len(stored) == len(needed):
        return list(stored) == list(needed)
    return [size for size in stored if size != 1] == [size for size in needed if size != 1]


def _fields(message: Message) -> Iterator[tuple[str, Any]]:
    yield from dict.fromkeys(map(_spelt, unknown_fields(message))).items()
    for field, value in message.ListFields():
        if field.name.endswith("_"):
            continue
        if field.message_type and field.name != "shape":
            yield from _fields(value)
        elif field.enum_type:
            yield field.name, member(message, field.name)
        else:
            value = getattr(value, "dim", value)
            yield field.name, value if isinstance(value, int | float | str) else tuple(value)


def _settings(block: str, text: str) -> dict[str, Any]:
    """The parameters of a fork's own layer, for a user's operator. More than plain values stays text."""
    found: dict[str, list[Any]] = {}
    at = 0
    while setting := _SETTING.match(text, at):
        at = setting.end()
        if setting[1]:
            found.setdefault(setting[1], []).append(_value(setting[2]))
    if at < len(text) or not text:
        return {block: text}
    return {name: it[0] if len(it) == 1 else tuple(it) for name, it in found.items()}


def _value(word: str) -> Any:
    for kind in int, float:
        with suppress(ValueError):
            return kind(word)
    return {"true": True, "false": False}.get(word.lower(), word.strip("\"'"))


def _spelt(name: str) -> str:
    return f"field {name}, which only the .prototxt can explain" if name.isdigit() else name
