"""What a file says of a tensor. Each part is checked when it is first needed."""

import math
from dataclasses import dataclass

import numpy as np

from opsmith.formats.armnn import schema
from opsmith.formats.cuts import GivenShape
from opsmith.formats.limits import plausible
from opsmith.formats.tables import Record
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import Array, DType, TensorType


@dataclass(frozen=True, eq=False)
class Tensor:
    info: Record
    bits: Array | None = None  # a constant's elements, as integers of their width

    @property
    def dtype(self) -> DType:
        if self.info.type not in schema.DTYPES:
            raise UnsupportedError(f"element type {self.info.type}")
        return np.dtype(schema.DTYPES[self.info.type])

    @property
    def declared_shape(self) -> GivenShape | None:
        """With None for a size that is not known, and None itself for a rank that is not."""
        if self.info.dimensionality == schema.SCALAR:
            return ()
        shape, is_known = self.info.shape.tolist(), self.info.is_known.tolist()
        if self.info.dimensionality != schema.KNOWN_RANK or not shape:
            return None
        is_known = is_known if len(is_known) == len(shape) else [True] * len(shape)
        return [size if known and size else None for size, known in zip(shape, is_known, strict=True)]

    @property
    def shape(self) -> tuple[int, ...] | None:
        """If all of it is known."""
        shape = self.declared_shape
        return None if shape is None or None in shape else plausible(TensorType(self.dtype, shape)).sized({})  # type: ignore[arg-type]

    def quantization(self, axis: int | None = None) -> Quantization | None:
        """With many scales, along `axis` if one is given. Integers with a scale of 0 are plain."""
        info = self.info
        if self.dtype.kind not in "iu" or not (len(info.scales) or info.scale):
            return None
        if len(info.scales):
            return Quantization(info.scales, 0, info.axis if axis is None else axis)
        return Quantization(info.scale, info.offset)

    @property
    def label(self) -> Quantization | None:
        """The quantization of its type. Wide integers are plain numbers to all but a bias."""
        return self.quantization() if self.dtype.itemsize <= 2 else None

    def stored(self) -> Value:
        """A constant, without its quantization. It stays in the file if it is aligned."""
        assert self.bits is not None
        shape = tuple(self.info.shape.tolist()) if self.shape is None else self.shape
        plausible(TensorType(self.dtype, shape))
        if len(self.bits) != math.prod(shape):
            raise Error(f"a constant of the shape {list(shape)} has {len(self.bits)} elements")
        array = self.bits != 0 if self.dtype.kind == "b" else np.require(self.bits.view(self.dtype), requirements="A")
        return constant(array.reshape(shape))
