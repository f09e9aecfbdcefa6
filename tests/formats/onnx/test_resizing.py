import pytest

from tests.formats.models import check, floats, ints, normal, single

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
