"""Reading a node's settings from its inputs."""

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import reshaped, scalar
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.source import SourceNode


def integer(node: SourceNode, position: int, what: str) -> int:
    return shapes.integers(scalar(node.input(position), what), what)[0]


def pairs(node: SourceNode, position: int, count: int, what: str) -> tuple[tuple[Dim, Dim], ...]:
    """An amount for each end of `count` axes."""
    given = node.input(position)
    if given.shape != (count, 2):
        raise Error(f"{what} must have the shape [{count}, 2], not {given.type}")
    flat = shapes.sizes(reshaped(given, (2 * count,)), what)
    if any(isinstance(amount, int) and amount < 0 for amount in flat):
        raise Error(f"{what} cannot be negative")
    return tuple(zip(flat[::2], flat[1::2], strict=True))
