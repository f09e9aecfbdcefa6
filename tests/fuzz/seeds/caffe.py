import numpy as np
from google.protobuf import text_format

from opsmith.formats.caffe.schema import SCHEMA
from tests.formats.caffe import test_detection, test_reader
from tests.formats.caffe.models import Net, single
from tests.formats.models import floats, normal


def message():
    return SCHEMA.new("Net")


def seeds():
    """Each as a binary file and as text, with its weights inside."""
    fields = "code_type: CENTER_SIZE nms_param { nms_threshold: 0.4 top_k: 9 } keep_top_k: 5 confidence_threshold: 0.3"
    detector = test_detection.detector(np.random.default_rng(0), 1, 3, fields)
    nets = [net.message() for net in (windows(), elements(), moves(), recurrent(), detector, test_reader.training())]
    for layer in nets[-1].layer:
        layer.ClearField("skipped_")
    nets.append(test_reader.old_message())
    texts = [text_format.MessageToString(net, use_short_repeated_primitives=True).encode() for net in nets]
    return [*(net.SerializeToString() for net in nets), *texts]


def windows():
    net = Net()
    x = net.input(normal(1, 2, 7, 6))
    y = net.Convolution(x, "num_output: 2 kernel_size: 2 pad: 1 group: 2 dilation: 2", normal(2, 1, 2, 2), normal(2))
    net.BatchNorm(y, "eps: 0.01", normal(2), floats(1, 2), floats(3), tops=[y])
    net.Scale(y, "bias_term: true", normal(2), normal(2), tops=[y])
    y = net.Pooling(net.PReLU(y, normal(2)), "pool: AVE kernel_size: 3 stride: 2 pad: 1")
    fields = "num_output: 2 kernel_h: 2 kernel_w: 1 stride: 2 bias_term: false"
    y = net.Deconvolution(net.LRN(y, "local_size: 3"), fields, normal(2, 2, 2, 1))
    y = net.Eltwise(net.Crop(y, x, "offset: 1"), x, "coeff: [1, -2]")
    net.Pooling(net.Interp(net.Upsample(y, "scale: 2"), "zoom_factor: 2"), "kernel_size: 1 stride: 3", tops="ab")
    net.Softmax(net.InnerProduct(net.SPP(y, "pyramid_height: 2"), "num_output: 2", normal(2, 10), normal(2)))
    return net


def elements():
    net = Net()
    x = y = net.input(normal(2, 2, 3, 2))
    for kind in "AbsVal", "BNLL", "Sigmoid", "TanH", "ReLU6", "MVN":
        y = net.layer(kind, y)
    y = net.Exp(net.Power(net.Log(net.ELU(y, "alpha: 2"), "base: 2 shift: 3"), "power: 3 scale: 2"), "scale: 0.1")
    y = net.Clip(net.Swish(net.Normalize(y, "across_spatial: false", floats(2)), "beta: 2"), "min: 0 max: 2")
    y = net.Axpy(net.Reduction(x, "operation: ASUM axis: 2"), net.Bias(y, "axis: 2", normal(3)), x)
    net.ArgMax(net.LRN(net.Threshold(y, "threshold: 1"), "norm_region: WITHIN_CHANNEL"), "top_k: 2 out_max_val: true")
    return net


def moves():
    net = Net()
    x = net.input(normal(2, 4, 3, 2))
    first, second = net.Slice(net.ShuffleChannel(x, "group: 2"), "axis: 2 slice_point: 1", tops="ab")
    y = net.Concat(net.Tile(first, "axis: 2 tiles: 2"), second, "axis: 2")
    y = net.Reshape(net.Flatten(net.Permute(y, "order: [0, 3]"), "axis: 2"), "shape { dim: [0, -1, 4] }")
    rows = net.Parameter("shape { dim: 2 }", floats(1, 0))
    net.BatchReindex(y, rows)
    net.Embed(rows, "num_output: 2 input_dim: 2", normal(2, 2), normal(2))
    net.ROIPooling(x, net.input(normal(2, 5)), "pooled_h: 2 pooled_w: 1 spatial_scale: 0.5")
    return net


def recurrent():
    net = single(
        "LSTM", [normal(3, 1, 2), normal(3, 1)], "num_output: 2", normal(8, 2), normal(8), normal(8, 2), name="h"
    )
    net.RNN("h", "x1", "num_output: 1", normal(1, 2), *[normal(1)] * 4)
    return net
