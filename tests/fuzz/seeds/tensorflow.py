import numpy as np

from benchmarks import store
from opsmith.formats.tensorflow.schema import SCHEMA
from tests.formats.tensorflow import test_control
from tests.formats.tensorflow.models import F32, I32, Net, Shape
from tests.formats.tensorflow.test_reader import TEXT
from tests.support import normal

SHARED = store.SHARED / "models/tensorflow"


def message():
    return SCHEMA.new("GraphDef")


def seeds():
    rng = np.random.default_rng(0)
    x, weight = normal(rng, 3, 1, 2), normal(rng, 2, 2)
    ragged, array, flow = test_control.ragged(normal(rng, 2, 3))
    ragged.TensorArrayConcatV3(array, flow)
    recurrent, choices = test_control.recurrent(x, weight)[0], test_control.choices()[0]
    nets = [windows(rng), images(rng), moves(rng), indexing(rng), recurrent, choices, ragged]
    nets += [
        test_control.nested_loops()[0],
        test_control.functional_recurrent(x, weight)[0],
        test_control.functions()[0],
    ]
    return [*(net.content() for net in nets), TEXT.encode(), counting().content(text=True)]


def more_seeds():
    return [path.read_bytes() for path in SHARED.glob("fsrcnn*.pb")]


def counting():
    net = Net()
    test_control.counted(net, 3, lambda _, x: [net.Square(x)], net.input([1.0, 2.0]))
    return net


def windows(rng):
    net, ones = Net(), [1] * 4
    x = net.SpaceToBatchND(net.input(normal(rng, 1, 6, 6, 2), [0]), [2, 2], [[1, 1], [2, 0]])
    x = net.DepthwiseConv2dNative(x, normal(rng, 2, 2, 2, 1), strides=ones, padding="VALID")
    x = net.Transpose(net.BatchToSpaceND(x, [2, 2], [[0, 0], [0, 1]]), [0, 3, 1, 2])
    first = {"data_format": "NCHW", "padding": "SAME", "strides": [1, 1, 2, 2]}
    x = net.BiasAdd(net.Conv2D(x, normal(rng, 2, 1, 2, 2), dilations=ones, **first), [1.0, 2.0], data_format="NCHW")
    x = net.FusedBatchNormV3(x, *np.ones((4, 2), F32), is_training=False, epsilon=0.1, data_format="NCHW")
    y = net.MaxPool(net.Relu6(x), ksize=[1, 1, 2, 2], **first)
    y = net.Conv2DBackpropInput(net.Shape(x), normal(rng, 2, 2, 2, 2), y, **first)
    y = net.AvgPool(net.LRN(y, depth_radius=1, alpha=0.5), ksize=[1, 2, 1, 1], strides=ones, padding="VALID")
    net.Softmax(net.MatMul(net.Reshape(y, [-1, 3]), normal(rng, 2, 3), transpose_b=True))
    return net


def images(rng):
    net = Net(producer=0)
    x = net.FakeQuantWithMinMaxVars(net.Placeholder(dtype=F32), -1.0, 2.0, num_bits=4)
    x = net.ResizeNearestNeighbor(net.ResizeBilinear(x, [4, 2], align_corners=True), [4, 4], half_pixel_centers=True)
    boxes, scores = net.input(normal(rng, 3, 4), [0]), net.Dequantize(np.uint8([1, 2, 3]), 0.0, 9.0, mode="MIN_FIRST")
    picks = net.NonMaxSuppressionV3(boxes, scores, 2, 0.5, 0.0)
    net.CropAndResize(net.SpaceToDepth(x, block_size=2), net.Gather(boxes, picks), net.ZerosLike(picks), [2, 3])
    net.CombinedNonMaxSuppression(net.Reshape(boxes, [1, 3, 1, 4]), normal(rng, 1, 3, 2), 2, 3, 0.5, 0.0)
    return net


def moves(rng):
    net = Net()
    x = net.input(normal(rng, 2, 4, 3), [1])
    short = {"dtype": 19, "tensor_shape": {"dim": [{"size": 3}]}, "half_val": [15360, 16384]}
    x = net.Mul(x, net.Cast(net.Const(value={"tensor": short}, dtype={"type": 19}), DstT=F32))
    masks = {"begin_mask": 4, "ellipsis_mask": 2, "new_axis_mask": 1, "shrink_axis_mask": 0}
    x = net.Squeeze(net.StridedSlice(x, [0, 0, 0], [0, 0, 0], [1, 1, -1], **masks), squeeze_dims=[0])
    x = net.MirrorPad(net.Tile(x, [1, 1, 2]), [[0, 1], [1, 0], [0, 0]], mode="REFLECT")
    parts = net.Unpack(net.Split(2, x, num_split=2)[1], num=3)
    x = net.ConcatV2(net.Slice(parts, [1, 0], [-1, 2]), net.SplitV(parts[2], [1, -1], 0)[1], 1)
    net.EnsureShape(net.ReverseV2(net.PadV2(x, [[1, 0], [0, 1]], 2.0), [0]), shape=Shape([None, 5]))
    return net


def indexing(rng):
    net = Net()
    x, indices = net.input(normal(rng, 2, 3)), net.input([1, 0])
    best = net.TopKV2(net.Select(net.Less(indices, 1), x, net.Cumsum(x, 1, reverse=True)), 2)
    hot = net.OneHot(net.FloorMod(best[1], net.Size(x)), 3, 1.0, 0.0, axis=1)
    y = net.Einsum(
        net.BatchMatMulV2(hot, best, adj_y=True), net.GatherV2(x, indices, 0, batch_dims=0), equation="abc,cb->a"
    )
    net.ArgMax(net.Mean(net.ScatterNd(net.ExpandDims(indices, 1), y, [3]), [0], keep_dims=True), 0, output_type=I32)
    net.UnsortedSegmentSum(net.Fill([2], net.PlaceholderWithDefault(1.0)), net.Unique(indices)[1], 2)
    net.MatrixBandPart(net.BroadcastTo(net.Range(1.0, 4.0, 1.5), [2, 2]), 0, -1)
    return net
