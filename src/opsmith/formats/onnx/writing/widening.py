"""Computes in a wider element type, between casts, where ONNX or its runtimes lack an operator for the given one."""

import dataclasses

import numpy as np

from opsmith.formats.onnx import names
from opsmith.formats.onnx.writing.opsets import NEWEST, formal, schema
from opsmith.formats.spelling import TargetNode
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, NARROW, DType, TensorType, working_type

# These never look at an element, or exist to convert it.
_ANY_TYPE = {"Identity", "Cast", "BitCast", "QuantizeLinear", "DequantizeLinear", "Reshape", "If", "Loop"}
_MOVES = {"Transpose", "Slice", "Concat", "Gather", "GatherElements", "GatherND"}
# Operators with kernels for few integer types: int32 and int64, and those listed.
_BYTES = ("int8", "uint8")
_FEW_INTEGERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("ReduceSum", "ReduceProd", "ReduceMean", "CumSum", "CumProd", "Einsum", "Pow"), ()),
    **dict.fromkeys(("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK"), _BYTES),
    **dict.fromkeys(("Max", "Min"), (*_BYTES, "uint32", "uint64")),
    "MatMul": ("uint32", "uint64"),
    "Neg": ("int8", "int16"),
    "Pad": (*_BYTES, "bool", "uint32", "uint64"),
    "Where": ("uint8",),
}
# As int64, the upper half of uint64 is negative. Sums and products wrap alike, but these would go wrong.
_ORDERED = {"ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK", "Pow"}


def widened(node: TargetNode) -> list[TargetNode]:
    found = schema(node.kind, NEWEST)
    if node.kind in _ANY_TYPE or found is None or not found.inputs or not node.inputs:
        return [node]
    place = int(node.kind == "Where")
    main, parameter = node.inputs[place], found.inputs[place].type_str
    if main is None or (wide := _wider(node.kind, main.dtype)) is None:
        return [node]
    before: list[TargetNode] = []
    after: list[TargetNode] = []
    inputs, outputs = list(node.inputs), list(node.outputs)
    for place, x in enumerate(node.inputs):
        is_alike = main.dtype.kind not in "iu" or node.kind == "Pow"  # no index or size has such a type
        if x is not None and x.dtype == main.dtype and (is_alike or formal(found.inputs, place).type_str == parameter):
            if x.data is not None and x.data.size == 1:
                inputs[place] = constant(x.data.astype(wide))
            else:
                inputs[place] = y = Value(TensorType(wide, x.shape))
                before.append(_cast(x, y, node))
    for place, y in enumerate(node.outputs):
        is_alike = main.dtype.kind not in "iub"
        if y.dtype == main.dtype and (is_alike or formal(found.outputs, place).type_str == parameter):
            outputs[place] = Value(TensorType(wide, y.shape))
            after.append(_cast(outputs[place], y, node))
    return [*before, dataclasses.replace(node, inputs=inputs, outputs=outputs), *after]


def _wider(kind: str, dtype: DType) -> DType | None:
    """Runtimes widen float16 by themselves, but not bfloat16."""
    if dtype.name in NARROW:
        return working_type(dtype)
    if dtype.name == "bfloat16":
        return None if kind in _MOVES else FLOAT32
    if dtype.kind not in "iub":
        return None
    if kind in ("MaxPool", "Resize") and dtype.name not in _BYTES and dtype.itemsize < 8:
        return INT32 if kind == "Resize" and dtype.itemsize < 4 else FLOAT64 if kind == "MaxPool" else None
    if kind not in _FEW_INTEGERS or dtype.name in ("int32", "int64", *_FEW_INTEGERS[kind]):
        return None
    if dtype == np.uint64 and kind in _ORDERED:
        return None
    if dtype == BOOL and kind in _ORDERED:
        return np.dtype(np.uint8)  # the largest of no elements must be false
    return INT32 if dtype.itemsize < 4 else INT64


def _cast(x: Value, y: Value, beside: TargetNode) -> TargetNode:
    return TargetNode("Cast", [x], [y], {"to": names.code(y.dtype)}, beside.origins)
