"""What models and backends know of recording. Every program imports this, so it leaves the events unimported."""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from opsmith.trace.outline import Outline

if TYPE_CHECKING:
    from opsmith.trace.recording.recorder import Recording

recordings: list["Recording"] = []
"""The one that is under way, if any. Looking at this list is all that an untraced run pays."""

preparations: set[Callable[[], object]] = set()
"""Called before a recording starts, so that their time is no part of it."""

addresses: dict[str, int] = {}
_counter = itertools.count(1)


def function_address(name: str) -> int:
    """A number for a function, which lasts as long as the process. A host's real addresses do not fit the event."""
    return addresses.get(name) or addresses.setdefault(name, next(_counter))


class Subject:
    """A model, to a recording. Its outline is made only when it is needed, which may be after the model has closed."""

    def __init__(self, outline: Callable[[], Outline]) -> None:
        self._outline = outline

    @cached_property
    def outline(self) -> Outline:
        return self._outline()
