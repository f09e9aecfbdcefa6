import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from opsmith.ir.errors import Error

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
PLANES = PIXELS.transpose(2, 0, 1)


def encode(picture, kind="PNG", **settings):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 3, 2, 4), PLANES[None]),
        ((1, 2, 4, 3), PIXELS[None]),
        ((3, 2, 4), PLANES),
        ((2, 4, 3), PIXELS),
        (("batch", 3, "height", "width"), PLANES[None]),
        (("batch", "height", "width", 3), PIXELS[None]),
    ],
)
def test_layout_follows_the_shape(read, shape, expected):
    np.testing.assert_array_equal(read("a.png", encode(PIXELS), shape, "uint8"), expected, strict=True)


@pytest.mark.parametrize("shape", [(1, 1, 4, 5), (1, 4, 5, 1), (1, 4, 5), (4, 5, 1), ("batch", 4, 5)])
def test_one_channel_is_luma(read, shape):
    grey = read("a.png", encode(Image.new("RGB", (9, 9), (200, 100, 50))), shape, "uint8")
    assert grey.shape == tuple(1 if size == "batch" else size for size in shape)
    assert (grey == round(0.299 * 200 + 0.587 * 100 + 0.114 * 50)).all()


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        ("float32", {}, [1, 0.2, 0]),
        ("float16", {"pixel_max": 255}, [255, 51, 0]),
        ("float32", {"mean": (0.5,), "std": (0.5,)}, [1, -0.6, -1]),
        ("float32", {"mean": (0.5, 0.1, 0.25), "std": (0.5, 0.1, 0.125)}, [1, 1, -2]),
        ("float32", {"pixel_max": 255, "mean": (104, 117, 123), "bgr": True}, [-104, -66, 132]),
        ("int8", {"mean": (128,)}, [127, -77, -128]),
    ],
)
def test_normalisation(read, dtype, options, expected):
    values = read("a.png", encode(Image.new("RGB", (7, 5), (255, 51, 0))), (1, 3, 2, 2), dtype, **options)
    np.testing.assert_allclose(values[0, :, 1, 1], expected, rtol=1e-6)


def test_stretch_keeps_the_sides_and_crop_drops_them(read):
    wide = np.zeros((8, 32), np.uint8)
    wide[:, 8:24] = 255
    assert read("a.png", encode(wide), (1, 1, 8, 8))[0, 0, 0, [0, 3, 7]].tolist() == [0, 1, 0]
    assert (read("a.png", encode(wide), (1, 1, 8, 8), resize="crop") == 1).all()


def test_one_free_side_keeps_the_proportions(read):
    assert read("a.png", encode(PIXELS), (1, 3, 6, "width")).shape == (1, 3, 6, 12)
    assert read("a.png", encode(PIXELS), (1, 3, "height", 8)).shape == (1, 3, 4, 8)


def test_exif_turns_the_picture_upright(read):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # "Turn clockwise to view."
    upright = read("a.png", encode(PIXELS, exif=exif), ("height", "width", 3), "uint8")
    np.testing.assert_array_equal(upright, np.rot90(PIXELS, -1))


def palette():
    picture = Image.new("P", (4, 4), 1)
    picture.putpalette([0, 0, 0, 10, 20, 30])
    return picture


DEEP_GREY = np.full((4, 4), 100 * 257, np.uint16)
COLOURS = {
    "grey": (encode(Image.new("L", (4, 4), 7)), [7, 7, 7]),
    "one bit": (encode(Image.new("1", (4, 4), 1)), [255, 255, 255]),
    "palette": (encode(palette(), "GIF"), [10, 20, 30]),
    "clear palette": (encode(palette(), transparency=1), [255, 255, 255]),
    "translucent": (encode(Image.new("RGBA", (4, 4), (255, 0, 0, 51))), [255, 204, 204]),
    "clear grey": (encode(Image.new("LA", (4, 4), (0, 0))), [255, 255, 255]),
    "cmyk": (encode(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "JPEG", quality=100), [0, 255, 255]),
    "16-bit png": (encode(DEEP_GREY), [100, 100, 100]),
    "clear 16-bit png": (encode(DEEP_GREY, transparency=100 * 257), [255, 255, 255]),
    "big-endian tiff": (encode(DEEP_GREY.astype(">u2"), "TIFF"), [100, 100, 100]),
    "10-bit pgm": (b"P2 1 1 1000 200\n", [51, 51, 51]),
    "float tiff": (encode(np.full((4, 4), 0.2, np.float32), "TIFF"), [51, 51, 51]),
}


@pytest.mark.parametrize("kind", COLOURS)
def test_colours_are_those_that_a_viewer_shows(read, kind):
    content, expected = COLOURS[kind]
    assert read("picture", content, (1, 2, 2, 3), "uint8")[0, 0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((1, 784), "float32", {}, "not one picture"),
        ((2, 3, 8, 8), "float32", {}, "not one picture"),
        ((1, 5, 8, 8), "float32", {}, "not one picture"),
        (("n", "c", "h", "w"), "float32", {}, "--shape"),
        ((1, 1, 8, 8), "float32", {"std": (1, 1, 1)}, "--std has 3 values"),
        ((1, 3, 8, 8), "float32", {"mean": (127.5,)}, "--pixel-max"),
        ((1, 3, 8, 8), "int8", {}, "does not fit in int8"),
    ],
)
def test_input_and_options_must_suit_a_picture(read, shape, dtype, options, message):
    with pytest.raises(Error, match=message):
        read("a.png", encode(PIXELS), shape, dtype, **options)


NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
UNUSABLE = {
    "cut png": (encode(NOISE)[:2000], "not a readable image"),
    "cut jpeg": (encode(NOISE, "JPEG")[:2000], "not a readable image"),
    "enormous": (b"P5 10000 10000 255\n", "not a readable image: .*exceeds limit"),
    "measurements": (encode(np.full((4, 4), 300, np.float32), "TIFF"), "its pixels run from 300"),
    "web page": (b"<html>Not found</html>", r"not an image .* \.csv .*\.raw"),
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_unusable_picture(read, kind):
    content, message = UNUSABLE[kind]
    with pytest.raises(Error, match=rf"a\.png: {message}"):
        read("a.png", content, (1, 3, 8, 8))
