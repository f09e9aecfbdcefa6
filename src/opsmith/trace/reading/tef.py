"""Reads Trace Event Format that some other tool has written, an event at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from opsmith.trace.losses import Loss, Losses
from opsmith.trace.reading.mapping import Data, Pages

_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[(?=\s*[{\]])|(\{)(?=\s*"))')
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(r',\s*(?=\{\s*"(?:name|cat|ph|ts|pid|tid|args)")')
_CHUNK = 1 << 16
_MOST_EVENT = 1 << 26  # characters; a MODEL event can be large
_decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode


def first_event(data: Data) -> int | None:
    """The offset inside the array of events, if this is TEF."""
    match = None if b"\0" in data[:64] else _START.match(data)  # a timestamp can look like a bracket
    if match and match[1]:
        match = _EVENTS.search(data)
    return match.end() if match else None


def read_tef(data: Data, start: int, file: str, losses: Losses) -> Iterator[dict[str, Any]]:
    """Each has a `name` and a `ph`, and numbers for `pid` and `tid` unless it has strings."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    text, at, loaded, pages = "", 0, start, Pages(data)

    def offset(position: int) -> int:
        return min(loaded, len(data)) - len(text[position:].encode(errors="surrogateescape") + decoder.getstate()[0])

    while True:
        at = _GAP.match(text, at).end()  # type: ignore[union-attr]
        if text.startswith("]", at) or (at == len(text) and loaded >= len(data)):  # the format lets `]` be missing
            return
        try:
            event, end = _decode(text, at)
        except (ValueError, RecursionError) as error:
            # Damage shows well before the end of what is loaded. An event that is only incomplete does not.
            is_short = isinstance(error, json.JSONDecodeError) and (
                error.pos > len(text) - 16 or error.msg.startswith("Unterminated")
            )
            following = None if is_short and loaded < len(data) else _NEXT_EVENT.search(text, at)
            if not following and loaded < len(data) and len(text) - at < _MOST_EVENT:
                more = max(_CHUNK, len(text) - at)
                text, at = text[at:] + decoder.decode(data[loaded : loaded + more], loaded + more >= len(data)), 0
                pages.release(loaded)
                loaded += more
                continue
            end = following.end() if following else len(text)
            message = "the trace ends inside an event" if is_short and not following else "skipped damaged JSON"
            losses.add(Loss("bytes", message, file, offset(at), offset(end)))
        else:
            for key in ("pid", "tid") if isinstance(event, dict) else ():
                if type(number := event.get(key)) is float and number.is_integer():  # some writers have only floats
                    event[key] = int(number)
            if _is_event(event):
                yield {"name": "", "pid": 0, "tid": 0} | event
            else:
                losses.add(Loss("bytes", "skipped what is not a trace event", file, offset(at), offset(end)))
        at = end


def _is_event(event: Any) -> bool:
    if (
        not isinstance(event, dict)
        or not isinstance(event.get("ph"), str)
        or not isinstance(event.get("name", ""), str)
    ):
        return False
    times: tuple[Any, Any] = event.get("ts", 0 if event["ph"] == "M" else None), event.get("dur", 0)
    return all(type(time) in (int, float) and abs(time) < 1e19 for time in times) and all(
        type(event.get(key, 0)) in (int, str) for key in ("pid", "tid")
    )
