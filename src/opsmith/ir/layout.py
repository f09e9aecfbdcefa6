"""Where a tensor's elements lie in memory. Reshapes, slices and transposes change this and move nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Shape


@dataclass(frozen=True)
class Layout:
    """Strides and offset count elements. An axis of size 1 has stride 0, so equal layouts compare equal."""

    shape: Shape
    strides: Shape
    offset: Dim = 0

    def __post_init__(self) -> None:
        strides = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @classmethod
    def dense(cls, shape: Sequence[Dim]) -> "Layout":
        return cls(tuple(shape), tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def has_contiguous_rows(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    def permuted(self, order: Sequence[int]) -> "Layout":
        return Layout(tuple(self.shape[a] for a in order), tuple(self.strides[a] for a in order), self.offset)

    def sliced(self, axis: int, start: Dim, size: Dim, step: int = 1) -> "Layout":
        stride = self.strides[axis]
        shape, strides = replaced(self.shape, axis, size), replaced(self.strides, axis, stride * step)
        return Layout(shape, strides, self.offset + start * stride)

    def broadcast(self, shape: Shape) -> "Layout":
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def runs(self) -> list[tuple[Dim, Dim]]:
        """The fewest (size, stride) pairs that walk the same elements in the same order."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if runs and runs[-1][1] == size * stride:
                size = size * runs.pop()[0]
            runs.append((size, stride))
        return runs

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The same elements in the same order under a new shape, if strides can say that."""
        runs = self.runs()
        if len(runs) <= 1 or 0 in shape:
            step = runs[0][1] if runs else 1
            return Layout(shape, tuple(stride * step for stride in Layout.dense(shape).strides), self.offset)
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            if size != 1 and len(runs) > 1 and covered == runs[-1][0]:
                runs.pop()
                covered = 1
            strides.append(runs[-1][1] * covered)
            covered = covered * size
        if len(runs) > 1 or covered != runs[0][0]:
            return None
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def reach(self) -> tuple[Dim, Dim]:
        """The lowest and highest element offsets, relative to the first element, when no axis is empty."""
        low: Dim = 0
        high: Dim = 0
        for size, stride in zip(self.shape, self.strides, strict=True):
            if dims.typical(stride) < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high


def replaced(shape: Sequence[Dim], axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def memory_order(strides: Iterable[Dim]) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    distances = [abs(dims.typical(stride)) for stride in strides]
    return sorted(range(len(distances)), key=lambda axis: -distances[axis])
