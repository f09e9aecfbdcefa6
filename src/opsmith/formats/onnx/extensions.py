"""Operators that ONNX Runtime adds to the standard. `onnx` has no schemas for them, so each states its signature."""

from collections.abc import Callable
from typing import Any, get_args

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.registry import Translation, translates
from opsmith.ir.source import SourceNode

Ints, Floats = tuple[int, ...], tuple[float, ...]


def extension(name: str, inputs: int, /, **attributes: Any) -> Callable[[Translation], Translation]:
    """Register a translation that takes up to this many inputs, and attributes of these types."""

    def register(translation: Translation) -> Translation:
        @translates("onnx", name)
        def checked(node: SourceNode) -> Results:
            for position in range(inputs, len(node.inputs)):
                if node.optional(position) is not None:
                    raise UnsupportedError(f"input {position}")
            for key in attributes.keys() & node.attributes.keys():
                _check_type(key, node.attributes[key], attributes[key])
            return translation(node)

        return translation

    return register


def shaped(node: SourceNode, position: int, *ranks: int) -> Value | None:
    """An optional input, which must have one of these ranks."""
    value = node.optional(position)
    if value is not None and value.rank not in ranks:
        raise Error(f"input {position} must have {' or '.join(map(str, ranks))} dimensions, but is {value.type}")
    return value


def plus(x: Value, term: Value | None) -> Value:
    return x if term is None else x + term


def refuse_other_than(node: SourceNode, **defaults: object) -> None:
    """For attributes that are only implemented at their defaults."""
    for name, default in defaults.items():
        if (value := node.attribute(name, default)) != default:
            raise UnsupportedError(f"{name}={value!r}")


def _check_type(name: str, value: object, expected: Any) -> None:
    if items := get_args(expected):
        if not isinstance(value, tuple) or not all(isinstance(item, items[0]) for item in value):
            raise Error(f"attribute {name!r} must be a list of {items[0].__name__}s")
    elif not isinstance(value, expected):
        raise Error(f"attribute {name!r} must be one {expected.__name__}")
