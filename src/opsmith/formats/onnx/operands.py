"""Reading a node's settings, which older opsets give as attributes and newer ones as inputs."""

from collections.abc import Collection

from opsmith.formats.meanings import shapes
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.source import SourceNode


def sizes(node: SourceNode, name: str, position: int, *, required: bool = False) -> list[Dim]:
    """Integers that may depend on free dimensions. None given is an empty list."""
    value = _input(node, name, position, required)
    return list(node.attribute(name, ())) if value is None else shapes.sizes(value, name)


def integers(node: SourceNode, name: str, position: int, *, required: bool = False) -> list[int]:
    """As `sizes`, for those that must be constant."""
    value = _input(node, name, position, required)
    return list(node.attribute(name, ())) if value is None else shapes.integers(value, name)


def late(node: SourceNode, position: int) -> Value | None:
    """An input that is a setting, if only the run will tell what it holds."""
    value = node.optional(position)
    if value is None or ((found := shapes.known(value)) is not None and not any(map(dims.symbols, found))):
        return None
    return value


def entries(node: SourceNode, name: str, position: int, *, required: bool = False) -> list[Dim | Value]:
    """As `sizes`, with an int64 scalar for each that comes from data, and so may be negative."""
    value = _input(node, name, position, required)
    return list(node.attribute(name, ())) if value is None else shapes.entries(value, name)


def choice(node: SourceNode, name: str, options: Collection[str]) -> str:
    """A string attribute that must be among `options`, of which the first is the default."""
    value: str = node.attribute(name, "") or next(iter(options))
    if value not in options:
        raise UnsupportedError(f"{name}={value!r}")
    return value


def with_rank(node: SourceNode, position: int, fewest: int, most: int | None = None) -> Value:
    value = node.input(position)
    if value.rank < fewest or (most is not None and value.rank > most):
        expected = fewest if fewest == most else f"at least {fewest}"
        raise Error(f"input {position} must have {expected} dimensions, but is {value.type}")
    return value


def _input(node: SourceNode, name: str, position: int, required: bool) -> Value | None:
    if required and name not in node.attributes and node.optional(position) is None:
        raise Error(f"{name} must be given")
    return node.optional(position)
