"""All that the page shows, as plain data in columns. Times are nanoseconds from the trace's first event."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from opsmith.tools.pages import visible
from opsmith.tools.report import flames, layout
from opsmith.tools.report.gathering import Gathered, Thread, spelled
from opsmith.tools.report.kinds import Kinds
from opsmith.tools.report.models import ModelGraph
from opsmith.tools.report.slices import Slice, pair

_MOST_NAMES = 5


def content(gathered: Gathered) -> dict[str, Any]:
    problems = [f"Skipped {_events(count)}: {why}" for why, count in gathered.skipped.items()]
    models = _models(gathered, problems)
    series = gathered.samples.series()
    times = [mark.time for marks in gathered.marks.values() for mark in marks]
    origin = min([*times, *(it.points[0][0] for it in series)], default=0)
    end = max((it.points[-1][0] for it in series), default=origin)

    kinds, threads = Kinds(models, gathered.arguments), []
    for thread, marks in gathered.marks.items():
        name, (slices, strays) = _thread_name(thread, gathered), pair(marks)
        problems += _unmatched(name, "ended without a begin", [it.name for it in strays])
        problems += _unmatched(name, "began and never ended", [it.name for it in slices if not it.is_finished])
        for it in slices:  # a converter that closed them has said so itself
            it.is_finished &= not gathered.arguments[it.exited].get("unfinished")
        if slices:
            numbers = kinds.classify(slices)
            kinds.add_times(frames := flames.merge(numbers))
            end = max(end, max(it.end for it in slices))
            threads.append({"name": name, "rows": _rows(numbers, origin), "flame": _flame(frames)})
    return {
        "events": gathered.count,
        "origin": origin / 1000,  # as a `ts`
        "duration": end - origin,
        "staticBytes": gathered.samples.static_bytes,
        "problems": problems,
        "threads": threads,
        "kinds": [_visible(kind.figures()) for kind in kinds.all],
        "arguments": _arguments(gathered),
        "series": [
            {
                "name": visible(it.name),
                "unit": it.unit,
                "capacity": it.capacity,
                "isArena": it.is_arena,
                "gaps": _gaps((time for time, _ in it.points), origin),
                "values": [value for _, value in it.points],
            }
            for it in series
        ],
        "models": [_drawn(model) for model in models],
        "nodeSize": (layout.NODE_WIDTH, layout.NODE_HEIGHT),
    }


def _models(gathered: Gathered, problems: list[str]) -> list[ModelGraph]:
    models = []
    for number, given in enumerate(gathered.models):
        try:
            models.append(ModelGraph(given, number))
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            problems.append(f"MODEL event {number} is malformed, so its graph is left out: {cause}")
            models.append(ModelGraph({}, number))
    return models


def _thread_name(thread: Thread, gathered: Gathered) -> str:
    process, number = thread
    name = gathered.thread_names.get(thread) or f"thread {spelled('thread_id', _whole(number))}"
    return visible(name if all(it[0] == process for it in gathered.marks) else f"{name}, process {process}")


def _whole(text: str) -> int | str:
    return int(text) if text.isdecimal() and len(text) <= 20 else text


def _unmatched(thread: str, what: str, names: Sequence[str]) -> list[str]:
    counts = Counter(names).most_common()
    listed = [name if count == 1 else f"{name} ({count:,})" for name, count in counts[:_MOST_NAMES]]
    listed += ["..."] * (len(counts) > _MOST_NAMES)
    return [f"On {thread}, {_events(len(names))} {what}: {', '.join(listed)}"] if names else []


def _events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


def _rows(kinds: dict[Slice, int], origin: int) -> list[dict[str, Any]]:
    rows = defaultdict(list)
    for it in kinds:
        rows[it.row].append(it)
    return [
        {
            "gaps": _gaps((it.start for it in row), origin),
            "durations": [it.end - it.start for it in row],
            "kinds": [kinds[it] for it in row],
            "entered": [it.entered for it in row],
            "exited": [it.exited if it.is_finished else -1 for it in row],
        }
        for _, row in sorted(rows.items())
    ]


def _flame(frames: Sequence[flames.Frame]) -> list[dict[str, Any]]:
    rows = defaultdict(list)
    for it in frames:
        rows[it.row].append(it)
    return [
        {
            "gaps": _gaps((it.start for it in row), 0),
            "durations": [it.total for it in row],
            "kinds": [it.kind for it in row],
            "calls": [it.calls for it in row],
            "own": [it.own for it in row],
        }
        for row in rows.values()
    ]


def _gaps(times: Iterable[int], origin: int) -> list[int]:
    """Each time less the one before, which compresses far better."""
    return [later - earlier for earlier, later in itertools.pairwise((origin, *times))]


def _arguments(gathered: Gathered) -> list[dict[str, str]]:
    return [
        {visible(str(key)): visible(spelled(key, value)) for key, value in args.items()} for args in gathered.arguments
    ]


def _drawn(model: ModelGraph) -> dict[str, Any]:
    edges = list(model.edges)
    centres, bends = layout.lay_out(len(model.nodes), edges)
    return {
        "name": visible(model.name),
        "nodes": [_visible(asdict(it)) | {"x": x, "y": y} for it, (x, y) in zip(model.nodes, centres, strict=True)],
        "edges": [{"from": a, "to": b, "bends": route} for (a, b), route in zip(edges, bends, strict=True)],
    }


def _visible(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _visible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_visible, value))
    return visible(value) if isinstance(value, str) else value
