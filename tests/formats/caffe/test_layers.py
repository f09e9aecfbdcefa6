"""Each layer gives what OpenCV does or, where that lacks it or departs from Caffe, Caffe's formula in NumPy."""

import numpy as np
import pytest

import opsmith
from tests.formats.caffe.models import Net, check, load, single
from tests.formats.models import BOTH, floats, normal, positive
from tests.support import integers, pick

X, Y, ROWS = normal(2, 4, 5, 6), normal(2, 4, 5, 6, seed=1), normal(2, 4)
C = normal(4)[:, None, None]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def centred(x, axes):
    return x - x.mean(axes, keepdims=True)


# A layer's type, its bottoms, then its parameters and weights.
AS_OPENCV = [
    ("AbsVal", X),
    ("BNLL", X),
    ("Sigmoid", X, "engine: CAFFE"),
    ("TanH", X),
    ("ReLU", X),
    ("ReLU", X, "negative_slope: 0.2"),
    ("ReLU6", 5 * X),
    ("ELU", X, "alpha: 0.5"),
    ("PReLU", X, normal(4)),
    ("PReLU", X, "channel_shared: true", floats(0.3)),
    ("PReLU", ROWS, normal(4)),
    ("Power", positive(2, 3), "power: 1.5 scale: 2 shift: 0.5"),
    ("Power", X, "scale: -1"),
    ("Exp", X, "base: 2 scale: 0.5 shift: 1"),
    ("Exp", X),
    ("Dropout", X, "dropout_ratio: 0.4"),
    ("Dropout", X, "dropout_ratio: 0.4 scale_train: false"),
    ("Eltwise", [X, Y]),
    ("Eltwise", [X, Y, X * Y], "coeff: 1 coeff: -1 coeff: 0.5"),
    ("Eltwise", [X, Y], "operation: PROD"),
    ("Eltwise", [X, Y, -Y], "operation: MAX"),
    ("Scale", X, normal(4)),
    ("Scale", X, "bias_term: true filler { value: 1 }", normal(4), positive(4)),
    ("Scale", X, "axis: 2 num_axes: 2", normal(5, 6)),
    ("Scale", [X, ROWS], "axis: 0"),
    ("BatchNorm", X, "eps: 0.01", normal(4), positive(4), floats(3)),
    ("BatchNorm", X, "eps: 0.5", normal(4), positive(4), floats(0)),
    ("BatchNorm", X, "scale_bias: true", normal(4), positive(4), floats(2), normal(4, seed=1), normal(4, seed=2)),
    ("LRN", X, "local_size: 3 alpha: 0.7"),
    ("LRN", X, "local_size: 3 alpha: 2 beta: 0.6 norm_region: WITHIN_CHANNEL"),
    ("MVN", X),
    ("MVN", X, "across_channels: true normalize_variance: false"),
    ("Normalize", X, "across_spatial: false channel_shared: false", normal(4)),
    ("Normalize", X, floats(20)),
    ("Softmax", X),
    ("Softmax", X, "axis: -1"),
    ("InnerProduct", X, "num_output: 3", normal(3, 120), normal(3)),
    ("InnerProduct", X, "num_output: 3 axis: 2 bias_term: false", normal(3, 30)),
    ("Convolution", X, "num_output: 6 kernel_size: 3 pad: 1 group: 2", normal(6, 2, 3, 3), normal(6)),
    ("Convolution", X, "num_output: 2 kernel_size: [2, 3] dilation: 2 bias_term: false", normal(2, 4, 2, 3)),
    ("ConvolutionDepthwise", X, "num_output: 4 group: 4 kernel_size: 2", normal(4, 1, 2, 2), normal(4)),
    ("Deconvolution", X, "num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2", normal(4, 3, 4, 4), normal(6)),
    ("Pooling", X, "pool: AVE global_pooling: true"),
    ("Pooling", X, "pool: MAX global_pooling: true"),
    (
        "ROIPooling",
        [X, floats(1, 0, 1, 9, 7, 0, 2, 2, 5, 4).reshape(2, 5)],
        "pooled_h: 2 pooled_w: 3 spatial_scale: 0.5",
    ),
    ("Concat", [X, Y]),
    ("Concat", [X, Y[:, :, :2]], "axis: -2"),
    ("Crop", [X, normal(2, 4, 2, 3)], "offset: 1"),
    ("Crop", [X, normal(1, 2, 2, 3)], "axis: 1 offset: [2, 0, 3]"),
    ("Flatten", X),
    ("Flatten", X, "axis: 1 end_axis: -2"),
    ("Reshape", X, "shape { dim: [0, -1, 3] }"),
    ("Reshape", X, "shape { dim: [2, 2] } axis: 1 num_axes: 1"),
    ("Permute", X, "order: [0, 2, 3, 1]"),
]
# The same, with the result at the end.
BY_HAND = [
    ("Clip", X, "min: -0.5 max: 1", X.clip(-0.5, 1)),
    ("Swish", X, "beta: 2", X * sigmoid(2 * X)),
    ("Threshold", X, "threshold: 0.25", X > 0.25),
    ("Log", abs(X), "base: 10 scale: 2 shift: 1", np.log10(2 * abs(X) + 1)),
    ("Power", X, "power: 0", np.ones_like(X)),
    ("Axpy", [ROWS[:, :, None, None], X, Y], ROWS[:, :, None, None] * X + Y),
    ("Bias", X, C.ravel(), X + C),
    ("Bias", X, "axis: -2 num_axes: -1", Y[0, 0], X + Y[0, 0]),
    ("Bias", [X, ROWS], "axis: 0", X + ROWS[:, :, None, None]),
    ("Scale", X, "num_axes: 0", np.float32(3), 3 * X),
    ("Scale", [X, C.ravel()], "bias_term: true", ROWS[0], X * C + ROWS[0, :, None, None]),
    ("BatchNorm", X, "use_global_stats: false eps: 0", centred(X, (0, 2, 3)) / X.std((0, 2, 3), keepdims=True)),
    ("BatchNorm", ROWS[0], "eps: 1", floats(2), floats(6), floats(2), (ROWS[0] - 1) / 2),
    ("MVN", X, "eps: 0.5", centred(X, (2, 3)) / (X.std((2, 3), keepdims=True) + 0.5)),
    ("LRN", X, "local_size: 1 k: 2", X * (2 + X * X) ** -0.75),
    ("LRN", X, "local_size: 1 k: 2 norm_region: WITHIN_CHANNEL", X * (1 + X * X) ** -0.75),
    ("Reduction", X, "axis: 2", X.sum((2, 3))),
    ("Reduction", X, "operation: MEAN coeff: 2", 2 * X.mean()),
    ("Reduction", X, "operation: ASUM axis: -1", abs(X).sum(3)),
    ("Reduction", X, "operation: SUMSQ axis: 1", (X * X).sum((1, 2, 3))),
    ("ArgMax", X, "axis: 1", X.argmax(1, keepdims=True)),
    ("ArgMax", X, "axis: -1 top_k: 2 out_max_val: true", np.sort(X)[..., :-3:-1]),
    ("ArgMax", floats(7, 1, 7, 3)[None], [[[2]]]),
    (
        "ArgMax",
        floats(7, 1, 7, 3).reshape(1, 1, 2, 2),
        "top_k: 3 out_max_val: true",
        [[[[2], [0], [3]], [[7], [7], [3]]]],
    ),
    ("InnerProduct", ROWS, "num_output: 5 transpose: true bias_term: false", X[0, :, :, 0], ROWS @ X[0, :, :, 0]),
    ("Embed", floats(1, 0, 1), "input_dim: 2 num_output: 4", ROWS, C.ravel(), ROWS[[1, 0, 1]] + C.ravel()),
    ("Convolution", floats(1, 2, 4)[None, None], "num_output: 1 kernel_size: 2", [[[1, 10]]], [0.5], [[[21.5, 42.5]]]),
    ("Convolution", X[None], "num_output: 1 kernel_size: 1 bias_term: false", [1, -1], (X[0] - X[1])[None, None]),
    ("ConvolutionDepthwise", X, "num_output: 4 kernel_size: 1 bias_term: false", C[:, None], X * C),
    (
        "Pooling",
        X[..., :4, :4],
        "kernel_size: 3 stride: 2 round_mode: FLOOR",
        X[..., :3, :3].max((2, 3), keepdims=True),
    ),
    ("SPP", X, "pyramid_height: 1", X.max((2, 3), keepdims=True)),
    ("Concat", [X, Y], "concat_dim: 0", np.concatenate([X, Y])),
    ("Reshape", X, "shape { dim: 1 } axis: -1", X[..., None]),
    ("Permute", X, "order: 2", X.transpose(2, 0, 1, 3)),
    ("Tile", X, "axis: 2 tiles: 3", np.tile(X, (3, 1))),
    ("ShuffleChannel", X, "group: 2", X[:, [0, 2, 1, 3]]),
    ("BatchReindex", [X, floats(1, 1, 0)], X[[1, 1, 0]]),
    ("Upsample", X, "scale: 3", X.repeat(3, 2).repeat(3, 3)),
    ("Interp", floats(0, 4, 8, 0).reshape(1, 1, 2, 2), "zoom_factor: 2", [[[[0, 2, 4], [4, 3, 2], [8, 4, 0]]]]),
    ("Interp", X[..., :5], "shrink_factor: 2", X[..., ::2, :5:2]),
    ("Interp", X, "height: 2 width: 2 pad_beg: -1", X[..., 1::3, 1::4]),
    ("Interp", [X, Y[..., :2, :2]], X[..., ::4, ::5]),
]


def identifier(case):
    return "-".join(it.replace(" ", "") for it in case if isinstance(it, str))


@pytest.mark.parametrize("case", AS_OPENCV, ids=identifier)
def test_as_opencv(case):
    check(single(*case))


@pytest.mark.parametrize("case", BY_HAND, ids=identifier)
def test_by_hand(case):
    check(single(*case[:-1]), case[-1])


@pytest.mark.sampled(0.12)
@pytest.mark.parametrize("case", [*((*case, None) for case in AS_OPENCV), *BY_HAND], ids=identifier)
def test_natively_with_a_free_batch(case):
    check(single(*case[:-1]), *[case[-1]] * (case[-1] is not None), backends=["cpu"], free=[0])


@pytest.mark.seeds(30)
def test_pooling_rounds_and_divides_as_caffe_does(rng):
    window = integers(rng, 1, 4, 2)
    strides, pads = ([int(rng.integers(low, taps + low)) for taps in window] for low in (1, 0))
    sizes = zip(("kernel", "stride", "pad"), (window, strides, pads), strict=True)
    fields = [f"{stem}_{side}: {size}" for stem, pair in sizes for side, size in zip("hw", pair, strict=True)]
    fields += [f"pool: {pick(rng, ['MAX', 'AVE'])}", pick(rng, ["", "", "ceil_mode: false"])]
    check(single("Pooling", normal(1, 2, *integers(rng, 4, 9, 2)), " ".join(fields)), free=pick(rng, [(), (2, 3)]))


@pytest.mark.parametrize("free", [(), (2, 3)])
def test_without_padding_a_last_window_may_start_outside(free):
    x, lowest = np.arange(12, dtype="f").reshape(1, 1, 3, 4), np.finfo("f").min
    expected = [[[[0, 2, lowest], [8, 10, lowest]]]]
    check(single("Pooling", x, "kernel_size: 1 stride: 2"), expected, free=free, backends=BOTH)


def test_a_second_top_of_pooling_tells_where_each_maximum_was():
    x = floats(1, 5, 2, 3, 0, 9).reshape(1, 1, 2, 3)
    check(single("Pooling", x, "kernel_size: 2 stride: 2", tops=["y", "mask"]), [[[[5, 9]]]], [[[[1, 5]]]])


def test_a_pyramid_joins_its_levels():
    x = normal(2, 3, 4, 6)
    levels = x.max((2, 3)), x.reshape(2, 3, 2, 2, 2, 3).max((3, 5)).reshape(2, -1)
    check(single("SPP", x, "pyramid_height: 2"), np.concatenate(levels, 1))


@pytest.mark.seeds(12)
def test_convolution_and_deconvolution(rng):
    kind, groups = pick(rng, ["Convolution", "Deconvolution"]), pick(rng, [1, 2])
    window, strides, pads = integers(rng, 2, 4, 2), integers(rng, 1, 3, 2), integers(rng, 0, 1, 2)
    sizes = zip(("kernel", "stride", "pad"), (window, strides, pads), strict=True)
    fields = " ".join(f"{stem}_h: {height} {stem}_w: {width}" for stem, (height, width) in sizes)
    weight = normal(6, 4 // groups, *window) if kind == "Convolution" else normal(4, 6 // groups, *window)
    check(single(kind, X, f"num_output: 6 group: {groups} {fields}", weight, normal(6)), free=pick(rng, [(), (2, 3)]))


def test_several_tops():
    check(single("Slice", X, "axis: 3 slice_point: [1, 4]", tops="abc"), *np.split(X, [1, 4], 3))
    check(single("Slice", X, tops="ab"), *np.split(X, 2, 1), free=[1])
    check(single("Slice", X, "slice_dim: 0", tops="ab"), *np.split(X, 2))
    check(single("Split", X, tops="ab"), X, X, backends=BOTH)
    fields = "num_output: 4 group: 4 kernel_size: 1 bias_term: false"
    check(single("Convolution", [X, Y], fields, C[:, None], tops="ab"), X * C, Y * C)


def test_a_parameter_is_a_constant():
    net = Net()
    net.Eltwise(net.input(ROWS), net.Parameter("shape { dim: [2, 4] }", 2 * ROWS))
    check(net, 3 * ROWS)


@pytest.mark.parametrize(("kind", "has_more"), [("LSTM", False), ("LSTM", True), ("RNN", False), ("RNN", True)])
def test_recurrent_layers_start_again_where_they_are_told(kind, has_more):
    x, goes_on, static = normal(4, 2, 5), floats(1, 0, 1, 1, 0, 1, 1, 1).reshape(4, 2), normal(2, 6)
    width, count = (12, 2) if kind == "LSTM" else (3, 1)
    by_x, bias, by_static, by_hidden = normal(width, 5), normal(width), normal(width, 6), normal(width, 3)
    out, out_bias = normal(3, 3, seed=1), normal(3, seed=1)
    initial = [normal(1, 2, 3, seed=n) * has_more for n in range(count)]
    states, expected = [it[0] for it in initial], []
    for now, flags in zip(x, goes_on[..., None], strict=True):
        sums = now @ by_x.T + bias + has_more * static @ by_static.T + (flags * states[0]) @ by_hidden.T
        if kind == "LSTM":
            i, f, o, g = np.split(sums, 4, 1)
            cell = flags * sigmoid(f) * states[1] + sigmoid(i) * np.tanh(g)
        states = [sigmoid(o) * np.tanh(cell), cell] if kind == "LSTM" else [np.tanh(sums)]
        expected.append(states[0] if kind == "LSTM" else np.tanh(states[0] @ out.T + out_bias))
    weights = [by_x, bias, *[by_static] * has_more, by_hidden, *[out, out_bias] * (kind == "RNN")]
    bottoms, fields = [x, goes_on, *[static, *initial] * has_more], f"num_output: 3 expose_hidden: {has_more}"
    net = single(kind, bottoms, fields, *weights, tops="yhc"[: 1 + count * has_more])
    check(net, expected, *[it[None] for it in states] * has_more, backends=["cpu" if has_more else "ref"], free=[0])


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (("Convolution", X, "kernel_size: 1"), "'num_output' is missing"),
        (("Convolution", X, "num_output: 2"), "no kernel_size"),
        (("Convolution", X, "num_output: 2 kernel_h: 1"), "both kernel_h and kernel_w"),
        (("Convolution", X, "num_output: 3 group: 3 kernel_size: 1"), "4 channels cannot be split into 3"),
        (
            ("Convolution", X, "num_output: 2 kernel_size: 1", normal(4, 2), normal(2)),
            r"\[4, 2\], but it needs \[2, 4,",
        ),
        (("Convolution", X, "num_output: 2 kernel_size: 1", normal(2, 4)), "needs 2 blobs of weights, but has 1"),
        (("InnerProduct", ROWS, "num_output: 2 bias_term: false", ROWS, normal(2)), "takes 1 blobs of weights"),
        (("Pooling", X, "kernel_size: 2 pad: 2"), "smaller than the window"),
        (("Pooling", X, "kernel_size: 2 stride: 0"), "strides must be"),
        (("Pooling", X, "kernel_size: 2 pool: STOCHASTIC"), "Pooling with pool STOCHASTIC"),
        (("Eltwise", [X, X[:1]]), "must have one shape"),
        (("Eltwise", [X, X], "coeff: 1"), "one for each input"),
        (("Scale", [X, ROWS]), "does not fit"),
        (("LRN", X, "local_size: 2"), "must be odd"),
        (("Crop", [X, X], "offset: 1"), "too short"),
        (("Reshape", X, "shape { dim: 7 }"), "cannot be reshaped"),
        (("Tile", X, "tiles: 2000000000"), "too large"),
        (("ReLU", [X, X]), "ReLU with 2 bottoms"),
    ],
    ids=lambda it: it if isinstance(it, str) else it[0],
)
def test_a_wrong_layer_is_named(case, complaint):
    with pytest.raises(opsmith.Error, match=complaint) as caught:
        load(single(*case, name="culprit"))
    assert "'culprit'" in str(caught.value)
