"""An image file as a viewer shows it: upright, opaque, and with eight bits a channel."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from opsmith.ir.errors import Error

# Named, because some of Pillow's other readers start outside programs or take any bytes for a picture.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


class NotAnImageError(Error):
    """The bytes do not start like any image."""


def decode_picture(content: bytes) -> Image.Image:
    """The first frame, in RGB."""
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content), formats=FORMATS))
    except UnidentifiedImageError as error:
        raise NotAnImageError(f"not an image ({', '.join(FORMATS)})") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data.
        raise Error(f"not a readable image: {error}") from error
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bits(picture)
    if picture.mode == "CMYK" and picture.info.get("icc_profile"):
        picture = _as_printed(picture)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def _as_printed(picture: Image.Image) -> Image.Image:
    """Inks mean little without their profile. Like a viewer, it does without one that is damaged."""
    from PIL import ImageCms

    try:
        profiles = ImageCms.ImageCmsProfile(io.BytesIO(picture.info["icc_profile"])), ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(picture, *profiles, outputMode="RGB") or picture
    except (OSError, ImageCms.PyCMSError):
        return picture


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys instead of scaling them."""
    values = np.asarray(picture)
    white = 1 if picture.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise Error(f"its pixels run from {values.min()} to {values.max()}, outside 0 to {white}; save them as .npy")
    grey = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey
