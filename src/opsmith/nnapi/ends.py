"""A model's inputs and outputs, and what an execution binds to them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from opsmith.ir.types import Array
from opsmith.nnapi.model import Operand
from opsmith.nnapi.status import DriverError

if TYPE_CHECKING:
    from opsmith.nnapi.buffers import Buffer

Dimensions = tuple[int, ...]


@dataclass(slots=True, eq=False)
class Bound:
    """An argument of an execution. With neither memory nor a buffer, it is omitted."""

    dimensions: Dimensions = ()
    memory: memoryview | None = None
    array: Array | None = None  # that memory, if the dimensions are known and it is large enough
    buffer: "Buffer | None" = None
    key: object = None  # of memory given by its address: nothing owns that, so it may be kept for the next execution


class End:
    """An input or output of one prepared model."""

    def __init__(self, operand: Operand, position: int, is_output: bool) -> None:
        self.operand, self.is_output = operand, is_output
        self.label = f"{'output' if is_output else 'input'} {position}"
        self.dimensions = operand.dimensions
        self.dtype, self.is_tensor = operand.type.dtype, operand.type.is_tensor
        self.is_bool = self.dtype.kind == "b"
        self.last = Bound()  # the last that had a key

    def nbytes(self, dimensions: Dimensions) -> int:
        """0 if it is not known."""
        return math.prod(dimensions) * self.dtype.itemsize if dimensions or not self.is_tensor else 0

    def narrowed(self, given: Dimensions) -> Dimensions:
        """The model's dimensions, with the unknown ones taken from these."""
        if not given or given == self.dimensions:
            return self.dimensions
        if not self.is_tensor or (both := combined(self.dimensions, given)) is None:
            raise DriverError(f"{self.label} is {self}, so it cannot have the dimensions {list(given)}")
        return both

    def bind(self, memory: memoryview, dimensions: Dimensions) -> Bound:
        """An output's memory may have any length, since the execution reports one that is too small."""
        needed, length = self.nbytes(dimensions), len(memory)
        if self.is_output:
            if memory.readonly:
                raise DriverError(f"{self.label} lies in read-only memory")
        elif not needed:
            raise DriverError(f"{self.label} needs all its dimensions, but has {list(dimensions)}")
        elif needed != length:
            raise self.misfit(dimensions, length)
        return Bound(dimensions, memory, np.ndarray(dimensions, self.dtype, memory) if 0 < needed <= length else None)

    def misfit(self, dimensions: Dimensions, length: int) -> DriverError:
        type = f"{self.operand.type.name}{list(dimensions)}"
        return DriverError(f"{self.label}, {type}, takes {self.nbytes(dimensions)} bytes, but was given {length}")

    def __str__(self) -> str:
        return f"{self.operand.type.name}{list(self.dimensions)}"


def combined(first: Dimensions, second: Dimensions) -> Dimensions | None:
    """All that two partly known shapes say, or None if they disagree."""
    if not first or not second:
        return first or second
    if len(first) != len(second) or any(a and b and a != b for a, b in zip(first, second, strict=True)):
        return None
    return tuple(a or b for a, b in zip(first, second, strict=True))
