"""Reading and writing images at computed places."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import BOTH, Builder, check, compiled, floats, ints, load, normal, positive, single
from tests.formats.onnx.run_time import at_run_time

torch = pytest.importorskip("torch")

IMAGES = normal(2, 6, 9, 11)
REGIONS = floats(1, 2, 15, 12, -6, -5, 9, 30, 4.2, 4.2, 4.4, 4.3, 40, 40, 50, 50, 3, 1, 21, 17).reshape(-1, 4)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, padding, corners):
    grid = normal(2, 10, 7, 2)
    expected = torch.nn.functional.grid_sample(*map(torch.tensor, (IMAGES, grid)), mode, padding, bool(corners))
    builder = at_run_time("GridSample", IMAGES, grid, mode=mode, padding_mode=padding, align_corners=corners, opset=16)
    check(builder, expected=[expected.numpy()])


def test_grid_sample_in_a_volume_of_free_size():
    builder = at_run_time("GridSample", normal(1, 2, 3, 4, 5), normal(1, 2, 3, 4, 3), free=True)
    check(builder, feeds=[[normal(2, 1, 1, 6, 2), normal(2, 5, 4, 7, 3)]])


def test_a_cubic_in_a_volume_is_one_along_each_axis():
    lines, grid = [normal(1, 1, size) for size in (3, 4, 5)], normal(1, 1, 1, 9, 3) / 2
    expected = np.float32(1)
    for line, at in zip(lines, grid.T[::-1], strict=True):
        flat = torch.tensor(np.stack([at.ravel(), np.zeros(9, np.float32)], -1))[None, None]
        expected = (
            expected
            * torch.nn.functional.grid_sample(torch.tensor(line)[None], flat, "bicubic", "zeros", False).numpy()
        )
    volume = np.einsum("nci,ncj,nck->ncijk", *lines)
    check(at_run_time("GridSample", volume, grid, mode="cubic"), expected=[expected[None]])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_coordinates_stay_inside_the_image(padding):
    grid = np.repeat(floats(np.inf, -np.inf, 1e30, np.nan), 2).reshape(1, 1, 4, 2)
    builder = at_run_time("GridSample", np.ones((1, 1, 3, 3), np.float32), grid, padding_mode=padding)
    check(
        builder, expected=[(floats(0, 0, 0, 0) if padding == "zeros" else floats(1, 1, 1, np.nan)).reshape(1, 1, 1, 4)]
    )


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    check(single("AffineGrid", normal(2, 3, 4), ints(2, 1, 3, 4, 5), align_corners=corners))
    builder = at_run_time("AffineGrid", normal(2, 2, 3), ints(2, 3, 4, 19), align_corners=corners)
    check(builder, feeds=[[normal(2, 2, 3), ints(2, 1, 5, 2)]])


@pytest.mark.parametrize(
    "attributes",
    [
        {"opset": 10},
        {},
        {"sampling_ratio": 2, "free": True},
        {"mode": "max", "coordinate_transformation_mode": "output_half_pixel"},
        {"mode": "max", "sampling_ratio": 1},
    ],
    ids=str,
)
def test_roi_align(attributes):
    inputs = IMAGES, REGIONS, ints(0, 1, 1, 0, 1)
    builder = at_run_time("RoiAlign", *inputs, output_height=3, output_width=4, spatial_scale=0.5, **attributes)
    check(builder, feeds=[[IMAGES, REGIONS[:0], ints()]] if "free" in attributes else ())


def test_max_roi_pool():
    rois = np.hstack([floats(0, 1, 1, 0, 1)[:, None], REGIONS])
    check(at_run_time("MaxRoiPool", IMAGES, rois, pooled_shape=[3, 2], spatial_scale=0.5))


@pytest.mark.parametrize("backend", BOTH)
def test_bad_regions_name_the_node(backend):
    align = compiled(load(at_run_time("RoiAlign", IMAGES, REGIONS[:1], ints(0), name="culprit")), backend)
    pool = compiled(load(at_run_time("MaxRoiPool", IMAGES, normal(1, 5), pooled_shape=[1, 1], name="culprit")), backend)
    before = align(IMAGES, REGIONS[:1], ints(1))
    for image in 2, -1:
        with pytest.raises(opsmith.Error, match=r"culprit.*out of range"):
            align(IMAGES, REGIONS[:1], ints(image))
        with pytest.raises(opsmith.Error, match=r"culprit.*out of range"):
            pool(IMAGES, floats(image, 0, 0, 1, 1)[None])
    for corner in 1e12, np.nan:
        with pytest.raises(opsmith.Error, match=r"culprit.*far larger than the image"):
            align(IMAGES, floats(0, 0, corner, corner)[None], ints(0))
    np.testing.assert_array_equal(align(IMAGES, REGIONS[:1], ints(1)), before)
    np.testing.assert_array_equal(pool(IMAGES, floats(1, 0, 0, 1e12, 1e12)[None]).ravel(), IMAGES[1].max((1, 2)))


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3)])
def test_deformable_convolution(groups, offset_groups):
    builder = Builder(22)
    offsets, mask = normal(2, offset_groups * 12, 5, 10), positive(2, offset_groups * 6, 5, 10)
    builder.DeformConv(
        builder.input(IMAGES, ("n", 6, "h", "w")),
        normal(4, 6 // groups, 3, 2) / 4,
        builder.input(offsets, ("n", offsets.shape[1], "oh", "ow")),
        normal(4),
        builder.input(mask),
        group=groups,
        offset_group=offset_groups,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 2, 1],
    )
    check(builder)


def test_offsets_must_fit_the_windows():
    with pytest.raises(opsmith.Error, match=r"must have shape \[2, 8, 8, 10\]"):
        load(single("DeformConv", IMAGES, normal(1, 6, 2, 2), normal(2, 8, 10, 8)))


def test_columns_become_an_image():
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    check(single("Col2Im", normal(2, 18, 50), ints(9, 11), ints(3, 2), shape=("n", 18, 50), **attributes))
    check(single("Col2Im", normal(1, 8, 12), ints(3, 4, 2), ints(2, 2, 1)))
    builder = at_run_time("Col2Im", normal(1, 4, 5), ints(6, 6), ints(2, 2), dilations=[1, 5])
    check(builder, feeds=[[normal(1, 4, 5), ints(1, 20), ints(1, 4)]])
    with pytest.raises(opsmith.Error, match="cannot be reshaped"):
        load(single("Col2Im", normal(1, 4, 5), ints(3, 3), ints(2, 2)))
