"""How encoded weights lie in memory for the kernels, which is about as densely as in their file.

A panel interleaves a few vectors' worth of rows, so that each lane of a load belongs to another row and no sum crosses
lanes. It is one forward stream of blocks, each of them the scales and then the values of all its rows.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opsmith import lang
from opsmith.ir.types import FLOAT32, INT32, Array, DType, element_type
from opsmith.lang import Buffer, Span, Traced
from opsmith.lang.dots import recut
from opsmith.lang.indices import Position
from opsmith.ops.blocks.encodings import Encoding, Fields
from opsmith.ops.blocks.products import ROUNDED_TOGETHER

EACH_BYTE = 0x01010101
_SLAB = 1 << 18  # values packed at a time, so that NumPy's temporaries stay in the processor's cache
_HALVES = {"f16": "float16", "bf16": "bfloat16"}


class Group(NamedTuple):
    """Weights that share their scales, in a vector of rows. Each part is loaded when it is asked for."""

    step: Callable[[int], Traced]  # one float of each row, or four unsigned bytes in an int32
    factors: Callable[[], list[Traced]] = list  # the scale, if there is one, and then the offset


@dataclass(frozen=True)
class Packing:
    """It is also the `fill` of `lang.packed`, so kernels with equal packings share one copy of a weight."""

    encoding: Encoding
    width: int  # rows in a panel

    @property
    def block(self) -> int:
        """The values of each row in a packed block."""
        return self.run

    @property
    def run(self) -> int:
        """The values that `groups` covers."""
        return 16

    @property
    def group(self) -> int:
        return self.run

    @functools.cached_property
    def record(self) -> DType:
        """One block of a panel."""
        return np.dtype(
            [("values", element_type(_HALVES.get(self.encoding.name, "float32")), (self.block, self.width))]
        )

    def packed(self, weight: Buffer) -> Buffer:
        """A weight (..., rows, bytes) as (..., panels, blocks, bytes)."""
        *outer, rows, nbytes = (size for size in weight.shape if isinstance(size, int))
        blocks = -(-nbytes // self.encoding.nbytes * self.encoding.block // self.block)
        return lang.packed(weight, (*outer, -(-rows // self.width), blocks, self.record.itemsize), self)

    def __call__(self, weight: Array, result: Array) -> None:
        if not result.size:
            return
        step = max(_SLAB // (self.width * result.shape[-2] * self.block), 1)
        for matrix in np.ndindex(weight.shape[:-2]):
            for first in range(0, result.shape[-3], step):
                panels = result[matrix][first : first + step].view(self.record)[..., 0]
                rows = np.ascontiguousarray(weight[matrix][first * self.width : (first + step) * self.width])
                if spare := -len(rows) % self.width:
                    rows = np.pad(rows, ((0, spare), (0, 0)))
                self._fill(rows, panels)

    def groups(self, block: Buffer, run: Position, rows: Span) -> list[Group]:
        """What some rows of a panel hold in one run of a block."""
        return [Group(lambda step: self._load(block, "values", step, rows).astype(FLOAT32))]

    def values(self, group: Group) -> Traced:
        """The weights of a group of one row."""
        return lang.pack([group.step(step) for step in range(self.group)])

    def _fill(self, rows: Array, panels: Array) -> None:
        if self.encoding.name in _HALVES:
            values = rows.view(panels["values"].dtype)
        else:
            with np.errstate(all="ignore"):
                values = self.encoding.decode(rows.reshape(-1, self.encoding.nbytes)).reshape(len(rows), -1)
        if spare := -values.shape[1] % self.block:
            values = np.pad(values, ((0, 0), (0, spare)))
        panels["values"] = self._interleaved(values, panels)

    def _interleaved(self, rows: Array, panels: Array) -> Array:
        """What each row has in each block, as (panels, blocks, items, rows)."""
        return rows.reshape(len(panels), self.width, panels.shape[1], -1).transpose(0, 2, 3, 1)

    def _load(self, block: Buffer, name: str, item: Position, rows: Span) -> Traced:
        fields: Any = self.record.fields
        dtype, start = fields[name][0].base, fields[name][1]
        first = (lang.index(item) * self.width + rows.start) * dtype.itemsize + start
        return recut(block[Span(first, rows.lanes * dtype.itemsize)], dtype)


class _Piece(NamedTuple):
    """Some bits of a code, and where they lie in each byte of a word."""

    word: int
    start: int
    length: int
    worth: int  # their place in the code


@dataclass(frozen=True)
class IntegerPacking(Packing):
    """A weight is `scale * (code - middle) + offset`. Codes are unsigned, and 32 of them fill `bits` words."""

    signed_bytes: bool = False  # but codes of 8 bits keep their sign, for a processor that multiplies those

    @functools.cached_property
    def _sample(self) -> Fields:
        """Blocks of every repeated byte, among which are the least and the greatest integer."""
        assert self.encoding.fields
        return self.encoding.fields(np.arange(256, dtype=np.uint8)[:, None].repeat(self.encoding.nbytes, 1))

    @functools.cached_property
    def _is_signed(self) -> bool:
        return bool(self._sample.integers.min() < 0)

    @functools.cached_property
    def bits(self) -> int:
        integers = self._sample.integers
        return int(np.maximum(integers, ~integers).max()).bit_length() + self._is_signed

    @property
    def middle(self) -> int:
        """Integers without a sign are centred too if that lets their sums fit 16 bits."""
        return 1 << self.bits - 1 if (self._is_signed or self.bits > 4) and not self.keeps_sign else 0

    @property
    def keeps_sign(self) -> bool:
        return self.signed_bytes and self._is_signed and self.bits == 8

    @property
    def has_offset(self) -> bool:
        return self._sample.offset is not None

    @property
    def block(self) -> int:
        return self.encoding.block

    @property
    def run(self) -> int:
        return ROUNDED_TOGETHER

    @property
    def group(self) -> int:
        scales = self._sample.group_scales
        return self.block // (1 if scales is None else scales.shape[1])

    @functools.cached_property
    def record(self) -> DType:
        scales = {name: field for name, field in self._sample._asdict().items() if name != "integers"}
        sections = [(name, it.dtype, (it.shape[1], self.width)) for name, it in scales.items() if it is not None]
        return np.dtype([*sections, ("words", np.uint32, (self.block // self.run * self.bits, self.width))])

    def groups(self, block: Buffer, run: Position, rows: Span) -> list[Group]:
        count = self.run // self.group

        def step(first: int, number: int) -> Traced:
            parts = (
                _moved(self._load(block, "words", lang.index(run) * self.bits + it.word, rows), it.start, it.worth, it)
                for it in _pieces(self.bits)[first + number]
            )
            return functools.reduce(operator.or_, parts).view(INT32)

        def factor(name: str, group: int) -> Traced:
            whole = self._load(block, name, 0, rows).astype(FLOAT32)
            if self._sample.group_scales is None:
                return whole
            return whole * self._load(block, f"group_{name}s", lang.index(run) * count + group, rows).astype(FLOAT32)

        def factors(group: int) -> list[Traced]:
            scale = factor("scale", group)
            if not self.has_offset:
                return [scale]
            offset = factor("offset", group)
            return [scale, lang.fma(scale, self.middle, offset) if self.middle and not self._is_signed else offset]

        return [
            Group(functools.partial(step, group * self.group // 4), functools.partial(factors, group))
            for group in range(count)
        ]

    def values(self, group: Group) -> Traced:
        words = lang.pack([group.step(step) for step in range(self.group // 4)])
        codes = recut(words, np.int8 if self.keeps_sign else np.uint8)
        scale, *offset = group.factors()
        return sum(offset, (codes.astype(INT32) - self.middle).astype(FLOAT32) * scale)

    def _fill(self, rows: Array, panels: Array) -> None:
        assert self.encoding.fields
        fields = self.encoding.fields(rows.reshape(-1, self.encoding.nbytes))._asdict()
        codes = fields.pop("integers").view(np.uint8) + np.uint8(self.middle * self._is_signed)
        for name, field in fields.items():
            if field is not None:
                panels[name] = self._interleaved(field, panels)
        steps = self._interleaved(codes.view(np.uint32), panels)
        if self.bits == 8:
            panels["words"] = steps
            return
        steps = np.ascontiguousarray(np.moveaxis(steps.reshape(*panels.shape, -1, 8, self.width), 3, 0))
        words = np.zeros((self.bits, *steps.shape[1:]), np.uint32)
        for step, pieces in zip(steps, _pieces(self.bits), strict=True):
            for piece in pieces:
                words[piece.word] |= _moved(step, piece.worth, piece.start, piece)
        panels["words"] = np.moveaxis(words, 0, 3).reshape(*panels.shape, -1, self.width)


def packing_of(encoding: Encoding) -> Packing:
    """An encoding that is neither integers nor halves is decoded to float32."""
    target = lang.target()
    width = target.lanes * (4 if target.registers >= 32 and target.lanes < 8 else 2)
    return IntegerPacking(encoding, width, target.widening_multiply) if encoding.fields else Packing(encoding, width)


@functools.cache
def _pieces(bits: int) -> list[list[_Piece]]:
    """Where each of eight codes lies: whole while there is room, and then in the bits that the words have left."""
    used = 8 // bits * bits
    codes = [[_Piece(word, start, bits, 0)] for word in range(bits) for start in range(0, used, bits)]
    spare = [(word, bit) for word in range(bits) for bit in range(used, 8)]
    for first in range(0, len(spare), bits):
        codes.append([])
        for word, places in itertools.groupby(spare[first : first + bits], key=lambda place: place[0]):
            taken = [bit for _, bit in places]
            codes[-1].append(_Piece(word, taken[0], len(taken), sum(piece.length for piece in codes[-1])))
    return codes


def _moved(words: Any, source: int, destination: int, piece: _Piece) -> Any:
    """A piece alone, taken from one place in each byte to another; for NumPy and for kernels."""
    if source != destination:
        words = words >> source - destination if source > destination else words << destination - source
    return words & ((1 << piece.length) - 1 << destination) * EACH_BYTE
