"""What a file says of a tensor. Each part is checked when it is first needed."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from opsmith.formats.cuts import GivenShape
from opsmith.formats.limits import plausible
from opsmith.formats.tables import Record
from opsmith.formats.tflite import sparsity
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import NARROW, STORABLE, Array, DType, TensorType, element_type, working_type

T = TypeVar("T")

# The two halves of a complex number are held in one integer, so that operators can move it without knowing.
COMPLEX = np.dtype(np.uint64)
_MOST_DENSE_BYTES = 1 << 31


def _part(read: Callable[["Tensor"], T]) -> "functools.cached_property[T]":
    @functools.wraps(read)
    def named(tensor: "Tensor") -> T:
        with located(f"tensor {tensor.name!r}"):
            return read(tensor)

    return functools.cached_property(named)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    record: Record
    buffer: Array

    @property
    def kind(self) -> str:
        """The name of its element type in the file."""
        return self.record.type

    @property
    def is_variable(self) -> bool:
        return self.record.is_variable

    @property
    def is_constant(self) -> bool:
        """An empty tensor has no bytes to show that it is one."""
        has_data = self.buffer.size or self.record.sparsity or self.record.external_buffer
        return not self.is_variable and bool(has_data or 0 in self.record.shape)

    @property
    def stored_shape(self) -> GivenShape:
        return [None if size == -1 else size for size in self.record.shape.tolist()]

    @property
    def declared_shape(self) -> GivenShape:
        """With None for the sizes that may change."""
        shape, signature = self.record.shape.tolist(), self.record.shape_signature.tolist()
        signature = signature if len(signature) == len(shape) else shape
        return [None if -1 in (size, stated) else size for size, stated in zip(shape, signature, strict=True)]

    @functools.cached_property
    def dtype(self) -> DType:
        """Integers of fewer than 8 bits are unpacked."""
        if self.kind == "complex64":
            return COMPLEX
        if self.kind == "resource":  # a handle holds the name of its variable
            return np.dtype(np.uint8)
        if self.kind not in STORABLE:
            raise UnsupportedError(f"element type {self.kind}")
        return working_type(element_type(self.kind)) if self._bits else element_type(self.kind)

    @_part
    def quantization(self) -> Quantization | None:
        given = self.record.quantization
        if given is None or self.dtype.kind not in "iu" or self.kind == "complex64":
            return None
        if given.scheme != "affine":
            raise UnsupportedError(f"{given.scheme} quantization")
        scales, zero_points, shape = given.scales, given.zero_points, self.record.shape.tolist()
        if not len(scales):
            return None
        if len(wrong := scales[~(np.isfinite(scales) & (scales > 0))]):
            raise Error(f"a scale must be finite and above zero, but is {wrong[0]}")
        if len(zero_points) not in (0, 1, len(scales)):
            raise Error(f"it has {len(scales)} scales, but {len(zero_points)} zero points")
        zero_points = np.broadcast_to(zero_points if len(zero_points) else 0, scales.shape)
        axis = None if len(scales) == 1 else 0 if len(shape) == 1 else given.axis  # old biases name the weight's axis
        if axis is not None and not (0 <= axis < len(shape) and shape[axis] == len(scales)):
            raise Error(f"its {len(scales)} scales do not fit axis {axis} of the shape {shape}")
        limits = np.iinfo(self.dtype)
        if len(wrong := zero_points[(zero_points < limits.min) | (zero_points > limits.max)]):
            raise Error(f"its zero point {wrong[0]} is outside the range of {self.kind}")
        return Quantization(scales, zero_points, axis)

    @property
    def label(self) -> Quantization | None:
        """The quantization of its type. Wide integers are plain numbers to all but a few operators."""
        quantization = self.quantization
        return quantization if self.dtype.itemsize <= 2 else None

    @property
    def type(self) -> TensorType:
        """With the sizes that the file has as defaults."""
        return TensorType(self.dtype, self._shape, self.label)

    @_part
    def _shape(self) -> tuple[int, ...]:
        return plausible(TensorType(self.dtype, self.record.shape.tolist())).sized({})

    def array(self) -> Array:
        """A constant's elements. They stay in the file unless they are packed, sparse or not aligned."""
        shape = self._shape
        with located(f"tensor {self.name!r}"):
            if self.record.external_buffer:
                raise UnsupportedError("data in another file")
            if self.record.sparsity is None:
                return self._elements(math.prod(shape)).reshape(shape)
            if math.prod(shape) * self.dtype.itemsize > _MOST_DENSE_BYTES:
                raise Error(f"its shape {dims.show(shape)} is too large for a sparse tensor")
            room = 8 * self.buffer.size // (self._bits or 8 * self.dtype.itemsize)
            positions, dense = sparsity.positions(self.record.sparsity, shape, room), np.zeros(shape, self.dtype)
            dense.reshape(-1)[positions] = self._elements(len(positions))
            return dense

    @property
    def _bits(self) -> int:
        """Of an element that shares its byte with others, or else 0."""
        return NARROW.get(self.kind, 8) % 8

    def _elements(self, count: int) -> Array:
        needed = -(-count * (self._bits or 8 * self.dtype.itemsize) // 8)
        if self.buffer.size != needed:
            shape = f"{self.kind}{self.record.shape.tolist()}"
            raise Error(f"its buffer of {self.buffer.size} bytes does not fit its shape: {shape} takes {needed}")
        if self._bits:  # the first element is in the lowest bits
            shifts = np.arange(8 - self._bits, -1, -self._bits, dtype=np.uint8)
            return ((self.buffer[:, None] << shifts).view(self.dtype) >> (8 - self._bits)).ravel()[:count]
        return self.buffer != 0 if self.kind == "bool" else np.require(self.buffer.view(self.dtype), requirements="A")
