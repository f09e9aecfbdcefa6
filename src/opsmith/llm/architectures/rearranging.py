"""Tensors whose bytes are those of others in a new order. Each is made only when it is read."""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith.ir.mapped import release
from opsmith.ir.types import Array
from opsmith.ops.blocks.encodings import Encoded


def transposed(matrix: Encoded) -> Encoded:
    """Only for plain floats, where each value is a block."""
    return _made(matrix.shape[::-1], lambda raw: raw.view(f"u{matrix.encoding.nbytes}").T, matrix)


def reordered(tensor: Encoded, order: Array) -> Encoded:
    """With its first axis in that order."""
    return _made(tensor.shape, lambda raw: raw.reshape(len(order), -1)[order], tensor)


def half(tensor: Encoded, which: int) -> Encoded:
    """Of each matrix's rows."""
    count, rows, columns = tensor.shape
    return _made((count, rows // 2, columns), lambda raw: np.split(raw, 2, axis=1)[which], tensor)


def stacked(tensors: Sequence[Encoded]) -> Encoded:
    return _made((len(tensors), *tensors[0].shape), lambda *raws: np.stack(raws), *tensors)


def _made(shape: tuple[int, ...], arrange: Callable[..., Array], *sources: Encoded) -> Encoded:
    encoding = sources[0].encoding

    def make() -> Array:
        raws = [source.read() for source in sources]
        result = np.ascontiguousarray(arrange(*raws))
        for raw in raws:
            release(raw)
        return result.reshape(-1).view(np.uint8).reshape(encoding.raw_shape(shape))

    return Encoded(encoding, shape, make)
