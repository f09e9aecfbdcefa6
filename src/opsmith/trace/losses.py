"""What a trace has lost, and what had to be made up for it."""

from collections import Counter
from typing import Literal, NamedTuple

Kind = Literal["bytes", "unknown", "unmatched", "dropped", "left out", "note"]

_MOST_KEPT = 1000  # of each kind, so that memory stays bounded
_MOST_SHOWN = 10
_PLURALS: dict[Kind, str] = {
    "bytes": "damaged or foreign stretches",
    "unknown": "kinds of unknown event",
    "unmatched": "unmatched events",
    "dropped": "reports of dropped events",
    "left out": "reports of events left out",
    "note": "notes",
}


class Loss(NamedTuple):
    kind: Kind
    message: str
    file: str | None = None
    start: int | None = None
    end: int | None = None
    """The offset after its last byte."""

    def __str__(self) -> str:
        place = f"bytes {self.start} to {self.end}" if self.end is not None else None
        return ": ".join(filter(None, (self.file, place, self.message)))


class Losses:
    def __init__(self) -> None:
        self.kept: list[Loss] = []
        self.counts: Counter[Kind] = Counter()

    def add(self, loss: Loss) -> None:
        self.counts[loss.kind] += 1
        if self.counts[loss.kind] <= _MOST_KEPT:
            self.kept.append(loss)

    def forget(self, kind: Kind) -> None:
        self.kept = [loss for loss in self.kept if loss.kind != kind]
        del self.counts[kind]

    def lines(self) -> list[str]:
        """The first few of each kind, for people."""
        lines = []
        for kind, plural in _PLURALS.items():
            lines += [str(loss) for loss in self.kept if loss.kind == kind][:_MOST_SHOWN]
            if self.counts[kind] > _MOST_SHOWN:
                lines.append(f"and {self.counts[kind] - _MOST_SHOWN:,} more {plural}")
        return lines


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
