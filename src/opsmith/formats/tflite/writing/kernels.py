"""What LiteRT's builtin kernels take, and the version of its operator that each case needs."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import TensorType

# Element types, each with its version unless that is 1. A `q` marks quantized ones.
_COMPUTING = {
    "ADD": "float32 int32 int64:4 quint8 qint8:2 qint16:3",
    "SUB": "float32 int32 int64:4 quint8 qint8:2 qint16:5",
    "MUL": "float32 int32 int64:5 quint8 qint8:2 qint16:4",
    "DIV": "float32 int32 quint8 qint16",
    "SQUARED_DIFFERENCE": "float32 int32 qint8:2",
    "FLOOR_DIV": "int32",
    "FLOOR_MOD": "float32 int32 int64",
    "NEG": "float32 int32 int64",
    "ABS": "float32 int32:5 qint8:2 qint16:3",
    "SIGN": "float32 int32:2",
    "POW": "float32 int32",
    "ATAN2 CEIL COS ELU FLOOR ROUND SIN CONV_3D NON_MAX_SUPPRESSION_V4": "float32",
    "EXP LOG SQRT": "float32 qint8:2 qint16:2",
    "RSQRT": "float32 qint8:2 qint16:3",
    "GELU": "float32 quint8:2 qint8:2",
    "PRELU": "float32 quint8 qint8 qint16",
    "HARD_SWISH RELU_0_TO_1 RELU_N1_TO_1": "float32 quint8 qint8",
    "LEAKY_RELU": "float32 quint8 qint8 qint16:2",
    "RELU": "float32 quint8:2 qint8:2 qint16:3",
    "RELU6 LOGISTIC TANH SOFTMAX MEAN AVERAGE_POOL_2D MAX_POOL_2D": "float32 quint8 qint8:2 qint16:3",
    "LOG_SOFTMAX L2_NORMALIZATION": "float32 quint8 qint8:2",
    "RESIZE_BILINEAR": "float32 quint8 qint8:2 qint16:4",
    "SUM": "float32 int32 int64 quint8 qint8:2 qint16:2",
    "REDUCE_PROD": "float32 int32 int64 qint8:2 qint16:2",
    "CUMSUM": "float32 int32 int64",
    "CONV_2D": "float32 quint8 qint8:3 qint16:4",
    "DEPTHWISE_CONV_2D": "float32 quint8 qint8:3 qint16:5",
    "TRANSPOSE_CONV": "float32:3 quint8:3 qint8:3 qint16:3",
    "FULLY_CONNECTED": "float32 quint8 qint8:4 qint16:7",
    "BATCH_MATMUL": "float32 qint8:2 qint16:3",
    "EQUAL NOT_EQUAL": "float32 int32 int64 bool",
    "GREATER GREATER_EQUAL LESS LESS_EQUAL": "float32 int32 int64",
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY WHERE": "bool",
    "BITWISE_XOR RIGHT_SHIFT": "int8 uint8 int16 uint16 int32 uint32",
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM": "float32 int32",
    "RANGE": "int32",
    "QUANTIZE": "float32 quint8 qint8 qint16:2",
    "DEQUANTIZE": "quint8 qint8:2 qint16:3 float16:3",
}
# These work on the stored numbers, quantized or not.
_MOVING = {
    "CAST": "float32 int32 int64 bool uint8 int16 uint32:2 int8:3 uint16:4 float16:5 float64:5 int4:6 bfloat16:7",
    "TRANSPOSE": "float32 int32 int64 uint8 int8:2 bool:3 int16:5",
    "STRIDED_SLICE": "float32 int32 int64 uint8 int16 int8:2 bool:3",
    "CONCATENATION": "float32 int32 int64 bool uint8 int8:2 int16:3",
    "PAD PADV2 REDUCE_MAX REDUCE_MIN MIRROR_PAD": "float32 int32 int64 uint8 int8:2 int16:3",
    "MAXIMUM MINIMUM": "float32 int32 int64 uint8 int8:2 int16:4",
    "BROADCAST_TO": "float32:2 int32:2 int64:2 bool:2 uint8:2 int8:3 int16:3",
    "GATHER": "float32 int32 int64 uint8 int8:2 bool:3 int16:4",
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": "float32 int32 int64 uint8 int8:2",
    "RESIZE_NEAREST_NEIGHBOR": "float32 uint8 int8:2 int16:4",
    "SELECT_V2": "float32 int32 int64 bool uint8 int8 int16",
    "ARG_MAX ARG_MIN": "float32 int32 uint8 int8:2",
    "TOPK_V2": "float32 int32 int64 uint8 int8:2 int16:3",
    "DYNAMIC_UPDATE_SLICE": "float32 int32 int64 bool int8",
}
_MOST_AXES = {
    "ADD SUB MUL TRANSPOSE": 6,
    "DIV MAXIMUM MINIMUM SELECT_V2 STRIDED_SLICE PAD PADV2 BATCH_MATMUL": 5,
    "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR": 4,
    "ATAN2 BITWISE_XOR FLOOR_DIV FLOOR_MOD POW PRELU RIGHT_SHIFT SQUARED_DIFFERENCE L2_NORMALIZATION": 4,
}
WIDE_SOFTMAX = Quantization(2**-16, -(2**15))  # the int16 that SOFTMAX can make of 8 bits
_DECIDING_INPUT = {"TRANSPOSE_CONV": 2, "SELECT_V2": 1}  # whose type picks the kernel, if not the first
_FIVE_AXES = {"TRANSPOSE": 4, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4, "SUB": 3, "DIV": 2, "MAXIMUM": 3, "MINIMUM": 3}


def _each(table: Mapping[str, Any]) -> dict[str, Any]:
    return {kind: entry for kinds, entry in table.items() for kind in kinds.split()}


MOVES = frozenset(_each(_MOVING))
MOST_AXES: Mapping[str, int] = _each(_MOST_AXES)
VERSIONS = {
    kind: {name: int(version or 1) for name, _, version in (word.partition(":") for word in entry.split())}
    for kind, entry in _each(_COMPUTING | _MOVING).items()
}


def check(kind: str, inputs: Sequence[Value], outputs: Sequence[TensorType]) -> None:
    """Refuse what no kernel takes. An operator that is not listed here, such as RESHAPE, takes any type."""
    if kind not in VERSIONS:
        return
    x = deciding(kind, inputs).type
    for type in (x, *outputs) if kind == "CAST" else (x,):
        if _name(kind, type) not in VERSIONS[kind]:
            raise UnsupportedError(f"element type {type.dtype.name}")
    if (rank := max(type.rank for type in (x, *outputs))) > MOST_AXES.get(kind, rank):
        raise UnsupportedError(f"more than {MOST_AXES[kind]} axes")
    if kind in MOVES or kind == "DEQUANTIZE":
        return
    for type in (x,) if kind == "SOFTMAX" and outputs[0].quantization == WIDE_SOFTMAX else (x, *outputs):
        if type.quantization and type.quantization.axis is not None:
            raise UnsupportedError("scales along an axis")
        if type.quantization and type.dtype.itemsize == 2 and type.quantization.zero_point:
            raise UnsupportedError("a zero point in 16 bits")
        if type.quantization and kind != "QUANTIZE" and type.dtype != x.dtype:
            raise UnsupportedError(f"{x.dtype.name} that becomes {type.dtype.name}")


def deciding(kind: str, inputs: Sequence[Any]) -> Any:
    return inputs[_DECIDING_INPUT.get(kind, 0)]


def version(kind: str, inputs: Sequence[Any], outputs: Sequence[Value], options: Mapping[str, Any]) -> int:
    """The lowest that has every feature which this node uses."""
    if kind not in VERSIONS:
        return 1
    x, y = deciding(kind, inputs), outputs[0]
    features = [
        (True, VERSIONS[kind][_name(kind, x.type)]),
        (kind in ("CAST", "QUANTIZE"), VERSIONS[kind].get(_name(kind, y.type), 1)),
        (y.rank > 4, _FIVE_AXES.get(kind, 1)),
        (kind == "TRANSPOSE" and y.rank > 5, 6),
        (kind == "CONV_2D" and x.shape[-1] != inputs[1].shape[-1], 6),
        (kind == "DEPTHWISE_CONV_2D" and options["dilation_h"] * options["dilation_w"] > 1, 2),
        (kind == "TRANSPOSE_CONV" and "activation" in options, 4),
        ("bias_type" in options, {"CONV_2D": 8, "TRANSPOSE_CONV": 5, "FULLY_CONNECTED": 11}.get(kind, 1)),
        (kind == "FULLY_CONNECTED" and options["keep_dims"], 5),
        (kind == "MUL" and y.type.quantization is not None and _gain(inputs, y) >= 1, 3),
        (kind == "DEQUANTIZE" and x.type.quantization is not None and x.type.quantization.axis is not None, 5),
        (kind.startswith("RESIZE") and options["half_pixel_centers"], 3),
        (kind == "RESIZE_NEAREST_NEIGHBOR" and options["align_corners"], 3),
    ]
    return max(number for is_used, number in features if is_used)


def _gain(factors: Sequence[Any], y: Any) -> float:
    return float(factors[0].type.quantization.scale * factors[1].type.quantization.scale / y.type.quantization.scale)


def _name(kind: str, type: TensorType) -> str:
    return f"q{type.dtype.name}" if type.quantization and kind not in MOVES else type.dtype.name
