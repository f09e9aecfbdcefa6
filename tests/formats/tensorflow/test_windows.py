"""Convolution, pooling, normalisation and resizing, against PyTorch and the specification."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import kinds
from tests.formats.tensorflow.models import Net
from tests.support import integers, normal, pick

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def first(x):
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def last(x):
    return np.moveaxis(np.asarray(x), 1, -1)


def same(size, stride, reach):
    total = max((-(-size // stride) - 1) * stride + reach - size, 0)
    return total // 2, total - total // 2


def convolved(x, weight, pads, strides=1, dilations=1, groups=1):
    """Of NHWC by HWIO."""
    x, weight = first(np.pad(x, [(0, 0), *pads, (0, 0)])), first(weight).swapaxes(0, 1)
    weight = torch.tensor(np.moveaxis(weight, -1, 1).copy())
    function = getattr(functional, f"conv{x.ndim - 2}d")
    return last(function(torch.tensor(x), weight, None, strides, 0, dilations, groups))


class Layout:
    """NHWC or NCHW, by chance."""

    def __init__(self, rng):
        self.name = pick(rng, ["NHWC", "NCHW"])
        self.of = first if self.name == "NCHW" else np.asarray

    def each(self, space, fill=1):
        return [fill, fill, *space] if self.name == "NCHW" else [fill, *space, fill]


@pytest.mark.seeds(16)
def test_convolution(rng):
    net, layout, x = Net(), Layout(rng), normal(rng, 2, 9, 8, 4)
    taps, strides, dilations = integers(rng, 1, 3, 2), integers(rng, 1, 3, 2), integers(rng, 1, 2, 2)
    padding, groups = pick(rng, ["SAME", "VALID", "EXPLICIT"]), pick(rng, [1, 2, 4])
    pads = [same(*it) for it in zip((9, 8), strides, (np.array(taps) - 1) * dilations + 1, strict=True)]
    pads = {"SAME": pads, "VALID": [(0, 0)] * 2, "EXPLICIT": [(2, 0), (1, 3)]}[padding]
    stated = np.ravel(layout.each(pads, (0, 0))).tolist() if padding == "EXPLICIT" else []
    weight, bias = normal(rng, *taps, 4 // groups, 8), normal(rng, 8)
    y = net.node(
        "DepthwiseConv2dNative" if groups == 4 else "Conv2D",
        net.input(layout.of(x), free=pick(rng, [(), (0, 2)])),
        weight.reshape(*taps, 4, 2) if groups == 4 else weight,
        **{"strides": layout.each(strides), "dilations": layout.each(dilations), "explicit_paddings": stated},
        **{"padding": padding, "data_format": layout.name, "use_cudnn_on_gpu": True},
    )
    expected = convolved(x, weight, pads, strides, dilations, groups) + bias
    net.check({net.BiasAdd(y, bias, data_format=layout.name): layout.of(expected)})


@pytest.mark.seeds(8)
def test_transposed_convolution(rng):
    net, layout, space = Net(), Layout(rng), integers(rng, 5, 8, 2)
    taps, strides, padding = integers(rng, 1, 4, 2), integers(rng, 1, 3, 2), pick(rng, ["SAME", "VALID"])
    pads = list(map(same, space, strides, taps)) if padding == "SAME" else [(0, 0)] * 2
    image, weight = normal(rng, 2, *space, 3), normal(rng, *taps, 3, 4)
    x = convolved(image, weight, pads, strides)
    kernel = torch.tensor(weight).permute(3, 2, 0, 1)
    whole = last(functional.conv_transpose2d(torch.tensor(first(x)), kernel, stride=strides))
    expected = np.pad(whole, [(0, 0), (0, 2), (0, 2), (0, 0)])[:, pads[0][0] :, pads[1][0] :][:, : space[0], : space[1]]
    shape = net.Shape(net.input(layout.of(image), free=pick(rng, [(), (0, 2)])))
    settings = {"strides": layout.each(strides), "padding": padding, "data_format": layout.name}
    net.check({net.Conv2DBackpropInput(shape, weight, net.input(layout.of(x)), **settings): layout.of(expected)})


@pytest.mark.seeds(8)
def test_pooling_leaves_the_padding_out(rng):
    net, layout, x = Net(), Layout(rng), normal(rng, 2, 7, 6, 3)
    taps, strides, padding = integers(rng, 1, 3, 2), integers(rng, 1, 3, 2), pick(rng, ["SAME", "VALID"])
    pads = list(map(same, (7, 6), strides, taps)) if padding == "SAME" else [(0, 0)] * 2
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, (1, 2))[:, :: strides[0], :: strides[1]]
    given, sizes = net.input(layout.of(x)), {"ksize": layout.each(taps), "strides": layout.each(strides)}
    settings = {"padding": padding, "data_format": layout.name}
    net.check(
        {
            net.MaxPool(given, **sizes, **settings): layout.of(np.nanmax(windows, (4, 5))),
            net.MaxPoolV2(given, *sizes.values(), **settings): layout.of(np.nanmax(windows, (4, 5))),
            net.AvgPool(given, **sizes, **settings): layout.of(np.nanmean(windows, (4, 5))),
        }
    )


def test_three_spatial_axes(rng):
    net, x, weight = Net(), normal(rng, 1, 4, 5, 6, 2), normal(rng, 2, 3, 1, 2, 3)
    given, settings = net.input(x), {"strides": [1, 1, 2, 1, 1], "padding": "VALID"}
    pooled = last(functional.max_pool3d(torch.tensor(first(x)), 2, (1, 2, 1)))
    net.check(
        {
            net.Conv3D(given, weight, **settings): convolved(x, weight, [(0, 0)] * 3, (1, 2, 1)),
            net.MaxPool3D(given, ksize=[1, 2, 2, 2, 1], **settings): pooled,
        }
    )


def atrous(net, x, weight, rates, pads, kind="Conv2D"):
    """As `tf.nn.with_space_to_batch` writes it, with the pads worked out from the input's shape."""
    space = net.StridedSlice(net.Shape(x), [1], [1 + len(rates)], [1])
    extra = net.FloorMod(net.Sub(rates, net.FloorMod(net.Add(space, np.sum(pads, 1, np.int32)), rates)), rates)
    crops = net.Pack([0] * len(rates), extra, axis=1)
    y = net.SpaceToBatchND(x, rates, net.Add(crops, pads))
    y = net.node(kind, y if len(rates) == 2 else net.ExpandDims(y, -3), weight, strides=[1] * 4, padding="VALID")
    return net.BatchToSpaceND(y if len(rates) == 2 else net.Squeeze(y, squeeze_dims=[-3]), rates, crops)


@pytest.mark.parametrize("free", [(), (0, 1, 2)])
@pytest.mark.parametrize("kind", ["Conv2D", "DepthwiseConv2dNative"])
def test_space_to_batch_becomes_a_dilation(rng, kind, free):
    net, x, weight, pads = Net(), normal(rng, 2, 7, 8, 3), normal(rng, 3, 2, 3, 2), [(2, 2), (1, 2)]
    y = atrous(net, net.input(x, free), weight, [2, 3], pads, kind)
    weight, groups = (weight, 1) if kind == "Conv2D" else (weight.reshape(3, 2, 1, 6), 3)
    net.check({y: convolved(x, weight, pads, 1, (2, 3), groups)})
    assert kinds(net.load()) == ["Conv"]


def test_so_it_does_along_one_axis(rng):
    net, x, weight = Net(), normal(rng, 2, 11, 3), normal(rng, 1, 2, 3, 5)
    y = atrous(net, net.input(x, [1]), weight, [4], [(4, 0)])
    net.check({y: convolved(x, weight[0], [(4, 0)], 1, 4)})
    assert "Transpose" not in kinds(net.load())


def test_crops_beyond_the_pads_and_a_convolution_that_is_not_plain(rng):
    net, x, weight = Net(), normal(rng, 1, 8, 8, 2), normal(rng, 2, 2, 2, 3)
    blocks = net.SpaceToBatchND(net.input(x), [2, 2], [[0, 0], [0, 0]])
    valid, padded = (net.Conv2D(blocks, weight, strides=[1] * 4, padding=padding) for padding in ("VALID", "SAME"))
    net.check(
        {
            net.BatchToSpaceND(valid, [2, 2], [[1, 0], [0, 2]]): convolved(x, weight, [(0, 0)] * 2, 1, 2)[:, 1:, :-2],
            net.BatchToSpaceND(padded, [2, 2], [[0, 0], [0, 0]]): convolved(x, weight, [(0, 2)] * 2, 1, 2),
        }
    )


@pytest.mark.parametrize("kind", ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
@pytest.mark.parametrize("training", [{}, {"is_training": False}])
@pytest.mark.seeds(2)
def test_fused_batch_norm(rng, kind, training):
    net, layout, x = Net(), Layout(rng), normal(rng, 2, 3, 4, 5)
    scale, bias, mean, variance = *normal(rng, 3, 5), rng.random(5, np.float32)
    y = net.node(kind, net.input(layout.of(x)), scale, bias, mean, variance, data_format=layout.name, **training)
    running = [torch.tensor(it) for it in (mean, variance, scale, bias)]
    expected = functional.batch_norm(torch.tensor(first(x)), *running, training=not training, momentum=1.0, eps=1e-4)
    net.check({y: layout.of(last(expected)), y[1]: running[0].numpy(), y[2]: running[1].numpy()})


def test_older_normalisations(rng):
    net, x, (mean, bias, scale) = Net(), normal(rng, 1, 2, 3, 6), normal(rng, 3, 6)
    given, variance = net.input(x), rng.random(6, np.float32)
    response = functional.local_response_norm(torch.tensor(first(x)), 5, 0.3 * 5, 0.75, 2.0)
    expected = {net.LRN(given, depth_radius=2, alpha=0.3, beta=0.75, bias=2.0): last(response)}
    for scales in False, True:
        settings = {"variance_epsilon": 0.5, "scale_after_normalization": scales}
        y = net.BatchNormWithGlobalNormalization(given, mean, variance, bias, scale, **settings)
        expected[y] = (x - mean) / np.sqrt(variance + 0.5) * (scale if scales else 1) + bias
    net.check(expected)


def test_resizing(rng):
    net, x = Net(), normal(rng, 2, 4, 5, 3)
    given, image = net.input(x, (1, 2)), torch.tensor(first(x))
    doubled = net.Mul(net.Slice(net.Shape(given), [1], [2]), 2)
    centred, cornered = (
        functional.interpolate(image, (7, 3), mode="bilinear", align_corners=it) for it in (False, True)
    )
    net.check(
        {
            net.ResizeBilinear(given, [7, 3], half_pixel_centers=True): last(centred),
            net.ResizeBilinear(given, [7, 3], align_corners=True): last(cornered),
            net.ResizeBilinear(np.uint8([0, 4]).reshape(1, 1, 2, 1), [1, 4]): [[[[0.0], [2.0], [4.0], [4.0]]]],
            net.ResizeNearestNeighbor(given, doubled): x.repeat(2, 1).repeat(2, 2),
        }
    )


@pytest.mark.parametrize("batch", [1, 2])
def test_crop_and_resize(rng, batch):
    net, x, images = Net(), normal(rng, batch, 6, 7, 2), [0, batch - 1, 0]
    boxes = np.float32([[0.1, 0.2, 0.9, 0.7], [0.8, -0.3, 0.1, 1.2], [0, 0, 1, 1]])
    rows, columns = (np.linspace(boxes[:, n], boxes[:, n + 2], count, axis=1) for n, count in ((0, 3), (1, 5)))
    grid = np.stack(np.broadcast_arrays(columns[:, None], rows[:, :, None]), -1) * 2 - 1
    inputs, expected = (net.input(x), net.input(boxes, [0]), net.input(images, [0]), [3, 5]), {}
    for method in "bilinear", "nearest":
        y = functional.grid_sample(torch.tensor(first(x[images])), torch.tensor(grid + 1e-6), method, "border", True)
        y = np.where((abs(grid) <= 1).all(-1, keepdims=True), last(y), -2)
        expected[net.CropAndResize(*inputs, method=method, extrapolation_value=-2.0)] = y
    net.check(expected)
    with pytest.raises(opsmith.Error, match="a box is in no image"):
        net.run(*expected, feed={inputs[2]: [0, batch, 0]})


def test_patches(rng):
    net, x = Net(), normal(rng, 2, 6, 5, 3)
    settings = {"ksizes": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1], "padding": "SAME"}
    padded = functional.pad(torch.tensor(first(x)), (*same(5, 1, 3), *same(6, 2, 3)))
    columns = functional.unfold(padded, (3, 2), dilation=(1, 2), stride=(2, 1)).reshape(2, 3, 6, 3, 5)
    expected = columns.permute(0, 3, 4, 2, 1).reshape(2, 3, 5, 18).numpy()
    net.check({net.ExtractImagePatches(net.input(x, [1, 2]), **settings): expected})


def test_bicubic_resizing(rng):
    """PyTorch's filter with `antialias` is TensorFlow's with half-pixel centres, when the image grows."""
    net, x = Net(), normal(rng, 1, 4, 5, 2)
    for own, theirs in ("align_corners", "align_corners"), ("half_pixel_centers", "antialias"):
        expected = functional.interpolate(torch.tensor(first(x)), (7, 9), mode="bicubic", **{theirs: True})
        net.check({net.ResizeBicubic(net.input(x), [7, 9], **{own: True}): last(expected)})
