"""The types of a graph's inputs, as the file declares them."""

import onnx

from opsmith.formats.cuts import GivenShape
from opsmith.formats.onnx import names
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import DType

# Exporters write these for any size that they do not know, so two of them need not be equal.
_PLACEHOLDERS = ("", "?", "*", "None", "-1")


def declared_dtype(type: onnx.TypeProto | None) -> DType | None:
    kind = None if type is None else type.WhichOneof("value")
    if kind not in (None, "tensor_type"):
        raise UnsupportedError(str(kind).replace("_", " "))
    return names.dtype(type.tensor_type.elem_type) if type is not None and type.tensor_type.elem_type else None


def is_container(type: onnx.TypeProto | None) -> bool:
    return type is not None and type.WhichOneof("value") in ("sequence_type", "optional_type")


def has_rank(type: onnx.TypeProto) -> bool:
    return is_container(type) or declared_shape(type) is not None


def declared_container(type: onnx.TypeProto, is_optional: bool = False) -> ContainerType:
    if type.HasField("optional_type") and not is_optional:
        return declared_container(type.optional_type.elem_type, is_optional=True)
    is_list = type.HasField("sequence_type")
    inner = type.sequence_type.elem_type if is_list else type
    if (dtype := declared_dtype(inner)) is None:
        raise Error("the file gives it no element type")
    # A list's sizes are often those of its first member alone, and a scalar's shape is written for any.
    shape = declared_shape(inner)
    if is_list:
        return ContainerType(dtype, (None,) * len(shape) if shape else None, is_optional=is_optional)
    sizes = None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)
    return ContainerType(dtype, sizes, is_list=False, is_optional=True)


def declared_shape(type: onnx.TypeProto | None) -> GivenShape | None:
    if type is None or not type.tensor_type.HasField("shape"):
        return None
    return [_dimension(dim) for dim in type.tensor_type.shape.dim]


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return None if dim.dim_value == -1 else dim.dim_value
    return None if dim.dim_param in _PLACEHOLDERS else names.text(dim.dim_param)
