"""NNAPI's numbers for operand types and operations, and the HAL version that brought each."""

from __future__ import annotations

from enum import IntEnum

import numpy as np


class Version(IntEnum):
    """A HAL version. AIDL stands for all that came after 1.3."""

    V1_0 = 0
    V1_1 = 1
    V1_2 = 2
    V1_3 = 3
    AIDL = 4

    def __str__(self) -> str:
        return self.name.removeprefix("V").replace("_", ".")


class OperandType(IntEnum):
    """The type of an operand. The NDK calls SUBGRAPH `MODEL`."""

    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_QUANT16_SYMM = 7
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    FLOAT16 = 10
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT16_ASYMM = 12
    TENSOR_QUANT8_SYMM = 13
    TENSOR_QUANT8_ASYMM_SIGNED = 14
    SUBGRAPH = 15

    @property
    def since(self) -> Version:
        """The first version that has it."""
        if self <= OperandType.TENSOR_QUANT8_ASYMM:
            return Version.V1_0
        return Version.V1_2 if self <= OperandType.TENSOR_QUANT8_SYMM else Version.V1_3

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("TENSOR_")

    @property
    def is_quantized(self) -> bool:
        return self.name.startswith("TENSOR_QUANT")

    @property
    def dtype(self) -> np.dtype:
        """How an element is stored. A SUBGRAPH has no elements, and counts as its uint32 index."""
        return np.dtype(_STORED[self.name.removeprefix("TENSOR_")])


_STORED = {
    "FLOAT32": "float32",
    "FLOAT16": "float16",
    "INT32": "int32",
    "UINT32": "uint32",
    "BOOL": "bool",
    "BOOL8": "bool",
    "QUANT8_ASYMM": "uint8",
    "QUANT8_ASYMM_SIGNED": "int8",
    "QUANT8_SYMM": "int8",
    "QUANT8_SYMM_PER_CHANNEL": "int8",
    "QUANT16_ASYMM": "uint16",
    "QUANT16_SYMM": "int16",
    "SUBGRAPH": "uint32",
}


class OperationType(IntEnum):
    """The kind of an operation."""

    ADD = 0
    AVERAGE_POOL_2D = 1
    CONCATENATION = 2
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEPTH_TO_SPACE = 5
    DEQUANTIZE = 6
    EMBEDDING_LOOKUP = 7
    FLOOR = 8
    FULLY_CONNECTED = 9
    HASHTABLE_LOOKUP = 10
    L2_NORMALIZATION = 11
    L2_POOL_2D = 12
    LOCAL_RESPONSE_NORMALIZATION = 13
    LOGISTIC = 14
    LSH_PROJECTION = 15
    LSTM = 16
    MAX_POOL_2D = 17
    MUL = 18
    RELU = 19
    RELU1 = 20
    RELU6 = 21
    RESHAPE = 22
    RESIZE_BILINEAR = 23
    RNN = 24
    SOFTMAX = 25
    SPACE_TO_DEPTH = 26
    SVDF = 27
    TANH = 28
    BATCH_TO_SPACE_ND = 29
    DIV = 30
    MEAN = 31
    PAD = 32
    SPACE_TO_BATCH_ND = 33
    SQUEEZE = 34
    STRIDED_SLICE = 35
    SUB = 36
    TRANSPOSE = 37
    ABS = 38
    ARGMAX = 39
    ARGMIN = 40
    AXIS_ALIGNED_BBOX_TRANSFORM = 41
    BIDIRECTIONAL_SEQUENCE_LSTM = 42
    BIDIRECTIONAL_SEQUENCE_RNN = 43
    BOX_WITH_NMS_LIMIT = 44
    CAST = 45
    CHANNEL_SHUFFLE = 46
    DETECTION_POSTPROCESSING = 47
    EQUAL = 48
    EXP = 49
    EXPAND_DIMS = 50
    GATHER = 51
    GENERATE_PROPOSALS = 52
    GREATER = 53
    GREATER_EQUAL = 54
    GROUPED_CONV_2D = 55
    HEATMAP_MAX_KEYPOINT = 56
    INSTANCE_NORMALIZATION = 57
    LESS = 58
    LESS_EQUAL = 59
    LOG = 60
    LOGICAL_AND = 61
    LOGICAL_NOT = 62
    LOGICAL_OR = 63
    LOG_SOFTMAX = 64
    MAXIMUM = 65
    MINIMUM = 66
    NEG = 67
    NOT_EQUAL = 68
    PAD_V2 = 69
    POW = 70
    PRELU = 71
    QUANTIZE = 72
    QUANTIZED_16BIT_LSTM = 73
    RANDOM_MULTINOMIAL = 74
    REDUCE_ALL = 75
    REDUCE_ANY = 76
    REDUCE_MAX = 77
    REDUCE_MIN = 78
    REDUCE_PROD = 79
    REDUCE_SUM = 80
    ROI_ALIGN = 81
    ROI_POOLING = 82
    RSQRT = 83
    SELECT = 84
    SIN = 85
    SLICE = 86
    SPLIT = 87
    SQRT = 88
    TILE = 89
    TOPK_V2 = 90
    TRANSPOSE_CONV_2D = 91
    UNIDIRECTIONAL_SEQUENCE_LSTM = 92
    UNIDIRECTIONAL_SEQUENCE_RNN = 93
    RESIZE_NEAREST_NEIGHBOR = 94
    QUANTIZED_LSTM = 95
    IF = 96
    WHILE = 97
    ELU = 98
    HARD_SWISH = 99
    FILL = 100
    RANK = 101
    BATCH_MATMUL = 102
    PACK = 103
    MIRROR_PAD = 104
    REVERSE = 105

    @property
    def since(self) -> Version:
        """The first version that has it. Later ones allow more operand types and inputs."""
        return Version(sum(self > last for last in _LAST_OF_EACH_VERSION))


_LAST_OF_EACH_VERSION = (
    OperationType.TANH,
    OperationType.TRANSPOSE,
    OperationType.RESIZE_NEAREST_NEIGHBOR,
    OperationType.RANK,
)
