"""A grid for work that must go along one axis in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opsmith import lang
from opsmith.ir import dims
from opsmith.ir.dims import Shape
from opsmith.ir.layout import replaced


@dataclass(frozen=True)
class Line:
    """`line[n]` is the place of its n-th element. With several lanes, it is so many lines side by side."""

    first: lang.Place
    axis: int
    lanes: int

    def __getitem__(self, step: lang.Index | lang.Span) -> lang.Place:
        return (*self.first[: self.axis], step, *self.first[self.axis + 1 :])


def lines(shape: Shape, axis: int, across: Sequence[int] = ()) -> Iterator[Line]:
    """A task for each line along `axis`. Vectors run along the last of the axes `across`, if there is another."""
    kept = replaced(shape, axis, 1)
    along = next((other for other in reversed(across) if other != axis), None)
    if along is None:
        for first in lang.grid(*kept):
            yield Line(first, axis, 1)
        return
    width = 4 * lang.target().lanes  # several cache lines at each step, since the steps may be far apart
    for first in lang.grid(*replaced(kept, along, dims.ceil_divide(shape[along], width))):
        for span in lang.spans(shape[along], width, (first[along], width)):
            yield Line((*first[:along], span, *first[along + 1 :]), axis, span.lanes)
