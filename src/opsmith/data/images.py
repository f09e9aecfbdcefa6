"""An image as a model's input: resized, normalised and laid out as the input's type asks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from opsmith.data.fitting import cast, quantize
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType, is_float

# In order of preference, where a shape could be read in two ways.
LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "NHW")


@dataclass(frozen=True)
class ImageOptions:
    """A pixel is scaled to run from 0 to `pixel_max`, and then becomes `(pixel - mean) / std`."""

    resize: Literal["stretch", "crop"] = "stretch"
    pixel_max: float | None = None  # By default 1 for a float or quantized input, and 255 for an integer one.
    mean: tuple[float, ...] = (0.0,)  # One value, or one for each channel in the model's order.
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False


def decode_image(content: bytes, wanted: TensorType, options: ImageOptions) -> Array:
    from PIL import Image, ImageOps

    from opsmith.data.pictures import decode_picture

    picture = decode_picture(content)
    axes = _axes(wanted)
    if axes.get("C", 1) == 1:
        picture = picture.convert("L")
    resize = ImageOps.fit if options.resize == "crop" else Image.Image.resize
    picture = resize(picture, _size(axes["W"], axes["H"], picture.size), Image.Resampling.BILINEAR)

    pixels = np.atleast_3d(np.asarray(picture))
    values = _normalise(pixels[..., ::-1] if options.bgr else pixels, wanted, options)
    values = np.einsum(f"NHWC->{''.join(axes)}", values[None])  # An axis that the layout lacks has size 1.
    values = np.ascontiguousarray(values)
    return quantize(values, wanted) if wanted.quantization and is_float(values.dtype) else cast(values, wanted.dtype)


def _axes(wanted: TensorType) -> dict[str, Dim]:
    """The input's sizes by their letters, in its own order."""
    for layout in LAYOUTS:
        if len(layout) == wanted.rank and 0 not in wanted.shape:
            axes = dict(zip(layout, wanted.shape, strict=True))
            batch = axes.get("N", 1)
            if axes.get("C", 1) in (1, 3) and (batch == 1 or not isinstance(batch, int)):
                return axes
    advice = "" if all(isinstance(size, int) for size in wanted.shape) else "; fix its free sizes with --shape"
    raise Error(f"is an image, but the input {wanted} is not one picture of 1 or 3 channels{advice}")


def _size(width: Dim, height: Dim, own: tuple[int, int]) -> tuple[int, int]:
    """A free side keeps the picture's proportions; two keep its size."""
    scale = width / own[0] if isinstance(width, int) else height / own[1] if isinstance(height, int) else 1
    return (
        width if isinstance(width, int) else max(1, round(own[0] * scale)),
        height if isinstance(height, int) else max(1, round(own[1] * scale)),
    )


def _normalise(pixels: Array, wanted: TensorType, options: ImageOptions) -> Array:
    channels = pixels.shape[-1]
    for name, given in (("mean", options.mean), ("std", options.std)):
        if len(given) not in (1, channels):
            raise Error(f"--{name} has {len(given)} values, but the input {wanted} has {channels} for each pixel")
    if wanted.quantization and wanted.dtype.itemsize == 1 and options == ImageOptions(options.resize, bgr=options.bgr):
        # Its range was measured on normalised pictures, so black and white are its ends, whatever their real values.
        return pixels.astype(np.int16) + np.iinfo(wanted.dtype).min
    is_real = is_float(wanted.dtype) or wanted.quantization is not None
    pixel_max = options.pixel_max or (1 if is_real else 255)
    if options.pixel_max is None and max(options.mean) > pixel_max:
        raise Error(f"--mean {max(options.mean):g} is above every pixel (0 to {pixel_max}); set --pixel-max")
    values: Array = (pixels * (pixel_max / 255) - options.mean) / options.std
    return values if is_real else np.rint(values)
