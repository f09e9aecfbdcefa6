"""Reads events from lines of text: opsmith's, which begin with a time and a thread, and Zephelin's, which do not."""

import functools
import itertools
import re
from collections.abc import Iterator
from string import Formatter
from typing import Any, NamedTuple, TypeAlias

from opsmith.trace.events import EVENTS, Event, builtin
from opsmith.trace.losses import Loss, Losses, counted
from opsmith.trace.reading.batches import BATCH_SIZE, MOST_CACHED, REBOOT, Batch, Body, Counts, body_of, fields_of
from opsmith.trace.reading.counters import Counters
from opsmith.trace.reading.layouts import BANNER
from opsmith.trace.reading.mapping import Data, Pages, excerpt

_STAMP = r"\[([0-9]{1,18}) 0x([0-9a-f]{1,16})\] "
_LINE = re.compile(rb"(?=[^\r\n])(?:%s)?([^\r\n]*)[\r\n]*" % _STAMP.encode())
_LOG_PREFIX = re.compile(r"(?:\[(\d{1,5}):(\d\d):(\d\d)\.(\d{3}),(\d{3})\] )?(?:<\w+> [\w.]+: )?")  # Zephyr's
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MOST_LINE = 1 << 16
_STEP = 1000  # nanoseconds between events that have no time
_ENTER, _EXIT = builtin.INFERENCE_ENTER.name, builtin.INFERENCE_EXIT.name
_HEAD = 16  # bytes that tell which event a line is likely to be
_MOST_VARIED = 512  # bytes of a line whose numbers are picked out, which may take backtracking

_Event: TypeAlias = tuple[int | None, Body, Counts, bool]
"""Its time if it has one, its body and counts, and whether the time is one of opsmith's, which never wrap."""


class _Form(NamedTuple):
    pattern: re.Pattern[bytes]
    """Its groups are text and a number by turns."""
    names: tuple[str, ...]


@functools.lru_cache(256)
def _form(event: Event, varying: tuple[str, ...]) -> _Form:
    """The event's line, cut around those of these fields that it shows in decimal."""
    pattern, names = "(", []
    plain = {"timestamp", *(it.name for it in event.payload.fields if it.length is None)}
    for literal, name, style, _ in Formatter().parse(event.text):
        pattern += re.escape(literal)
        if name in varying and not style:
            pattern += ")(-?[0-9]{1,20})("
            names.append(name)
        elif name:
            pattern += "[^ ]+" if name in plain else ".*"
    return _Form(re.compile(rf"{pattern}\s*)".encode()), tuple(names))


class TextReader:
    def __init__(self, data: Data, file: str, losses: Losses) -> None:
        self._data, self._file, self._losses = data, file, losses
        self._events = {event.line.start.rstrip(): event for event in EVENTS if event.line.start.strip()}
        for event in builtin.INFERENCE_ENTER, builtin.INFERENCE_EXIT:  # older builds print no more than this
            self._events[f"{event.name}:"] = event
        self._starts = re.compile("|".join(map(re.escape, sorted(self._events, key=len, reverse=True))))
        self._skipped: tuple[int, int] | None = None
        self._counters = Counters()
        self._known: dict[tuple[bytes, ...], Body] = {}  # by the thread and the line, less its time and counts
        self._forms: dict[bytes, list[_Form]] = {}  # by the head of their lines

    def recognises(self) -> bool:
        starts = re.compile(self._starts.pattern.encode())
        lines = (_LINE.match(self._data, start.start()) for start in starts.finditer(self._data))
        return any(line and self._parse(line[3], None) for line in lines)

    def batches(self) -> Iterator[Batch]:
        events = self._timed(self._lines())
        while some := list(itertools.islice(events, BATCH_SIZE)):
            times, bodies, counts = map(list, zip(*some, strict=True))
            yield times, bodies, counts

    def _lines(self) -> Iterator[_Event]:
        known = self._known
        pages, size = Pages(self._data), len(self._data)
        for count, line in enumerate(_LINE.finditer(self._data)):
            stamp, thread, rest = line.groups()
            if count % BATCH_SIZE == 0:
                pages.release(line.start())
            if line.end(3) == size and (stamp or rest.strip()):  # a number or a name that is cut short still parses
                if stamp or not self._parse(rest, None):
                    self._skip(*line.span())
                    continue
                self._losses.add(
                    Loss("bytes", "the last line has no end, and may be cut short", self._file, *line.span())
                )
            time = None
            counts: Counts = ()
            if body := known.get((thread, rest)):
                pass
            elif varied := self._varied(thread, rest):
                time, body, counts = varied
            else:
                if not (parsed := self._parse(rest, thread)):
                    if rest.strip():
                        self._skip(*line.span())
                    if BANNER in rest:
                        yield 0, REBOOT, (), True
                    continue
                body, time, before, has_stamp = parsed
                if before:
                    self._skip(line.start(), line.start(3) + before)
                    stamp = b"%d" % time if has_stamp and time is not None else None
                else:
                    self._learn(thread, rest, body, time)
            if self._skipped:
                self._report()
            yield (int(stamp), body, counts, True) if stamp else (time, body, counts, False)
        self._report()

    def _varied(self, thread: bytes, line: bytes) -> tuple[int | None, Body, Counts] | None:
        """A line that differs from an earlier one only in its time and counts."""
        for pattern, names in self._forms.get(line[:_HEAD], ()) if len(line) < _MOST_VARIED else ():
            if (match := pattern.fullmatch(line)) and (body := self._known.get((thread, *match.groups()[::2]))):
                numbers = tuple(map(int, match.groups()[1::2]))
                if "timestamp" not in names:
                    return None, body, numbers
                at = names.index("timestamp")
                return (numbers[at], body, numbers[:at] + numbers[at + 1 :]) if numbers[at] >= 0 else None
        return None

    def _learn(self, thread: bytes, line: bytes, body: Body, time: int | None) -> None:
        if len(self._known) > MOST_CACHED:
            self._known.clear()
            self._forms.clear()
        event, fields = EVENTS.by_name[body[0]], fields_of(body)
        form = _form(event, ("timestamp", *self._counters.choose(event.name, event.payload)))
        match = form.pattern.fullmatch(line) if form.names and len(line) < _MOST_VARIED else None
        if match and [*map(int, match.groups()[1::2])] == [fields.get(name, time) for name in form.names]:
            fields |= dict.fromkeys(fields.keys() & form.names)
            self._known[thread, *match.groups()[::2]] = body_of(event.name, fields)
            if form not in (forms := self._forms.setdefault(line[:_HEAD], [])):
                forms.append(form)
        elif time is None:
            self._known[thread, line] = body

    def _parse(self, line: bytes, thread: bytes | None) -> tuple[Body, int | None, int, bool] | None:
        """The body, the time in it, how many bytes of something else come first, and whether a stamp follows those."""
        text = line[:_MOST_LINE].decode(errors="surrogateescape")
        if not (starts := list(self._starts.finditer(text))):
            return None
        # A line that was cut short runs into the next. Only opsmith's own names may look like events.
        stamps = list(re.finditer(_STAMP, text))
        start = starts[0] if thread and not any(s.end() == starts[-1].start() for s in stamps) else starts[-1]
        event, before, rest = self._events[start[0]], text[: start.start()], text[start.start() :]
        rest = rest.encode(errors="surrogateescape").decode(errors="replace")
        bare = _COLOUR.sub("", rest).rstrip()
        fields: dict[str, Any] | None = event.line.read(rest) if thread else None  # our own may end in a space
        fields = event.line.read(bare) if fields is None else fields
        if fields is None and bare not in (f"{_ENTER}:", f"{_EXIT}:"):
            return None
        fields = fields or {}
        time = fields.pop("timestamp", None)
        if has_stamp := bool(stamps) and stamps[-1].end() == len(before):
            before, time, thread = before[: stamps[-1].start()], int(stamps[-1][1]), stamps[-1][2].encode()
        elif log := _LOG_PREFIX.fullmatch(_COLOUR.sub("", before)):
            before = ""
            if log[1] and time is None:
                hours, minutes, seconds, milli, micro = map(int, log.groups())
                time = ((((hours * 60 + minutes) * 60 + seconds) * 1000 + milli) * 1000 + micro) * 1000
        if thread and any(field.name == "thread_id" for field in event.payload.fields):
            fields = {"thread_id": int(thread, 16)} | fields
        return body_of(event.name, fields), time, len(before.encode(errors="surrogateescape")), has_stamp

    def _timed(self, lines: Iterator[_Event]) -> Iterator[tuple[int, Body, Counts]]:
        """Keeps the order of lines whose times are missing or wrap."""
        now = last = wraps = untimed = 0
        previous, held = "", None
        for time, body, counts, is_exact in lines:
            if held and (is_exact or "op_idx" not in body[1]):
                yield (now := now + _STEP), held, ()
                held = None
            if is_exact and time is not None:
                now, last, wraps = time, 0, 0
            elif body[0] == _EXIT and previous == _ENTER and time is None:
                held, untimed = body, untimed + 1  # its operators may be printed after it
                continue
            elif time is None:
                now, untimed = now + _STEP, untimed + 1
            else:
                wraps += last - time > 1 << 24 and last < 1 << 32
                now, last = max(time + (wraps << 32), now), time
            previous = body[0]
            yield now, body, counts
        if held:
            yield now + _STEP, held, ()
        if untimed:
            message = f"no time is given for {counted(untimed, 'event')}, so each is put 1 us after the one before"
            self._losses.add(Loss("note", message, self._file))

    def _skip(self, start: int, end: int) -> None:
        self._skipped = self._skipped[0] if self._skipped else start, end

    def _report(self) -> None:
        if self._skipped:
            is_cut = self._skipped[1] == len(self._data) and self._data[-1:] not in b"\r\n"
            message = f"skipped text{', which ends inside a line' * is_cut}: {excerpt(self._data, *self._skipped)}"
            self._losses.add(Loss("bytes", message, self._file, *self._skipped))
        self._skipped = None
