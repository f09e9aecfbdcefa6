"""Element types, shapes and constants, from their messages."""

import math

import numpy as np

from opsmith.formats.limits import plausible
from opsmith.formats.messages import Message
from opsmith.formats.tensorflow.schema import REFERENCE, TYPE_NAMES
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import ALL_DTYPES, Array, DType, TensorType, element_type

# None for a size, or a rank, that is not known.
PartialShape = tuple[int | None, ...] | None

_RENAMED = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
_FIELDS = {
    **{"float32": "float_val", "float64": "double_val", "float16": "half_val", "bfloat16": "half_val"},
    **{name: f"{name}_val" for name in ("int64", "uint32", "uint64", "bool")},
}


def type_name(number: int) -> str:
    """As NumPy has it, if it does. A quantized type is its integers."""
    name = TYPE_NAMES.get(number - REFERENCE if number > REFERENCE else number, f"number {number}")
    return _RENAMED.get(name, name.removeprefix("Q").lower())


def dtype(name: object) -> DType:
    if not isinstance(name, str) or name not in ALL_DTYPES:
        raise UnsupportedError(f"element type {name}")
    return element_type(name)


def shape(message: Message) -> tuple[int, ...] | None:
    return None if message.unknown_rank else tuple(dim.size for dim in message.dim)


def partial_shape(attribute: object) -> PartialShape:
    if attribute is None:
        return None
    if not isinstance(attribute, tuple) or not all(type(size) is int for size in attribute):
        raise Error(f"{attribute!r} is not a shape")
    return tuple(None if size < 0 else size for size in attribute)


def array(message: Message) -> Array:
    kind, sizes = dtype(type_name(message.dtype)), [dim.size for dim in message.tensor_shape.dim]
    if min(sizes, default=0) < 0:
        raise Error(f"a constant cannot have the shape {sizes}")
    type, count = plausible(TensorType(kind, sizes)), math.prod(sizes)
    if content := message.tensor_content:
        if len(content) != type.nbytes:
            raise Error(f"a constant of {type} needs {type.nbytes} bytes, but has {len(content)}")
        is_bool = kind.kind == "b"
        return (np.frombuffer(content, np.uint8) != 0 if is_bool else np.frombuffer(content, kind)).reshape(sizes)
    field = _FIELDS.get(kind.name, "int_val")
    listed = getattr(message, field)
    if len(listed) > count:
        raise Error(f"a constant of {type} has {len(listed)} values")
    values = np.array(list(listed) or [0], np.int32 if field in ("int_val", "half_val") else kind)
    values = values.astype(np.uint16).view(kind) if field == "half_val" else values.astype(kind)
    # The last value repeats.
    if len(values) == 1:
        return np.broadcast_to(values[0], sizes)
    return np.pad(values, (0, count - len(values)), "edge").reshape(sizes)
