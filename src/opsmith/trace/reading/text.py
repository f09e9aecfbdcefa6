"""Reads events from lines of text: opsmith's, which begin with a time and a thread, and Zephelin's, which do not."""

import re
from collections.abc import Iterator
from typing import Any

from opsmith.trace.events import EVENTS, builtin
from opsmith.trace.losses import Loss, Losses, counted
from opsmith.trace.reading.batches import BATCH_SIZE, MOST_CACHED, REBOOT, Batch, Body, body_of
from opsmith.trace.reading.layouts import BANNER
from opsmith.trace.reading.mapping import Data, Pages, excerpt

_STAMP = r"\[([0-9]{1,18}) 0x([0-9a-f]{1,16})\] "
_LINE = re.compile(rb"(?=[^\r\n])(?:%s)?([^\r\n]*)[\r\n]*" % _STAMP.encode())
_LOG_PREFIX = re.compile(r"(?:\[(\d{1,5}):(\d\d):(\d\d)\.(\d{3}),(\d{3})\] )?(?:<\w+> [\w.]+: )?")  # Zephyr's
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MOST_LINE = 1 << 16
_STEP = 1000  # nanoseconds between events that have no time
_ENTER, _EXIT = builtin.INFERENCE_ENTER.name, builtin.INFERENCE_EXIT.name


class TextReader:
    def __init__(self, data: Data, file: str, losses: Losses) -> None:
        self._data, self._file, self._losses = data, file, losses
        self._events = {event.line.start.rstrip(): event for event in EVENTS if event.line.start.strip()}
        for event in builtin.INFERENCE_ENTER, builtin.INFERENCE_EXIT:  # older builds print no more than this
            self._events[f"{event.name}:"] = event
        self._starts = re.compile("|".join(map(re.escape, sorted(self._events, key=len, reverse=True))))
        self._skipped: tuple[int, int] | None = None

    def recognises(self) -> bool:
        starts = re.compile(self._starts.pattern.encode())
        lines = (_LINE.match(self._data, start.start()) for start in starts.finditer(self._data))
        return any(line and self._parse(line[3], None) for line in lines)

    def batches(self) -> Iterator[Batch]:
        times: list[int] = []
        bodies: list[Body] = []
        for time, body in self._timed(self._lines()):
            times.append(time)
            bodies.append(body)
            if len(times) == BATCH_SIZE:
                yield times, bodies, [()] * len(times)
                times, bodies = [], []
        if times:
            yield times, bodies, [()] * len(times)

    def _lines(self) -> Iterator[tuple[int | None, Body, bool]]:
        """Each event's time if it has one, its body, and whether the time is one of opsmith's, which never wrap."""
        known: dict[tuple[bytes, bytes], Body] = {}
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
            if not (body := known.get((thread, rest))):
                if not (parsed := self._parse(rest, thread)):
                    if rest.strip():
                        self._skip(*line.span())
                    if BANNER in rest:
                        yield 0, REBOOT, True
                    continue
                body, time, before, has_stamp = parsed
                if before:
                    self._skip(line.start(), line.start(3) + before)
                    stamp = b"%d" % time if has_stamp and time is not None else None
                elif time is None:
                    known = known if len(known) < MOST_CACHED else {}
                    known[thread, rest] = body
            if self._skipped:
                self._report()
            yield (int(stamp), body, True) if stamp else (time, body, False)
        self._report()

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
        fields: dict[str, Any] | None = event.line.read(rest if thread else bare)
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

    def _timed(self, lines: Iterator[tuple[int | None, Body, bool]]) -> Iterator[tuple[int, Body]]:
        """Keeps the order of lines whose times are missing or wrap."""
        now = last = wraps = untimed = 0
        previous, held = "", None
        for time, body, is_exact in lines:
            if held and (is_exact or "op_idx" not in body[1]):
                yield (now := now + _STEP), held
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
            yield now, body
        if held:
            yield now + _STEP, held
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
