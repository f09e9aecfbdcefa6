"""Trace Event Format, as dicts and as JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from opsmith import files
from opsmith.trace.reading.batches import filled
from opsmith.trace.tef.meanings import Meaning
from opsmith.trace.tef.nesting import Placed, Thread

TefEvent: TypeAlias = dict[str, Any]

CATEGORY = "zephyr"

as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def metadata(name: str, args: Any) -> TefEvent:
    """An event about the whole trace."""
    return {"name": name, "cat": CATEGORY, "ph": "M", "ts": 0, "pid": 0, "tid": 0, "args": args}


def label(kind: str, pid: int, tid: int, name: str) -> TefEvent:
    """The name of a thread or a process."""
    return {"name": f"{kind}_name", "cat": CATEGORY, "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}}


def as_dicts(batch: list[Placed]) -> Iterator[TefEvent]:
    for time, it, thread, counts in batch:
        event = {
            "name": it.name,
            "cat": CATEGORY,
            "ph": it.phase,
            "ts": time / 1000,
            "pid": thread.pid,
            "tid": thread.tid,
        }
        if it.args:
            event["args"] = filled(it.args, counts)
        yield event


def as_lines(batch: list[Placed]) -> list[str]:
    """The same as JSON. Only the time and the counts are new in each."""
    return [
        f"{(it.text or _template(it)) % counts if counts else it.text or _start(it)}"
        f"{thread.text or _place(thread)}{time / 1000}}}"
        for time, it, thread, counts in batch
    ]


def _start(meaning: Meaning) -> str:
    event: TefEvent = {"name": meaning.name, "cat": CATEGORY, "ph": meaning.phase}
    if meaning.args:
        event["args"] = meaning.args
    meaning.text = as_json(event)[:-1]
    return meaning.text


def _template(meaning: Meaning) -> str:
    """Inside a string, a quotation mark comes after a backslash."""
    meaning.text = re.sub(r'(?<=\w":)null', "%d", _start(meaning).replace("%", "%%"))
    return meaning.text


def _place(thread: Thread) -> str:
    thread.text = f',"pid":{thread.pid},"tid":{thread.tid},"ts":'
    return thread.text


def write_lines(batches: Iterable[list[str]], path: Path) -> int:
    """An array with an event on each line. Returns their number."""
    count = 0
    with files.writing(path) as file:
        file.write(b"[")
        for lines in filter(None, batches):
            file.write(b",\n" if count else b"\n")
            file.write(",\n".join(lines).encode())
            count += len(lines)
        file.write(b"\n]\n")
    return count
