"""A tensor's data: raw bytes, typed fields, or a part of a file beside the model."""

import math
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from opsmith.formats.limits import plausible
from opsmith.formats.mapping import content_of
from opsmith.formats.onnx import names
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import BOOL, Array, DType, TensorType, bit_width, working_type

_FIELD_DTYPES = {
    "float_data": np.float32,
    "double_data": np.float64,
    "int32_data": np.int32,
    "int64_data": np.int64,
    "uint64_data": np.uint64,
}


class TensorReader:
    """Gives arrays that refer to nothing of the protobuf, so that it can be freed."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._mapped: dict[str, memoryview] = {}

    @property
    def has_external_data(self) -> bool:
        return bool(self._mapped)

    def array(self, tensor: TensorProto) -> Array:
        if tensor.HasField("segment"):
            raise UnsupportedError("a tensor stored in segments")
        type = plausible(TensorType(names.dtype(tensor.data_type), tensor.dims))
        count, bits = math.prod(tensor.dims), bit_width(type.dtype)
        if tensor.data_location == TensorProto.EXTERNAL:
            content: bytes | memoryview = self._external(tensor, -(-count * bits // 8))
        elif tensor.HasField("raw_data"):
            content = tensor.raw_data
        else:
            content, bits = _typed(tensor, type.dtype), 8 if bits == 6 else bits  # only 2 and 4 bits are packed there
        if len(content) != (size := -(-count * bits // 8)):
            raise Error(f"{type} takes {size} bytes, but there are {len(content)}")
        if bits < 8:
            content = _unpacked(content, bits)[:count].data
        # Native code takes a Boolean for exactly 0 or 1, and an element for aligned.
        array = np.frombuffer(content, np.uint8) != 0 if type.dtype == BOOL else np.frombuffer(content, type.dtype)
        return (array if array.flags.aligned else array.copy()).reshape(tuple(tensor.dims))

    def sparse(self, tensor: SparseTensorProto) -> Array:
        """With the zeros filled in."""
        values, places, shape = self.array(tensor.values), self.array(tensor.indices), tuple(tensor.dims)
        type = plausible(TensorType(values.dtype, shape))
        if values.ndim != 1 or places.dtype.kind != "i" or places.shape not in (values.shape, (len(values), type.rank)):
            raise Error(f"a sparse {type} cannot have values {TensorType.of(values)} at {TensorType.of(places)}")
        if ((places < 0) | (places >= (math.prod(shape) if places.ndim == 1 else shape))).any():
            raise Error(f"an index of a sparse {type} is out of range")
        dense = np.zeros(math.prod(shape), values.dtype)
        strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(type.rank)], np.int64)
        dense[places if places.ndim == 1 else places @ strides] = values
        return dense.reshape(shape)

    def _external(self, tensor: TensorProto, size: int) -> memoryview:
        entries = {names.text(entry.key): names.text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._mapped:
            self._mapped[location] = self._map(location)
        content = self._mapped[location]
        offset, length = _count(entries, "offset"), _count(entries, "length") or size
        if offset + length > len(content):
            raise Error(f"its data ends at byte {offset + length} of {location!r}, which has only {len(content)}")
        return content[offset : offset + length]

    def _map(self, location: str) -> memoryview:
        if not location or "\0" in location:
            raise Error(f"its external data has no usable location: {location!r}")
        folder, relative = self._model.parent, Path(os.path.normpath(location))
        real = Path(os.path.realpath(folder / relative))
        # In a Hugging Face cache the model and its data are both links into one folder of blobs.
        inside = real.is_relative_to(folder.resolve()) or real.parent == self._model.resolve().parent
        if relative.anchor or ".." in relative.parts or not inside:
            raise Error(f"its external data {location!r} lies outside the model's folder")
        try:
            if not real.is_file():
                raise Error(f"its external data should be in the file {folder / relative}, but there is no such file")
            return content_of(real).data
        except OSError as error:
            raise Error(f"cannot read its external data {folder / relative}: {error.strerror}") from None


def _typed(tensor: TensorProto, dtype: DType) -> bytes:
    field = helper.tensor_dtype_to_field(tensor.data_type)
    stored = np.array(getattr(tensor, field), _FIELD_DTYPES[field])
    holds_bits = working_type(dtype) != dtype
    return stored.astype(f"u{dtype.itemsize}" if holds_bits else dtype, copy=False).tobytes()


def _unpacked(content: bytes | memoryview, bits: int) -> Array:
    """A byte for each element of a stream that starts at the lowest bit, and perhaps a few bytes more."""
    packed, run = np.frombuffer(content, np.uint8), math.lcm(bits, 8) // 8
    runs = np.pad(packed, (0, -len(packed) % run)).reshape(-1, run)
    words = runs if run == 1 else runs @ (1 << 8 * np.arange(run, dtype=np.uint32))[:, None]
    return (words >> np.arange(0, 8 * run, bits, dtype=np.uint8) & (1 << bits) - 1).astype(np.uint8).ravel()


def _count(entries: dict[str, str], key: str) -> int:
    value = entries.get(key, "0")
    if not (value.isascii() and value.isdecimal() and len(value) < 20):
        raise Error(f"the {key} of its external data must be a number of bytes, not {value!r}")
    return int(value)
