"""Slices merged by their call paths, for a flame graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opsmith.tools.report.slices import Slice


@dataclass(slots=True, eq=False)
class Frame:
    kind: int
    row: int
    calls: int = 0
    total: int = 0
    start: int = 0
    children: dict[int, "Frame"] = field(default_factory=dict)

    @property
    def own(self) -> int:
        """The time outside its children."""
        return self.total - sum(child.total for child in self.children.values())


def merge(kinds: Mapping[Slice, int]) -> list[Frame]:
    """From a thread's slices, parents first. The frames come depth first, with the longest of siblings on the left."""
    root = Frame(-1, -1)
    frames: dict[Slice | None, Frame] = {None: root}
    for it, kind in kinds.items():
        parent = frames[it.parent]
        if kind not in parent.children:
            parent.children[kind] = Frame(kind, parent.row + 1)
        frames[it] = frame = parent.children[kind]
        frame.calls += 1
        frame.total += it.end - it.start
    for frame in reversed(dict.fromkeys(frames.values())):
        frame.total -= min(frame.own, 0)  # children that overlap each other still lie side by side here

    placed, waiting = [], [root]  # no recursion: a trace may be deeper than Python's stack
    while waiting:
        placed.append(frame := waiting.pop())
        children, start = sorted(frame.children.values(), key=lambda it: -it.total), frame.start
        for child in children:
            child.start, start = start, start + child.total
        waiting += reversed(children)
    return placed[1:]
