"""The types of a graph's inputs, from what the file declares and what the caller says."""

from collections.abc import Mapping

import onnx

from opsmith.formats.cuts import GivenShape
from opsmith.formats.limits import plausible
from opsmith.formats.onnx import names
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import DType, TensorType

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


class InputShapes:
    """Settles all inputs together, since they may share a free dimension."""

    def __init__(self, declared: Mapping[str, GivenShape | None], given: Mapping[str, GivenShape]) -> None:
        self._declared, self._given = declared, given
        self._taken = {size for shape in (*declared.values(), *given.values()) for size in shape or ()}
        self._replacements: dict[str, int | str] = {}
        for name, shape in given.items():
            own = declared.get(name)
            if own is not None and len(own) != len(shape):
                raise Error(f"input {name!r} has {len(own)} dimensions, {_show(own)}, but was given {_show(shape)}")
            for old, new in zip(own or (), shape, strict=False):
                if isinstance(old, str) and new is not None:
                    self._replacements.setdefault(old, new)

    def type(self, name: str, dtype: DType) -> TensorType:
        own, given = self._declared.get(name), self._given.get(name)
        if own is None and given is None:
            raise Error(f"the file gives it no shape; give one, as in inputs={{{name!r}: (1, 3, 224, 224)}}")
        shape = []
        for axis in range(len(own or given or ())):
            size = given[axis] if given else None
            if size is None and own:
                size = own[axis]
                size = self._replacements.get(size, size) if isinstance(size, str) else size
            shape.append(self._fresh(f"{name}_{axis}") if size is None else size)
        return plausible(TensorType(dtype, shape))

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return None if dim.dim_value == -1 else dim.dim_value
    return None if dim.dim_param in _PLACEHOLDERS else names.text(dim.dim_param)


def _show(shape: GivenShape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
