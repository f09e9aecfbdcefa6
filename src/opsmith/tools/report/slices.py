"""A thread's begins and ends, paired into slices and stacked into rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opsmith.tools.report.gathering import Mark


@dataclass(slots=True, eq=False)
class Slice:
    name: str
    start: int
    end: int
    entered: int  # positions of arguments
    exited: int
    is_finished: bool = True
    row: int = 0
    parent: "Slice | None" = None


def pair(marks: Sequence[Mark]) -> tuple[list[Slice], list[Mark]]:
    """The slices, parents first, and the ends that had no begin. What never ends lasts to the thread's last event."""
    slices, strays = [], []
    begun: dict[Slice, None] = {}  # in order
    by_name: defaultdict[str, list[Slice]] = defaultdict(list)
    for mark in sorted(marks, key=lambda it: it.time):
        if mark.phase != "E":
            slices.append(new := Slice(mark.name, mark.time, mark.time + mark.duration, mark.arguments, mark.arguments))
            if mark.phase == "B":
                begun[new] = None
                by_name[mark.name].append(new)
        elif named := by_name.get(mark.name or (next(reversed(begun)).name if begun else "")):
            del begun[ended := named.pop()]
            ended.end, ended.exited = mark.time, mark.arguments
        else:
            strays.append(mark)
    last = max(mark.time + mark.duration for mark in marks)
    for unfinished in begun:
        unfinished.end, unfinished.is_finished = last, False
    slices.sort(key=lambda it: (it.start, -it.end))
    _stack(slices)
    return slices, strays


def _stack(slices: Sequence[Slice]) -> None:
    """Each goes in the first free row under the innermost slice that holds it, so nothing in a row overlaps."""
    around: list[Slice] = []
    free_from: list[int] = []
    for it in slices:
        while around and (around[-1].end < it.end or around[-1].end <= it.start):
            around.pop()
        if around:
            it.parent, it.row = around[-1], around[-1].row + 1
        while it.row < len(free_from) and free_from[it.row] > it.start:
            it.row += 1
        free_from[it.row : it.row + 1] = [it.end]
        around.append(it)
