"""The tables of an .armnn file, in the notation of `formats/tables.py`. Releases have only ever appended to them."""

from typing import NamedTuple

ENUMS = {
    name: tuple(values.split())
    for name, values in {
        "DataType": "Float16 Float32 QuantisedAsymm8 Signed32 Boolean QuantisedSymm16 QAsymmU8 QSymmS16 QAsymmS8"
        " QSymmS8 Signed64",
        "Layout": "NHWC NCHW NDHWC NCDHW",
        "Activation": "Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square Elu HardSwish Gelu",
        "Unary": "Abs Rsqrt Sqrt Exp Neg LogicalNot Log Sin Ceil",
        "Binary": "Add Div Maximum Minimum Mul Sub SqDiff Power FloorDiv",
        "Logical": "LogicalAnd LogicalOr",
        "Comparison": "Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
        "Extreme": "Min Max",
        "Reduction": "Sum Max Mean Min Prod",
        "Pooling": "Max Average L2",
        "Rounding": "Floor Ceiling",
        "PoolPadding": "IgnoreValue Exclude",
        "PadMode": "Constant Reflect Symmetric",
        "Resizing": "NearestNeighbor Bilinear",
        "NormRegion": "Across Within",
        "NormMethod": "LocalBrightness LocalContrast",
        "Scatter": "Update Add Sub Max Min",
    }.items()
}

# Of two names for one type, the later is written.
DTYPES = {
    "Float16": "float16", "Float32": "float32", "QuantisedAsymm8": "uint8", "Signed32": "int32", "Boolean": "bool",
    "QuantisedSymm16": "int16", "QAsymmU8": "uint8", "QSymmS16": "int16", "QSymmS8": "int8", "QAsymmS8": "int8",
    "Signed64": "int64",
}  # fmt: skip

# A constant's bits are integers of its elements' width: the union's tag and table, by that width.
CONSTANT_DATA = {1: (1, "bits:[u8]"), 2: (2, "bits:[i16]"), 4: (3, "bits:[i32]"), 8: (4, "bits:[i64]")}

KNOWN_RANK, SCALAR = 1, 2  # a `dimensionality`; 0 is an unknown rank
SOFTMAX_SCALE = 1 / 256  # what Arm NN gives a Softmax of uint8 as it loads a network, whatever the file says
MOST_AXES = 5


def _constants(names: str) -> str:
    return " ".join(f"{name}:Constant" for name in names.split())


# For the gates input, forget, cell and output: Weights, Recurrent weights, Bias, Peephole and the Norm's weights.
_GATES = "Wf Wc Wo Rf Rc Ro Bf Bc Bo Wi Ri"

TABLES = {
    "Graph": "layers:[AnyLayer] inputs:[i32] outputs:[i32] versions:Versions",
    "Versions": "binding_ids:u32 weights_layout:u32 constants_as_inputs:u32",
    "AnyLayer": "tag:u8 layer:union",
    "Base": "index:u32 name:str type:u32 inputs:[InputSlot] outputs:[OutputSlot]",
    "Bound": "base:Base id:i32",
    "InputSlot": "index:u32 source:u32*2 is_overridden:bool info:Info",
    "OutputSlot": "index:u32 info:Info",
    "Info": "shape:[u32] type:DataType scale:f32=1 offset:i32 scales:[f32] axis:u32 dimensionality:u32=1"
    " is_known:[bool] is_constant:bool",
    "Constant": "info:Info tag:u8 data:union",
    "Vector": "values:[u32]",
    "Origins": "axis:u32 count:u32 rank:u32 origins:[Vector]",
    "LstmWeights": _constants(f"{_GATES} Pi Bi projection projection_bias Pf Po Ni Nf Nc No"),
    "QLstmWeights": _constants(f"{_GATES} Bi projection projection_bias Pi Pf Po Ni Nf Nc No"),
    "QuantizedLstmWeights": _constants("Wi Wf Wc Wo Ri Rf Rc Ro Bi Bf Bc Bo"),
}


class Kind(NamedTuple):
    tag: int  # in the union of layers
    type: int  # what the layer itself says, which is not always right
    settings: str | None = None  # its descriptor
    rest: str = ""  # the fields after that


_PADS = "left:u32 right:u32 top:u32 bottom:u32"
_STRIDES = "stride_x:u32 stride_y:u32"
_CONV = f"{_PADS} {_STRIDES} dilation_x:u32=1 dilation_y:u32=1 has_bias:bool layout:Layout=1"
_POOL_END = "rounding:Rounding padding:PoolPadding layout:Layout"
_WEIGHTS = _constants("weight bias")
_LSTM_PARTS = "is_coupled:bool=1 has_peepholes:bool has_projection:bool has_norms:bool"
_LSTM = f"activation:u32 cell_clip:f32 projection_clip:f32 {_LSTM_PARTS}"
_SAMPLING = "layout:Layout align_corners:bool half_pixel_centers:bool"

KINDS = {
    "Activation": Kind(1, 9, "function:Activation a:f32 b:f32"),
    "Addition": Kind(2, 0),
    "BatchToSpaceNd": Kind(3, 14, "blocks:[u32] crops:[u32] layout:Layout"),
    "BatchNormalization": Kind(4, 23, "epsilon:f32 layout:Layout", _constants("mean variance beta gamma")),
    "Constant": Kind(5, 12, None, _constants("value")),
    "Convolution2d": Kind(6, 7, _CONV, _WEIGHTS),
    "DepthwiseConvolution2d": Kind(7, 8, _CONV, _WEIGHTS),
    "FullyConnected": Kind(8, 11, "has_bias:bool is_transposed:bool has_constant_weight:bool=1", _WEIGHTS),
    "Input": Kind(9, 1),
    "Multiplication": Kind(10, 2),
    "Output": Kind(11, 3),
    "Permute": Kind(12, 10, "order:[u32]"),
    "Pooling2d": Kind(13, 4, f"function:Pooling {_PADS} window_x:u32 window_y:u32 {_STRIDES} {_POOL_END}"),
    "Reshape": Kind(14, 5, "shape:[i32]"),
    "Softmax": Kind(15, 6, "beta:f32 axis:i32=-1"),
    "SpaceToBatchNd": Kind(16, 13, "blocks:[u32] pads:[u32] layout:Layout"),
    "Division": Kind(17, 15),
    "Minimum": Kind(18, 16),
    "Equal": Kind(19, 17),
    "Maximum": Kind(20, 18),
    "Normalization": Kind(
        21, 19, "region:NormRegion method:NormMethod size:u32 alpha:f32 beta:f32 k:f32 layout:Layout=1"
    ),
    "Pad": Kind(22, 20, "pads:[u32] value:f32 mode:PadMode"),
    "Rsqrt": Kind(23, 21),
    "Floor": Kind(24, 22),
    "Greater": Kind(25, 24),
    "ResizeBilinear": Kind(26, 25, f"width:u32 height:u32 {_SAMPLING}"),
    "Subtraction": Kind(27, 26),
    "StridedSlice": Kind(
        28,
        27,
        "begin:[i32] end:[i32] strides:[i32] begin_mask:i32 end_mask:i32 shrink_mask:i32 ellipsis_mask:i32"
        " new_axis_mask:i32 layout:Layout",
    ),
    "Gather": Kind(29, 28, "axis:i32"),
    "Mean": Kind(30, 29, "axes:[i32] keep_dims:bool"),
    "Merger": Kind(31, 30, TABLES["Origins"]),
    "L2Normalization": Kind(32, 31, "layout:Layout=1 epsilon:f32=1e-12"),
    "Splitter": Kind(33, 32, "views:Origins sizes:[Vector] has_axis:bool axis:i32"),
    "DetectionPostProcess": Kind(
        34,
        33,
        "max_detections:u32 max_classes_per_detection:u32 detections_per_class:u32 nms_score_threshold:f32"
        " nms_iou_threshold:f32 num_classes:u32 use_regular_nms:bool x_scale:f32 y_scale:f32 w_scale:f32 h_scale:f32",
        _constants("anchors"),
    ),
    "Lstm": Kind(35, 34, _LSTM, "weights:LstmWeights"),
    "QuantizedLstm": Kind(36, 45, None, "weights:QuantizedLstmWeights"),
    "Quantize": Kind(37, 35),
    "Dequantize": Kind(38, 36),
    "Merge": Kind(39, 37),
    "Switch": Kind(40, 38),
    "Concat": Kind(41, 39, TABLES["Origins"]),
    "SpaceToDepth": Kind(42, 40, "block:u32 layout:Layout"),
    "Prelu": Kind(43, 41),
    "TransposeConvolution2d": Kind(44, 42, f"{_PADS} {_STRIDES} has_bias:bool layout:Layout=1", _WEIGHTS),
    "Resize": Kind(45, 43, f"height:u32 width:u32 method:Resizing {_SAMPLING}"),
    "Stack": Kind(46, 44, "axis:i32 count:u32 shape:[u32]"),
    "Abs": Kind(47, 46),
    "ArgMinMax": Kind(48, 47, "function:Extreme axis:i32"),
    "Slice": Kind(49, 48, "begin:[u32] size:[u32]"),
    "DepthToSpace": Kind(50, 49, "block:u32 layout:Layout"),
    "InstanceNormalization": Kind(51, 50, "gamma:f32 beta:f32 epsilon:f32 layout:Layout"),
    "LogSoftmax": Kind(52, 51, "beta:f32=1 axis:i32=-1"),
    "Comparison": Kind(53, 52, "function:Comparison"),
    "StandIn": Kind(54, 53, "- -"),
    "ElementwiseUnary": Kind(55, 54, "function:Unary"),
    "Transpose": Kind(56, 55, "order:[u32]"),
    "QLstm": Kind(
        57,
        56,
        f"{_LSTM_PARTS} cell_clip:f32 projection_clip:f32 input_scale:f32 forget_scale:f32 cell_scale:f32"
        " output_scale:f32 hidden_offset:i32 hidden_scale:f32",
        "weights:QLstmWeights",
    ),
    "Fill": Kind(58, 57, "value:f32"),
    "Rank": Kind(59, 58),
    "LogicalBinary": Kind(60, 59, "function:Logical"),
    "Reduce": Kind(61, 60, "keep_dims:bool axes:[i32] function:Reduction"),
    "Cast": Kind(62, 61),
    "Shape": Kind(63, 62),
    "UnidirectionalSequenceLstm": Kind(64, 63, f"{_LSTM} is_time_major:bool", "weights:LstmWeights"),
    "ChannelShuffle": Kind(65, 64, "axis:i32 groups:u32"),
    "Convolution3d": Kind(
        66,
        65,
        f"{_PADS} front:u32 back:u32 {_STRIDES} stride_z:u32 dilation_x:u32=1 dilation_y:u32=1 dilation_z:u32=1"
        " has_bias:bool layout:Layout=2",
    ),
    "Pooling3d": Kind(
        67,
        66,
        f"function:Pooling {_PADS} front:u32 back:u32 window_x:u32 window_y:u32 window_z:u32 {_STRIDES} stride_z:u32"
        f" {_POOL_END}",
    ),
    "GatherNd": Kind(68, 67),
    "BatchMatMul": Kind(
        69, 68, "transpose_x:bool transpose_y:bool adjoint_x:bool adjoint_y:bool layout_x:Layout=1 layout_y:Layout=1"
    ),
    "ElementwiseBinary": Kind(70, 69, "function:Binary"),
    "ReverseV2": Kind(71, 70),
    "Tile": Kind(72, 71, "repeats:[u32]"),
    "ScatterNd": Kind(73, 72, "function:Scatter has_input:bool=1 axis:i32 has_axis:bool"),
}
TABLES |= {f"{name}Settings": kind.settings for name, kind in KINDS.items() if kind.settings}

# The fields for the pads of each spatial axis, outermost first. A 2-D window has the last two.
SIDES = {"z": ("front", "back"), "y": ("top", "bottom"), "x": ("left", "right")}


def description(name: str) -> str:
    """That of a layer's own table."""
    if name in ("Input", "Output"):
        return "bound:Bound"
    return f"base:Base {f'settings:{name}Settings' if KINDS[name].settings else ''} {KINDS[name].rest}"
