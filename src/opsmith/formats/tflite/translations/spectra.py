"""The Fourier transform, and the parts of complex numbers."""

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast
from opsmith.formats.tflite.nodes import Source, moves
from opsmith.formats.tflite.tensors import COMPLEX
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ops.bits import BitCast, BitwiseOr, LeftShift, RightShift
from opsmith.ops.fourier import Dft
from opsmith.ops.functions import Sqrt


@moves("RFFT2D")
def rfft2d(node: Source) -> Value:
    x, lengths = node.input(0), shapes.sizes(node.input(1), "lengths")
    if x.rank < 2 or len(lengths) != 2 or x.dtype != np.float32:
        raise Error("it needs float32 with at least 2 dimensions, and 2 lengths")
    y = Dft(length=lengths[1], onesided=True)(x[..., None])
    y = y if lengths[0] == x.shape[-2] == 1 else Dft(length=lengths[0], axis=-3)(y)
    real, imaginary = (cast(BitCast(dtype="uint32")(y[..., part]), COMPLEX) for part in range(2))
    return BitwiseOr()(real, LeftShift()(imaginary, 32))


@moves("REAL", "IMAG", "COMPLEX_ABS")
def part(node: Source) -> Value:
    if (x := node.input(0)).dtype != COMPLEX:
        raise Error("its input must be complex64")
    real, imaginary = (BitCast(dtype="float32")(RightShift()(x, shift).astype("uint32")) for shift in (0, 32))
    if node.kind == "COMPLEX_ABS":
        return Sqrt()(real * real + imaginary * imaginary)
    return real if node.kind == "REAL" else imaginary
