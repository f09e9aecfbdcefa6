import numpy as np
import pytest

from tests.formats.models import Builder, check, floats, ints, normal, single

X = normal(1, 2, 5, 6)
FREE = ("n", 2, "h", "w")
OTHER_SIZES = [[normal(2, 2, 10, 3)]]
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_by_scales(mode, coordinates):
    check(single("Resize", X, None, floats(1, 1, 1.7, 0.6), mode=mode, coordinate_transformation_mode=coordinates))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_by_sizes_with_each_rounding(rounding):
    check(single("Resize", X, floats(), floats(), ints(1, 2, 10, 3), opset=11, nearest_mode=rounding))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "floor"])
def test_tensorflow_half_pixels(rounding):
    attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    check(single("Resize", X, floats(), floats(1, 1, 1.5, 0.5), opset=11, **attributes))


def test_cubic_options():
    check(single("Resize", X, None, floats(1, 1, 2, 2), mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1))


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_ratio(policy):
    check(single("Resize", X, None, None, ints(9, 4), axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(2, 2), (0.7, 1.5)])
def test_scales_on_free_sizes(mode, scales):
    check(single("Resize", X, None, floats(1, 1, *scales), shape=FREE, mode=mode), feeds=OTHER_SIZES)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_spellings(mode):
    check(single("Upsample", X, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode))
    check(single("Upsample", X, floats(1, 1, 2, 3), opset=9, mode=mode))
    check(single("Resize", X, floats(1, 1, 0.6, 1.5), opset=10, mode=mode))


def fed(*settings, x=X, opset=19, kind="Resize", **attributes):
    """A node whose settings are given at run time."""
    builder = Builder(opset)
    builder.node(kind, *(None if array is None else builder.input(array) for array in (x, *settings)), **attributes)
    return builder


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales_and_sizes_at_run_time(mode):
    check(fed(None, floats(1.7, 0.6), axes=[2, 3], mode=mode), feeds=[[X, floats(1.1, 3)], [X, floats(1, 1)]])
    check(fed(None, None, ints(1, 2, 3, 11), mode=mode), feeds=[[X, ints(1, 2, 5, 1)]])


def test_older_spellings_at_run_time():
    check(fed(floats(1, 1, 0.6, 1.5), opset=10))
    check(fed(floats(1, 1, 2, 3), opset=9, kind="Upsample"))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio_of_free_sizes(policy):
    attributes = {"axes": [2, 3], "mode": "linear", "keep_aspect_ratio_policy": policy}
    check(single("Resize", X, None, None, ints(8, 4), shape=FREE, **attributes), feeds=OTHER_SIZES)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialias(mode, exclude_outside):
    x, attributes = normal(1, 2, 41, 6), {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside}
    check(single("Resize", x, None, floats(1, 1, 0.12, 1.5), **attributes))
    check(single("Resize", x, None, None, ints(3, 4), axes=[2, 3], shape=FREE, **attributes), feeds=OTHER_SIZES)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop(mode):
    attributes = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    roi = floats(0, 0, 0.3, -0.2, 1, 1, 1.2, 0.7)
    check(single("Resize", X, roi, None, ints(1, 2, 4, 7), **attributes))
    check(single("Resize", X, roi, floats(1, 1, 2, 1.5), **attributes))
    check(fed(roi, None, ints(1, 2, 1, 7), **attributes))


def test_integers_are_interpolated_and_rounded():
    builder = single("Resize", np.array([0, 255], np.uint8), None, floats(2), mode="linear")
    check(builder, expected=[np.array([0, 64, 191, 255], np.uint8)])
