"""The parts of the file format that are read, in the notation of `tables.py`."""

TABLES = {
    "Model": "version:u32 operator_codes:[Code] subgraphs:[Subgraph] description:str buffers:[Buffer] - "
    "metadata:[Metadata] signatures:[Signature]",
    "Metadata": "name:str buffer:u32",
    "Code": "old_number:i8 custom_name:str version:i32=1 number:i32",
    "Subgraph": "tensors:[Tensor] inputs:[i32] outputs:[i32] operators:[Operator] name:str",
    "Buffer": "data:[u8] offset:u64 size:u64",
    "Signature": "inputs:[Alias] outputs:[Alias] key:str - subgraph:u32",
    "Alias": "name:str tensor:u32",
    "Operator": "code:u32 inputs:[i32] outputs:[i32] options_tag:u8 options:union custom_options:[u8] - - "
    "intermediates:[i32] custom_offset:u64 custom_size:u64 later_options_tag:u8 later_options:union",
    "Tensor": "shape:[i32] type:Type buffer:u32 name:str quantization:Quantization is_variable:bool sparsity:Sparsity "
    "shape_signature:[i32] - - external_buffer:u32",
    "Quantization": "- - scales:[f32] zero_points:[i64] scheme:Scheme - axis:i32",
    "Sparsity": "order:[i32] blocked_axes:[i32] levels:[Level]",
    "Level": "is_compressed:bool size:i32 segments_tag:u8 segments:union indices_tag:u8 indices:union",
}
INDEX_VECTORS = {1: "values:[i32]", 2: "values:[u16]", 3: "values:[u8]"}

# The names in the order of their numbers. Those of element types are NumPy's.
_ENUMS = {
    "Type": "float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource "
    "variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2",
    "Scheme": "affine custom blockwise multi-axis",
    "Padding": "SAME VALID",
    "Activation": "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT",
    "Mirror": "REFLECT SYMMETRIC",
}
ENUMS = {name: members.split() for name, members in _ENUMS.items()}

_ACTIVATION = "activation:Activation"
_WINDOW = "padding:Padding stride_w:i32 stride_h:i32"
_DILATIONS = "dilation_w:i32=1 dilation_h:i32=1"
_CLIPS = f"{_ACTIVATION} cell_clip:f32 projection_clip:f32"
_ASYMMETRIC = "asymmetric_inputs:bool"

# For operators, the tag of their options in the union, and the fields. What the tensors tell anyway is left out.
_OPTIONS = {
    "CONV_2D": (1, f"{_WINDOW} {_ACTIVATION} {_DILATIONS}"),
    "DEPTHWISE_CONV_2D": (2, f"{_WINDOW} - {_ACTIVATION} {_DILATIONS}"),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": (5, f"{_WINDOW} window_w:i32 window_h:i32 {_ACTIVATION}"),
    "SVDF": (6, f"rank:i32 {_ACTIVATION} {_ASYMMETRIC}"),
    "RNN": (7, f"{_ACTIVATION} {_ASYMMETRIC}"),
    "FULLY_CONNECTED": (8, f"{_ACTIVATION} shuffled_weights:bool keep_dims:bool {_ASYMMETRIC} - quant_spec:[u8]"),
    "SOFTMAX": (9, "beta:f32"),
    "CONCATENATION": (10, f"axis:i32 {_ACTIVATION}"),
    "ADD": (11, f"{_ACTIVATION} power_of_two_scales:bool=1"),
    "L2_NORMALIZATION": (12, _ACTIVATION),
    "LOCAL_RESPONSE_NORMALIZATION": (13, "radius:i32 bias:f32 alpha:f32 beta:f32"),
    "LSTM": (14, f"{_CLIPS} is_basic:bool {_ASYMMETRIC}"),
    "RESIZE_BILINEAR": (15, "- - align_corners:bool half_pixel_centers:bool"),
    "RESHAPE": (17, "new_shape:[i32]"),
    "SPACE_TO_DEPTH": (19, "block_size:i32"),
    "MUL": (21, _ACTIVATION),
    "GATHER": (23, "axis:i32 batch_dims:i32"),
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": (27, "keep_dims:bool"),
    "SUB": (28, f"{_ACTIVATION} power_of_two_scales:bool=1"),
    "DIV": (29, _ACTIVATION),
    "SQUEEZE": (30, "axes:[i32]"),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (31, f"time_major:bool {_ACTIVATION} {_ASYMMETRIC}"),
    "STRIDED_SLICE": (
        32,
        "begin_mask:i32 end_mask:i32 ellipsis_mask:i32 new_axis_mask:i32 shrink_mask:i32 offset:bool",
    ),
    "TRANSPOSE_CONV": (49, f"{_WINDOW} {_ACTIVATION}"),
    "FAKE_QUANT": (58, "min:f32 max:f32 bits:i32 narrow_range:bool"),
    "PACK": (59, "- axis:i32"),
    "ONE_HOT": (61, "axis:i32"),
    "UNPACK": (64, "- axis:i32"),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (69, f"{_CLIPS} merge_outputs:bool time_major:bool=1 {_ASYMMETRIC}"),
    "BIDIRECTIONAL_SEQUENCE_RNN": (70, f"time_major:bool {_ACTIVATION} merge_outputs:bool {_ASYMMETRIC}"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (71, f"{_CLIPS} time_major:bool {_ASYMMETRIC}"),
    "RESIZE_NEAREST_NEIGHBOR": (74, "align_corners:bool half_pixel_centers:bool"),
    "LEAKY_RELU": (75, "alpha:f32"),
    "MIRROR_PAD": (77, "mode:Mirror"),
    "REVERSE_SEQUENCE": (87, "sequence_axis:i32 batch_axis:i32"),
    "IF": (92, "then_subgraph:i32 else_subgraph:i32"),
    "WHILE": (93, "condition_subgraph:i32 body_subgraph:i32"),
    "DEPTH_TO_SPACE": (94, "block_size:i32"),
    "BATCH_MATMUL": (101, f"transpose_a:bool transpose_b:bool {_ASYMMETRIC}"),
    "CUMSUM": (102, "exclusive:bool reverse:bool"),
    "CALL_ONCE": (103, "init_subgraph:i32"),
    "CONV_3D CONV_3D_TRANSPOSE": (
        106,
        f"padding:Padding stride_d:i32 stride_w:i32 stride_h:i32 {_ACTIVATION} dilation_d:i32=1 {_DILATIONS}",
    ),
    "VAR_HANDLE": (111, "container:str shared_name:str"),
    "BUCKETIZE": (115, "boundaries:[f32]"),
    "GELU": (116, "approximate:bool"),
}
OPTIONS = {name: options for names, options in _OPTIONS.items() for name in names.split()}
LATER_OPTIONS = {"STABLEHLO_COMPOSITE": (21, "- decomposition_subgraph:i32")}  # in a second union

_OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH
    SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL
    FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL
    REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
    STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT
    STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
OPERATORS = _OPERATORS.split()  # in the order of their numbers
