"""Events in bulk, as every reader yields them.

A trace says the same few things again and again, so what an event says is kept apart from when it says it. Each later
stage then works once for each distinct body, and not once for each event.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from opsmith.trace.events import Record, builtin

Body: TypeAlias = tuple[str, tuple[str, ...], tuple[Any, ...]]
"""An event's name, and the names and values of its fields."""
Counts: TypeAlias = tuple[int, ...]
"""The values of the fields that a body has None for."""
Batch: TypeAlias = tuple[list[int], list[Body], list[Counts]]
"""Nanoseconds, bodies and counts, in the order of the wire."""

BATCH_SIZE = 4096
MOST_CACHED = 1 << 15  # bodies, in any one cache
REBOOT: Body = (builtin.REBOOTED.name, (), ())


def body_of(name: str, fields: Mapping[str, Any]) -> Body:
    values = tuple(fields.values())
    if list in map(type, values):
        values = tuple(tuple(value) if isinstance(value, list) else value for value in values)
    return name, tuple(fields), values


def fields_of(body: Body) -> dict[str, Any]:
    return dict(zip(body[1], body[2]))  # noqa: B905 (the keyword takes a third of the time)


def filled(fields: dict[str, Any], counts: Counts) -> dict[str, Any]:
    rest = iter(counts)
    return {key: next(rest, None) if value is None else value for key, value in fields.items()} if counts else fields


def batched(records: Iterable[Record]) -> Iterator[Batch]:
    rest = iter(records)
    while some := list(itertools.islice(rest, BATCH_SIZE)):
        yield [it.timestamp for it in some], [body_of(it.name, it.fields) for it in some], [()] * len(some)
