"""The parts of the file format that are read, in the notation of `messages.py`.

A field of type `-` has no bearing on inference. Forks give some fields different numbers: those have numbers from 9000
here, and so are understood only in text.
"""

from opsmith.formats import messages
from opsmith.formats.messages import Message, Schema

# A layer's parameters: the field's number in `layer` and in the old `layers`, the layers that have it, and its content.
PARAMETERS: dict[str, tuple[int, int | None, str, str]] = {
    "argmax_param": (103, 23, "ArgMax", "1:out_max_val:bool 2:top_k:u32 3:axis:i32"),
    "batch_norm_param": (
        139,
        None,
        "BatchNorm",
        "1:use_global_stats:bool 2:moving_average_fraction:- 3:eps:f32 5:scale_filler:- 6:bias_filler:- "
        "7:scale_bias:bool 15:engine:-",
    ),
    "bias_param": (141, None, "Bias", "1:axis:i32 2:num_axes:i32 3:filler:-"),
    "clip_param": (148, None, "Clip", "1:min:f32 2:max:f32"),
    "concat_param": (104, 9, "Concat", "1:concat_dim:u32 2:axis:i32"),
    "convolution_param": (
        106,
        10,
        "Convolution Deconvolution ConvolutionDepthwise DepthwiseConvolution",
        "1:num_output:u32 2:bias_term:bool 3:pad:[u32] 4:kernel_size:[u32] 5:group:u32 6:stride:[u32] "
        "7:weight_filler:- 8:bias_filler:- 9:pad_h:u32 10:pad_w:u32 11:kernel_h:u32 12:kernel_w:u32 13:stride_h:u32 "
        "14:stride_w:u32 15:engine:- 16:axis:i32 17:force_nd_im2col:- 18:dilation:[u32]",
    ),
    "crop_param": (144, None, "Crop", "1:axis:i32 2:offset:[u32]"),
    "detection_output_param": (
        204,
        None,
        "DetectionOutput",
        "1:num_classes:u32 2:share_location:bool 3:background_label_id:i32 4:nms_param:Suppression "
        "5:save_output_param:- 6:code_type:BoxCode 7:keep_top_k:i32 8:variance_encoded_in_target:bool "
        "9:confidence_threshold:f32 10:visualize:- 11:visualize_threshold:- 12:save_file:- 9000:clip:bool "
        "9001:normalized_bbox:bool",
    ),
    "dropout_param": (108, 12, "Dropout", "1:dropout_ratio:f32 2:scale_train:bool"),
    "dummy_data_param": (
        109,
        26,
        "DummyData",
        "1:data_filler:- 2:num:[u32] 3:channels:[u32] 4:height:[u32] 5:width:[u32] 6:shape:[Shape]",
    ),
    "eltwise_param": (110, 24, "Eltwise", "1:operation:Combination 2:coeff:[f32] 3:stable_prod_grad:-"),
    "elu_param": (140, None, "ELU", "1:alpha:f32"),
    "embed_param": (
        137,
        None,
        "Embed",
        "1:num_output:u32 2:input_dim:u32 3:bias_term:bool 4:weight_filler:- 5:bias_filler:-",
    ),
    "exp_param": (111, 41, "Exp", "1:base:f32 2:scale:f32 3:shift:f32"),
    "flatten_param": (135, None, "Flatten", "1:axis:i32 2:end_axis:i32"),
    "inner_product_param": (
        117,
        17,
        "InnerProduct",
        "1:num_output:u32 2:bias_term:bool 3:weight_filler:- 4:bias_filler:- 5:axis:i32 6:transpose:bool",
    ),
    "input_param": (143, None, "Input", "1:shape:[Shape]"),
    "interp_param": (
        9000,
        None,
        "Interp",
        "1:height:i32 2:width:i32 3:zoom_factor:i32 4:shrink_factor:i32 5:pad_beg:i32 6:pad_end:i32",
    ),
    "log_param": (134, None, "Log", "1:base:f32 2:scale:f32 3:shift:f32"),
    "lrn_param": (118, 18, "LRN", "1:local_size:u32 2:alpha:f32 3:beta:f32 4:norm_region:Region 5:k:f32 6:engine:-"),
    "memory_data_param": (119, 22, "MemoryData", "1:batch_size:u32 2:channels:u32 3:height:u32 4:width:u32"),
    "mvn_param": (120, 34, "MVN", "1:normalize_variance:bool 2:across_channels:bool 3:eps:f32"),
    "norm_param": (206, None, "Normalize", "1:across_spatial:bool 2:scale_filler:- 3:channel_shared:bool 4:eps:f32"),
    "parameter_param": (145, None, "Parameter", "1:shape:Shape"),
    "permute_param": (202, None, "Permute", "1:order:[u32]"),
    "pooling_param": (
        121,
        19,
        "Pooling",
        "1:pool:Pool 2:kernel_size:u32 3:stride:u32 4:pad:u32 5:kernel_h:u32 6:kernel_w:u32 7:stride_h:u32 "
        "8:stride_w:u32 9:pad_h:u32 10:pad_w:u32 11:engine:- 12:global_pooling:bool 13:round_mode:Rounding "
        "9000:ceil_mode:bool",
    ),
    "power_param": (122, 21, "Power", "1:power:f32 2:scale:f32 3:shift:f32"),
    "prelu_param": (131, None, "PReLU", "1:filler:- 2:channel_shared:bool"),
    "prior_box_param": (
        203,
        None,
        "PriorBox",
        "1:min_size:[f32] 2:max_size:[f32] 3:aspect_ratio:[f32] 4:flip:bool 5:clip:bool 6:variance:[f32] "
        "7:img_size:u32 8:img_h:u32 9:img_w:u32 10:step:f32 11:step_h:f32 12:step_w:f32 13:offset:f32",
    ),
    "python_param": (130, None, "Python", "1:module:str 2:layer:str 3:param_str:str 4:share_in_parallel:-"),
    "recurrent_param": (
        146,
        None,
        "LSTM RNN",
        "1:num_output:u32 2:weight_filler:- 3:bias_filler:- 4:debug_info:- 5:expose_hidden:bool",
    ),
    "reduction_param": (136, None, "Reduction", "1:operation:Reduction 2:axis:i32 3:coeff:f32"),
    "relu_param": (123, 30, "ReLU", "1:negative_slope:f32 2:engine:-"),
    "reshape_param": (133, None, "Reshape", "1:shape:Shape 2:axis:i32 3:num_axes:i32"),
    "roi_pooling_param": (8266711, None, "ROIPooling", "1:pooled_h:u32 2:pooled_w:u32 3:spatial_scale:f32"),
    "scale_param": (142, None, "Scale", "1:axis:i32 2:num_axes:i32 3:filler:- 4:bias_term:bool 5:bias_filler:-"),
    "shuffle_channel_param": (164, None, "ShuffleChannel", "1:group:u32"),
    "sigmoid_param": (124, 38, "Sigmoid", "1:engine:-"),
    "slice_param": (126, 31, "Slice", "1:slice_dim:u32 2:slice_point:[u32] 3:axis:i32"),
    "softmax_param": (125, 39, "Softmax", "1:engine:- 2:axis:i32"),
    "spp_param": (132, None, "SPP", "1:pyramid_height:u32 2:pool:Pool 6:engine:-"),
    "swish_param": (147, None, "Swish", "1:beta:f32"),
    "tanh_param": (127, 37, "TanH", "1:engine:-"),
    "threshold_param": (128, 25, "Threshold", "1:threshold:f32"),
    "tile_param": (138, None, "Tile", "1:axis:i32 2:tiles:i32"),
    "upsample_param": (9001, None, "Upsample", "1:scale:f32"),
}
PARAMETER_OF = {kind: name for name, (_, _, kinds, _) in PARAMETERS.items() for kind in kinds.split()}

# The old `layers` number their types. These are today's names, and the old ones where they differ by more than case.
_OLD_TYPES = (
    "None Accuracy BNLL Concat Convolution Data Dropout EuclideanLoss=EUCLIDEAN_LOSS Flatten HDF5Data=HDF5_DATA "
    "HDF5Output=HDF5_OUTPUT Im2col ImageData=IMAGE_DATA InfogainLoss=INFOGAIN_LOSS InnerProduct=INNER_PRODUCT LRN "
    "MultinomialLogisticLoss=MULTINOMIAL_LOGISTIC_LOSS Pooling ReLU Sigmoid Softmax SoftmaxWithLoss=SOFTMAX_LOSS Split "
    "TanH WindowData=WINDOW_DATA Eltwise Power SigmoidCrossEntropyLoss=SIGMOID_CROSS_ENTROPY_LOSS HingeLoss=HINGE_LOSS "
    "MemoryData=MEMORY_DATA ArgMax Threshold DummyData=DUMMY_DATA Slice MVN AbsVal Silence "
    "ContrastiveLoss=CONTRASTIVE_LOSS Exp Deconvolution"
)
OLD_KINDS = {word.rpartition("=")[2].upper(): word.partition("=")[0] for word in _OLD_TYPES.split()}

_MESSAGES = {
    "Net": "1:name:- 2:layers:[OldLayer] 3:input:[str] 4:input_dim:[i32] 5:force_backward:- 6:state:State "
    "7:debug_info:- 8:input_shape:[Shape] 100:layer:[Layer]",
    "Layer": "1:name:str 2:type:str 3:bottom:[str] 4:top:[str] 5:loss_weight:[f32] 6:param:[Sharing] "
    "7:blobs:[Blob] 8:include:[Rule] 9:exclude:[Rule] 10:phase:Phase 11:propagate_down:- "
    "100:transform_param:Transform 101:loss_param:- 9002:engine:- "
    + " ".join(f"{new}:{name}:{name}" for name, (new, *_) in PARAMETERS.items()),
    "OldLayer": "1:layer:Nothing 2:bottom:[str] 3:top:[str] 4:name:str 5:type:OldType 6:blobs:[Blob] 7:blobs_lr:- "
    "8:weight_decay:- 32:include:[Rule] 33:exclude:[Rule] 35:loss_weight:- 36:transform_param:Transform "
    "42:loss_param:- 1001:param:- 1002:blob_share_mode:- "
    + " ".join(f"{old}:{name}:{name}" for name, (_, old, *_) in PARAMETERS.items() if old),
    # A file of weights is read for no more than those, so that it may come from any fork.
    "Weights": "2:layers:[OldWeighted] 100:layer:[Weighted]",
    "Weighted": "1:name:str 2:type:str 7:blobs:[Blob]",
    "OldWeighted": "1:layer:OldestWeighted 4:name:str 5:type:OldType 6:blobs:[Blob]",
    "OldestWeighted": "1:name:str 50:blobs:[Blob]",
    "Blob": "1:num:i32 2:channels:i32 3:height:i32 4:width:i32 5:data:[f32] 7:shape:Shape 8:double_data:[f64] "
    "10:raw_data_type:RawType 12:raw_data:bytes",
    "Shape": "1:dim:[i64]",
    "State": "2:level:i32 3:stage:[str]",
    "Rule": "1:phase:Phase 2:min_level:i32 3:max_level:i32 4:stage:[str] 5:not_stage:[str]",
    "Sharing": "1:name:str",
    "Transform": "3:crop_size:u32",
    "Suppression": "1:nms_threshold:f32 2:top_k:i32 3:eta:f32",
    "Nothing": "",
} | {name: fields for name, (*_, fields) in PARAMETERS.items()}
_ENUMS = {
    "BoxCode": "NONE CORNER CENTER_SIZE CORNER_SIZE",
    "Combination": "PROD SUM MAX",
    "OldType": " ".join(OLD_KINDS),
    "Phase": "TRAIN TEST",
    "Pool": "MAX AVE STOCHASTIC",
    "RawType": "DOUBLE FLOAT FLOAT16",
    "Reduction": "NONE SUM ASUM SUMSQ MEAN",
    "Region": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "Rounding": "CEIL FLOOR",
}

SCHEMA = Schema(
    {name: " ".join(it for it in fields.split() if not it.endswith(":-")) for name, fields in _MESSAGES.items()}, _ENUMS
)
_PASSED_OVER = {
    name: {word for it in fields.split() if it.endswith(":-") for word in it.split(":")}
    for name, fields in _MESSAGES.items()
}


def unknown_fields(message: Message) -> list[str]:
    """Those that may matter."""
    return [name for name in messages.unknown_fields(message) if name not in _PASSED_OVER[message.DESCRIPTOR.name]]
