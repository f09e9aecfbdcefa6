"""The runtimes of one conversion, and what happens when their code or their events are not as expected."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from opsmith.ir import registry
from opsmith.ir.blame import at, line_of
from opsmith.ir.errors import Error
from opsmith.trace.reading.batches import Body, fields_of
from opsmith.trace.runtimes import Runtime

Runtimes: TypeAlias = dict[str, Runtime]
"""By the names of both of their events."""


def plugged_in() -> Runtimes:
    registry.discover()
    runtimes: Runtimes = {}
    for cls in registry.runtimes.values():
        with blaming(cls.title):
            runtimes |= dict.fromkeys((cls.enter.name, cls.exit.name), cls())
    return runtimes


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise failure(subject, error) from error


def failure(subject: str | Body, error: Exception) -> Error:
    """A plug-in's mistake, or an event whose metadata gives a known name to other fields."""
    place = subject if isinstance(subject, str) else f"cannot convert {subject[0]} {fields_of(subject)!r:.200}"
    return Error(at(line_of(error), f"{place}: {type(error).__name__}: {error}"))
