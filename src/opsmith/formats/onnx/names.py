"""How ONNX spells text, domains and element types."""

import functools

from onnx import TensorProto

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import STORABLE, DType, element_type

# ONNX's names, in lower case. By name, since an older `onnx` lacks the latest.
_DTYPES = {"float": "float32", "double": "float64", "float8e8m0": "float8_e8m0fnu", "float4e2m1": "float4_e2m1fn"}
_DTYPES |= {"float6e2m3": "float6_e2m3fn", "float6e3m2": "float6_e3m2fn"}
_DTYPES |= {name.replace("_", ""): name for name in STORABLE}


@functools.cache
def dtype(code: int) -> DType:
    if not code or code not in TensorProto.DataType.values():
        raise Error(f"{code} is not the number of an element type")
    if (name := TensorProto.DataType.Name(code).lower()) not in _DTYPES:
        raise UnsupportedError(f"element type {name}")
    return element_type(_DTYPES[name])


@functools.cache
def code(element: DType) -> int:
    """The inverse of `dtype`."""
    for name, number in TensorProto.DataType.items():
        if _DTYPES.get(name.lower()) == element.name:
            return number
    raise UnsupportedError(f"element type {element.name}")


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def domain(field: str | bytes) -> str:
    """The default domain has two names, of which this gives the empty one."""
    return "" if field == "ai.onnx" else text(field)
