"""Reading a node's settings from its inputs."""

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import reshaped, scalar
from opsmith.formats.meanings.rearranging import mirrored
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value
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


def image_size(node: SourceNode, position: int) -> list[Dim]:
    """What the first input is resized to."""
    space = shapes.sizes(node.input(position), "a size")
    if len(space) != 2:
        raise Error(f"the size must be a height and a width, not {dims.show(space)}")
    for size in (*space, *node.input(0).shape[1:3]):
        conditions.require_at_least(size, 1, "an image cannot be empty")
    return space


def mirror_padded(node: SourceNode, mode: str) -> Value:
    """TensorFlow's MirrorPad."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise UnsupportedError(f"mode {mode}")
    x = node.input(0)
    return mirrored(x, pairs(node, 1, x.rank, "pads"), repeats_edge=mode == "SYMMETRIC")
