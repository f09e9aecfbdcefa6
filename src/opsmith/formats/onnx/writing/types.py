"""The types of inputs and outputs, as the file declares them."""

import onnx
from onnx import helper

from opsmith.formats.onnx import names
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Dim
from opsmith.ir.types import TensorType


def type_proto(type: TensorType, is_named: bool = False) -> onnx.TypeProto:
    """Only the model's own inputs and outputs name their free sizes: inside a loop, one name may mean many."""

    def dimension(size: Dim | None) -> int | str | None:
        if size is None or isinstance(size, int):
            return size
        return size.name if is_named else None

    if not isinstance(type, ContainerType):
        return helper.make_tensor_type_proto(names.code(type.dtype), list(map(dimension, type.shape)))
    shape = None if type.sizes is None or type.is_empty else list(map(dimension, type.sizes))
    inner = helper.make_tensor_type_proto(names.code(type.element), shape)
    inner = helper.make_sequence_type_proto(inner) if type.is_list else inner
    return helper.make_optional_type_proto(inner) if type.is_optional else inner
