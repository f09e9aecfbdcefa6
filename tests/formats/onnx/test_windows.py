import numpy as np
import pytest

import opsmith
from tests.formats.models import BOTH, Builder, check, compiled, floats, load, normal, single

IMAGE = normal(2, 4, 9, 8)
FREE = ("n", 4, "h", "w")
OTHER_SIZES = [[normal(1, 4, 12, 7)], [normal(3, 4, 5, 13)]]


@pytest.mark.parametrize(
    ("x", "weight", "attributes"),
    [
        ((2, 3, 11), (5, 3, 4), {"strides": [2], "pads": [1, 3]}),
        ((1, 3, 9, 8), (5, 3, 3, 2), {"pads": [0, 1, 2, 3], "dilations": [2, 1], "kernel_shape": [3, 2]}),
        ((1, 6, 9, 8), (4, 3, 3, 2), {"group": 2, "strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((1, 6, 8, 9), (6, 1, 3, 4), {"group": 6, "strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ((1, 3, 9, 8), (5, 3, 1, 2), {"strides": [3, 4], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 5, 6, 7), (3, 2, 2, 3, 4), {"strides": [1, 2, 1], "auto_pad": "VALID"}),
    ],
)
def test_conv(x, weight, attributes):
    check(single("Conv", normal(*x), normal(*weight), normal(weight[0]), opset=7, **attributes))


def test_same_padding_counts_the_dilated_window():
    builder = single(
        "Conv", floats(1, 2, 3, 4)[None, None], floats(1, 10)[None, None], auto_pad="SAME_UPPER", dilations=[3]
    )
    check(builder, expected=[floats(30, 41, 2, 3)[None, None]])


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("taps", [(3, 2), (1, 4)])
def test_same_padding_of_free_sizes(auto_pad, taps):
    builder = single("Conv", IMAGE, normal(5, 4, *taps), shape=FREE, auto_pad=auto_pad, strides=[2, 3])
    check(builder, feeds=OTHER_SIZES)


def test_weights_are_not_copied():
    weight = load(single("Conv", IMAGE, normal(5, 4, 3, 2))).constants()[0].data
    assert weight.shape == (5, 3, 2, 4)
    assert weight.transpose(0, 3, 1, 2).flags.c_contiguous


@pytest.mark.parametrize(
    ("x", "weight", "attributes"),
    [
        ((2, 3, 7), (3, 5, 4), {"strides": [3], "pads": [1, 2], "output_padding": [2]}),
        ((1, 6, 4, 5), (6, 2, 3, 2), {"group": 3, "strides": [2, 1], "dilations": [1, 2]}),
        ((1, 3, 4, 5), (3, 2, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((1, 3, 4, 5), (3, 2, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((1, 3, 4, 5), (3, 2, 3, 4), {"strides": [2, 3], "output_shape": [8, 13]}),
        ((1, 3, 4, 5), (3, 2, 3, 4), {"strides": [2, 3], "output_shape": [10, 17]}),
        ((1, 2, 3, 4, 2), (2, 3, 2, 1, 3), {"strides": [2, 1, 2]}),
    ],
)
def test_conv_transpose(x, weight, attributes):
    bias = normal(weight[1] * attributes.get("group", 1))
    check(single("ConvTranspose", normal(*x), normal(*weight), bias, **attributes))


def test_conv_transpose_of_free_sizes():
    builder = single("ConvTranspose", IMAGE, normal(4, 3, 3, 4), shape=FREE, strides=[2, 2], auto_pad="SAME_UPPER")
    assert str(check(builder, feeds=OTHER_SIZES).outputs["convtranspose0"].type) == "float32[n, 3, 2*h, 2*w]"


@pytest.mark.parametrize("shape", [None, FREE], ids=["fixed", "free"])
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("MaxPool", {"strides": [2, 2], "pads": [1, 0, 2, 1], "storage_order": 1}),
        ("MaxPool", {"strides": [2, 3], "dilations": [1, 2], "ceil_mode": 1}),
        ("MaxPool", {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ("AveragePool", {"strides": [2, 1], "auto_pad": "SAME_UPPER"}),
        ("AveragePool", {"strides": [2, 2], "pads": [1, 0, 0, 1], "ceil_mode": 1, "count_include_pad": 1}),
    ],
)
def test_pooling(kind, attributes, shape):
    builder = single(kind, IMAGE, shape=shape, kernel_shape=[3, 2], **attributes)
    check(builder, feeds=OTHER_SIZES if shape else ())


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("space", [(9,), (4, 5, 6)])
def test_pooling_in_other_dimensions(kind, space):
    check(single(kind, normal(2, 3, *space), opset=8, kernel_shape=[2] * len(space)))


def test_auto_pad_decides_the_size_whatever_ceil_mode_is():
    x = np.arange(5, dtype=np.float32)[None, None]
    builder = single("MaxPool", x, kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1)
    check(builder, expected=[floats(1, 3)[None, None]])


def test_indices_that_nothing_reads_are_no_obstacle():
    check(single("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2), "maxpool0")


@pytest.mark.parametrize("kind", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pooling(kind):
    check(single(kind, IMAGE, shape=FREE), feeds=OTHER_SIZES)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices(storage_order):
    attributes = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "storage_order": storage_order}
    check(single("MaxPool", IMAGE.round(), shape=FREE, outputs=2, **attributes), feeds=OTHER_SIZES)


def test_max_unpool_puts_the_maxima_back():
    builder, attributes = Builder(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    builder.MaxUnpool(*builder.MaxPool(builder.input(IMAGE[:, :, :8], FREE), outputs=2, **attributes), **attributes)
    check(builder, feeds=[[normal(1, 4, 2, 6)]])


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("index", [-1, 2])
def test_max_unpool_checks_its_indices(backend, index):
    builder = Builder()
    builder.MaxUnpool(floats(1).reshape(1, 1, 1), builder.input(np.full((1, 1, 1), index)), kernel_shape=[2])
    with pytest.raises(opsmith.Error, match="out of range"):
        compiled(load(builder), backend).run(builder.feed)


@pytest.mark.parametrize(
    "attributes", [{}, {"p": 3, "pads": [1, 0, 0, 1], "dilations": [1, 2]}, {"p": 1, "strides": [2, 3], "ceil_mode": 1}]
)
def test_lp_pool(attributes):
    check(single("LpPool", IMAGE, shape=FREE, kernel_shape=[2, 3], **attributes), feeds=OTHER_SIZES)


def test_an_average_that_the_standard_leaves_open_is_refused():
    attributes = {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    check(single("AveragePool", normal(1, 1, 7), **attributes))
    with pytest.raises(opsmith.Error, match="past the padding"):
        load(single("AveragePool", normal(1, 1, 8), **attributes))


@pytest.mark.parametrize("attributes", [{"pads": [1, 0, 2, 1], "dilations": [2, 1]}, {"auto_pad": "SAME_LOWER"}])
def test_convolution_by_a_weight_of_free_sizes(attributes):
    builder = Builder()
    weight, bias = builder.input(normal(6, 2, 3, 2), ("m", 2, "kh", "kw")), builder.input(normal(6), ("m",))
    builder.Conv(builder.input(IMAGE, FREE), weight, bias, group=2, strides=[1, 2], **attributes)
    check(builder, feeds=[[normal(2, 2, 1, 5), normal(2), normal(1, 4, 6, 7)]])
