"""An encoding, and a tensor that is stored in one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.mapped import release
from opsmith.ir.types import Array
from opsmith.ops.blocks.encodings.fields import Fields

_SLAB = 1 << 16  # values converted at a time, so that NumPy's temporaries stay in the processor's cache


@dataclass(frozen=True)
class Encoding:
    """`block` values in `nbytes` bytes. The functions take and give one block in each row."""

    name: str
    block: int
    nbytes: int
    decode: Callable[[Array], Array]  # uint8 (n, nbytes) to float32 (n, block)
    encode: Callable[[Array], Array] | None = None  # the other way
    fields: Callable[[Array], Fields] | None = None  # for the encodings that are integers with scales

    def __repr__(self) -> str:
        return self.name

    def raw_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the bytes that hold a tensor. No block spans two rows."""
        *rows, width = shape or (1,)
        if width % self.block:
            raise Error(f"rows of {width:,} values do not divide into {self.name}'s blocks of {self.block}")
        return (*rows, width // self.block * self.nbytes)


class Encoded:
    """A tensor in its stored form. `raw` is uint8, `(*shape[:-1], bytes per row)`, and usually a view of a file.

    Given a function for `raw`, it calls that when the bytes are first needed.
    """

    def __init__(self, encoding: Encoding, shape: Sequence[int], raw: Array | Callable[[], Array]) -> None:
        self.encoding, self.shape = encoding, tuple(shape)
        self._raw_shape = encoding.raw_shape(self.shape)
        self._source = raw if callable(raw) else self._checked(raw)

    def __repr__(self) -> str:
        return f"Encoded({self.encoding.name}, {self.shape})"

    @classmethod
    def of(cls, values: Array, encoding: Encoding) -> "Encoded":
        """An array, encoded now."""
        values = np.asarray(values)
        return cls(encoding, values.shape, _encoded(values.reshape(-1, 1), lambda slab: slab, values.shape, encoding))

    @property
    def nbytes(self) -> int:
        return math.prod(self._raw_shape)

    @property
    def is_deferred(self) -> bool:
        """Whether its bytes have yet to be made."""
        return callable(self._source) and "raw" not in self.__dict__

    @cached_property
    def raw(self) -> Array:
        return self.read()

    def read(self) -> Array:
        """`raw`, without keeping it if it has to be made."""
        if "raw" in self.__dict__:
            return self.raw
        return self._checked(self._source()) if callable(self._source) else self._source

    def decoded(self) -> Array:
        """The values, as a new float32 array."""
        blocks = self.read().reshape(-1, self.encoding.nbytes)
        values = np.empty((len(blocks), self.encoding.block), np.float32)
        step = _SLAB // self.encoding.block
        with np.errstate(all="ignore"):  # A file may hold any bits as a scale.
            for start in range(0, len(blocks), step):
                values[start : start + step] = self.encoding.decode(np.ascontiguousarray(blocks[start : start + step]))
        return values.reshape(self.shape)

    def converted(self, encoding: Encoding) -> "Encoded":
        """The tensor in another encoding. The work is done when its bytes are needed, and never all in floats."""
        if encoding == self.encoding:
            return self

        def convert() -> Array:
            blocks = self.read().reshape(-1, self.encoding.nbytes)
            raw = _encoded(blocks, self.encoding.decode, self.shape, encoding)
            release(blocks)
            return raw

        return Encoded(encoding, self.shape, convert)

    def _checked(self, raw: Array) -> Array:
        if raw.dtype != np.uint8 or raw.shape != self._raw_shape:
            raise Error(f"{self} is stored as uint8 {self._raw_shape}, not as {raw.dtype} {raw.shape}")
        return raw


def _encoded(blocks: Array, decode: Callable[[Array], Array], shape: tuple[int, ...], encoding: Encoding) -> Array:
    if encoding.encode is None:
        raise UnsupportedError(f"{encoding.name} can be read but not written")
    raw = np.empty(encoding.raw_shape(shape), np.uint8)
    target, done = raw.reshape(-1, encoding.nbytes), 0
    step = _SLAB * len(blocks) // max(math.prod(shape), 1) or 1
    with np.errstate(all="ignore"):
        for start in range(0, len(blocks), step):
            values = np.asarray(decode(np.ascontiguousarray(blocks[start : start + step])), np.float32)
            values = values.reshape(-1, encoding.block)
            target[done : done + len(values)] = encoding.encode(values)
            done += len(values)
            release(blocks[start : start + step])  # An embedding in floats can outweigh the whole quantized model.
    return raw
