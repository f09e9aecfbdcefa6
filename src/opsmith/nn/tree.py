"""Finds the modules and parameters under a module, by dotted name."""

from collections.abc import Iterator
from typing import Any

from opsmith.ir.errors import Error
from opsmith.nn.parameter import Parameter


class Branch:
    """The base of `Module`: something whose attributes are searched."""


def members(root: Branch) -> Iterator[tuple[str, Any]]:
    """Each module and parameter, in the order of declaration, under every name that it has. `root` is called ""."""
    return _members("", root, ())


def joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def _members(path: str, item: Any, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(item, Parameter):
        if not isinstance(above[-1], Branch):
            raise Error(f"the parameter {path!r} must be an attribute of a module, not an item of a collection")
        yield path, item
    elif isinstance(item, Branch | list | tuple | dict) and not any(item is outer for outer in above):
        if isinstance(item, Branch):
            yield path, item
        contents = vars(item) if isinstance(item, Branch) else item
        for name, inner in contents.items() if isinstance(contents, dict) else enumerate(contents):
            yield from _members(joined(path, name), inner, (*above, item))
