"""The byte layout of each block format, as the integers and scales that it holds.

Each function takes uint8 blocks, one in each row. Numbers of several bytes are little-endian.
"""

from typing import NamedTuple

import numpy as np

from opsmith.ir.types import Array


class Fields(NamedTuple):
    """A block is cut into equal groups, and a value is `scale * group_scale * integer + offset * group_offset`.

    What a format lacks is None: no offset counts as 0, and no group factor as 1.
    """

    integers: Array  # int8 (n, block), in the values' order, less any constant bias: -8..7 for Q4_0, 0..15 for Q4_K
    scale: Array  # float16 (n, 1)
    offset: Array | None = None  # float16 (n, 1)
    group_scales: Array | None = None  # int8 (n, groups)
    group_offsets: Array | None = None  # int8 (n, groups)

    def values(self) -> Array:
        scales = _by_group(self.scale, self.group_scales)
        values = self.integers.reshape(*scales.shape[:2], -1) * scales
        if self.offset is not None:
            values += _by_group(self.offset, self.group_offsets)
        return values.reshape(self.integers.shape)


def _by_group(factor: Array, groups: Array | None) -> Array:
    factor = factor.astype(np.float32)
    return (factor if groups is None else factor * groups)[:, :, None]


def _half(blocks: Array, at: int) -> Array:
    return blocks[:, at : at + 2].view("<f2")


def _unpacked(packed: Array, bits: int, run: int) -> Array:
    """Each `run` bytes hold their first `run` numbers in the lowest bits, the next `run` above those, and so on."""
    count, size = packed.shape
    runs = packed.reshape(count, size // run, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return ((runs >> shifts) & np.uint8((1 << bits) - 1)).reshape(count, size * 8 // bits).view(np.int8)


def _five_bits(packed: Array) -> Array:
    return _unpacked(packed[:, 4:], 4, 16) | np.unpackbits(packed[:, :4], 1, bitorder="little").view(np.int8) << 4


def _scales_and_minima(packed: Array) -> tuple[Array, Array]:
    """Eight of each, of six bits. The last four have their top bits in the bytes of the first four."""
    scales, minima, rest = packed[:, :4], packed[:, 4:8], packed[:, 8:]
    return (
        np.hstack([scales & 63, rest & 15 | scales >> 6 << 4]).view(np.int8),
        np.hstack([minima & 63, rest >> 4 | minima >> 6 << 4]).view(np.int8),
    )


def q8_0(blocks: Array) -> Fields:
    return Fields(blocks[:, 2:].view(np.int8), _half(blocks, 0))


def q4_0(blocks: Array) -> Fields:
    return Fields(_unpacked(blocks[:, 2:], 4, 16) - 8, _half(blocks, 0))


def q4_1(blocks: Array) -> Fields:
    return Fields(_unpacked(blocks[:, 4:], 4, 16), _half(blocks, 0), _half(blocks, 2))


def q5_0(blocks: Array) -> Fields:
    return Fields(_five_bits(blocks[:, 2:]) - 16, _half(blocks, 0))


def q5_1(blocks: Array) -> Fields:
    return Fields(_five_bits(blocks[:, 4:]), _half(blocks, 0), _half(blocks, 2))


def q2_k(blocks: Array) -> Fields:
    groups = _unpacked(blocks[:, :16], 4, 16)
    integers = _unpacked(blocks[:, 16:80], 2, 32)
    return Fields(integers, _half(blocks, 80), -_half(blocks, 82), groups[:, :16], groups[:, 16:])


def q3_k(blocks: Array) -> Fields:
    integers = _unpacked(blocks[:, 32:96], 2, 32) | _unpacked(blocks[:, :32], 1, 32) << 2
    scales = _unpacked(blocks[:, 96:104], 4, 8) | _unpacked(blocks[:, 104:108], 2, 4) << 4
    return Fields(integers - 4, _half(blocks, 108), group_scales=scales - 32)


def q4_k(blocks: Array) -> Fields:
    integers = _unpacked(blocks[:, 16:], 4, 32)
    return Fields(integers, _half(blocks, 0), -_half(blocks, 2), *_scales_and_minima(blocks[:, 4:16]))


def q5_k(blocks: Array) -> Fields:
    integers = _unpacked(blocks[:, 48:], 4, 32) | _unpacked(blocks[:, 16:48], 1, 32) << 4
    return Fields(integers, _half(blocks, 0), -_half(blocks, 2), *_scales_and_minima(blocks[:, 4:16]))


def q6_k(blocks: Array) -> Fields:
    integers = _unpacked(blocks[:, :128], 4, 64) | _unpacked(blocks[:, 128:192], 2, 32) << 4
    return Fields(integers - 32, _half(blocks, 208), group_scales=blocks[:, 192:208].view(np.int8))


# What the sixteen codes of the IQ4 formats stand for: levels that lie closer together near zero.
_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)


def iq4_nl(blocks: Array) -> Fields:
    return Fields(_LEVELS[_unpacked(blocks[:, 2:], 4, 16)], _half(blocks, 0))


def iq4_xs(blocks: Array) -> Fields:
    scales = _unpacked(blocks[:, 4:8], 4, 1) | _unpacked(blocks[:, 2:4], 2, 1) << 4
    return Fields(_LEVELS[_unpacked(blocks[:, 8:], 4, 16)], _half(blocks, 0), group_scales=scales - 32)
