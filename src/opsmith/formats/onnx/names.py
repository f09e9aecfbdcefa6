"""How ONNX spells text, domains and element types."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import DType

_DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.DOUBLE: np.dtype(np.float64),
    TensorProto.FLOAT16: np.dtype(np.float16),
    TensorProto.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    TensorProto.BOOL: np.dtype(np.bool_),
    TensorProto.INT8: np.dtype(np.int8),
    TensorProto.INT16: np.dtype(np.int16),
    TensorProto.INT32: np.dtype(np.int32),
    TensorProto.INT64: np.dtype(np.int64),
    TensorProto.UINT8: np.dtype(np.uint8),
    TensorProto.UINT16: np.dtype(np.uint16),
    TensorProto.UINT32: np.dtype(np.uint32),
    TensorProto.UINT64: np.dtype(np.uint64),
}


def dtype(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if code and code in TensorProto.DataType.values():
        raise UnsupportedError(f"element type {TensorProto.DataType.Name(code).lower()}")
    raise Error(f"{code} is not the number of an element type")


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def domain(field: str | bytes) -> str:
    """The default domain has two names, of which this gives the empty one."""
    return "" if field == "ai.onnx" else text(field)
