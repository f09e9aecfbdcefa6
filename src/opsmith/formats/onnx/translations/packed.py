"""DequantizePacked: the block formats of GGUF that hold 32 elements, as arithmetic on their bytes."""

import math
from collections.abc import Callable

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, FLOATS, INT32
from opsmith.ops.bits import BitCast, BitwiseAnd, RightShift
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather

_BLOCK = 32
_UNEVEN_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FLOAT4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # doubled, so the scale is halved
_HALVED_SCALES = tuple(2.0 ** (code - 128) for code in range(256))

# A block's length in bytes, and what makes its elements out of a matrix with a block in each row.
_FORMATS: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "gguf:q4_0": (18, lambda x: _half(x, 0) * (cast(_nibbles(x), FLOAT32) - 8)),
    "gguf:q4_1": (20, lambda x: _half(x, 0) * cast(_nibbles(x), FLOAT32) + _half(x, 2)),
    "gguf:q5_0": (22, lambda x: _half(x, 0) * (_five_bits(x) - 16)),
    "gguf:q5_1": (24, lambda x: _half(x, 0) * _five_bits(x) + _half(x, 2)),
    "gguf:q8_0": (34, lambda x: _half(x, 0) * _signed_bytes(x)),
    "gguf:q8_1": (36, lambda x: _half(x, 0) * _signed_bytes(x)),
    "gguf:iq4_nl": (18, lambda x: _half(x, 0) * _looked_up(_UNEVEN_LEVELS, _nibbles(x))),
    "gguf:mxfp4": (17, lambda x: _looked_up(_HALVED_SCALES, x[:, :1]) * _looked_up(_FLOAT4_LEVELS, _nibbles(x))),
}


@translates("onnx", "DequantizePacked")
def dequantize_packed(node: SourceNode) -> Value:
    x, shape, dtype = with_rank(node, 0, 1, 1), node.attribute("shape"), names.dtype(node.attribute("output_dtype", 1))
    if (format := node.attribute("format")) not in _FORMATS:
        raise UnsupportedError(f"format={format!r}")
    length, decode = _FORMATS[format]
    if x.dtype != np.uint8 or dtype.name not in FLOATS:
        raise Error(f"it turns uint8 into floats, not {x.type} into {dtype.name}")
    if not shape or min(shape) < 0 or shape[-1] % _BLOCK:
        raise Error(f"the shape {list(shape)} must end in a multiple of {_BLOCK}, and have no negative size")
    return cast(reshaped(decode(reshaped(x, (math.prod(shape) // _BLOCK, length))), shape), dtype)


def _half(blocks: Value, start: int) -> Value:
    low, high = (cast(blocks[:, byte : byte + 1], np.dtype(np.uint16)) for byte in (start, start + 1))
    return cast(BitCast(dtype="float16")(high * 256 + low), FLOAT32)


def _nibbles(blocks: Value) -> Value:
    """The low halves of a block's last 16 bytes, and then the high ones."""
    return Concat(axis=1)(BitwiseAnd()(blocks[:, -16:], 15), RightShift()(blocks[:, -16:], 4))


def _five_bits(blocks: Value) -> Value:
    """The four bytes before the nibbles hold a fifth bit for each."""
    bits = BitwiseAnd()(RightShift()(blocks[:, -20:-16, None], np.arange(8, dtype=np.uint8)), 1)
    return cast(reshaped(bits, (blocks.shape[0], _BLOCK)) * 16 + _nibbles(blocks), FLOAT32)


def _signed_bytes(blocks: Value) -> Value:
    return cast(BitCast(dtype="int8")(blocks[:, -_BLOCK:]), FLOAT32)


def _looked_up(table: tuple[float, ...], codes: Value) -> Value:
    return Gather()(constant(np.array(table, FLOAT32)), cast(codes, INT32))
