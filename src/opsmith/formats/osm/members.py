"""Attributes that are members of an `enum.Enum`. A file names one, and the attribute's annotation has the class."""

import enum
import typing
from typing import Any

from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator


class Member(str):
    """As a file spells it: `Colour.red`."""

    __slots__ = ()


def spelt(cls: type[Operator], attribute: str, value: Any) -> Any:
    """With a `Member` for each member that `restored` would find again."""
    if type(value) is tuple:
        return tuple(spelt(cls, attribute, item) for item in value)
    if isinstance(value, enum.Enum):
        member = Member(f"{type(value).__name__}.{value.name}")
        return member if _members(typing.get_type_hints(cls)[attribute]).get(member) is value else value
    return value


def restored(cls: type[Operator], attribute: str, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(restored(cls, attribute, item) for item in value)
    if not isinstance(value, Member):
        return value
    if value not in (known := _members(typing.get_type_hints(cls)[attribute])):
        raise Error(f"{cls.__name__} attribute {attribute!r} is {value!r:.60}, which its annotation does not have")
    return known[value]


def _members(annotation: Any) -> dict[str, enum.Enum]:
    owner = annotation if isinstance(annotation, type) else type(annotation)  # a `Literal` lists members
    if issubclass(owner, enum.Enum):
        return {f"{owner.__name__}.{name}": member for name, member in owner.__members__.items()}
    return {name: member for part in typing.get_args(annotation) for name, member in _members(part).items()}
