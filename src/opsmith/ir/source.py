"""A node as a model file has it, in terms that no one format owns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opsmith.ir.errors import Error
from opsmith.ir.graph import Value

_REQUIRED: Any = object()


@dataclass
class SourceNode:
    """What a reader hands to a translation. An attribute that the translation never asks for is refused."""

    kind: str
    version: int
    attributes: Mapping[str, Any]
    inputs: Sequence[Value | None]  # None where an optional input is left out
    output_count: int
    _asked: set[str] = field(default_factory=set)

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self._asked.add(name)
        if default is _REQUIRED and name not in self.attributes:
            raise Error(f"attribute {name!r} is missing")
        return self.attributes.get(name, default)

    def unread_attributes(self) -> list[str]:
        return [name for name in self.attributes if name not in self._asked]

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise Error(f"input {position} is missing")
        return value

    def ranked(self, position: int, *ranks: int) -> Value:
        value = self.input(position)
        if value.rank not in ranks:
            raise Error(f"input {position} must have {' or '.join(map(str, ranks))} dimensions, but is {value.type}")
        return value

    def all_inputs(self) -> list[Value]:
        """Every input up to the last one given."""
        count = max((position + 1 for position, value in enumerate(self.inputs) if value is not None), default=0)
        return [self.input(position) for position in range(count)]
