"""What the numbers in a buffer stand for, and so the events that its records are."""

import itertools
from collections.abc import Iterator, Mapping

from opsmith.ir.errors import Error
from opsmith.trace.events import Record, builtin
from opsmith.trace.events.fields import encode
from opsmith.trace.outline import Outline
from opsmith.trace.recording.buffer import EXIT, FUNCTION, INFERENCE, OPERATOR, Batch
from opsmith.trace.recording.hooks import Subject, addresses

_FIRST_MODEL_ID = 0x10001  # clear of the small numbers that users give
_INFERENCES = builtin.INFERENCE_ENTER.name, builtin.INFERENCE_EXIT.name
_OPERATORS = builtin.TFLM_ENTER.name, builtin.TFLM_EXIT.name
_WIDE_OPERATORS = builtin.WIDE_ENTER.name, builtin.WIDE_EXIT.name
_FUNCTIONS = builtin.FUNCTION_ENTER.name, builtin.FUNCTION_EXIT.name


class Subjects:
    """The models and threads of one recording."""

    def __init__(self) -> None:
        self.models: dict[int, Subject] = {}
        self.sizes: dict[int, Mapping[str, int]] = {}  # of each model's last run
        self.threads: dict[int, str] = {}
        self.ids: dict[Subject, int] = {}  # those that were not given
        self._steps: dict[int, list[tuple[int, int, str]]] = {}
        self._unused = itertools.count(_FIRST_MODEL_ID)

    def identify(self, subject: Subject, given: int | None) -> int:
        if given is None:
            given = self.ids.get(subject) or self.ids.setdefault(
                subject, next(n for n in self._unused if n not in self.models)
            )
        if self.models.setdefault(given, subject) is not subject:
            raise Error(f"model id {given} already stands for another model in this recording")
        return given

    def outline(self, model: int) -> Outline:
        return self.models[model].outline.sized(self.sizes.get(model, {}))

    def model_records(self, model: int, timestamp: int) -> Iterator[Record]:
        outline = self.outline(model)
        pieces = outline.pieces()
        for count, piece in enumerate(pieces, 1):
            yield builtin.MODEL.record(timestamp, model_id=model, remaining=len(pieces) - count, outline=piece)
        for index, step in enumerate(outline.steps):
            place = {"model_id": model, "subgraph_idx": step.subgraph, "op_idx": index}
            for name in step.names:
                yield builtin.LAYER.record(timestamp, **place, name=builtin.shortened(name))

    def thread_record(self, thread: int, timestamp: int) -> Record:
        fields = {"cpu_id": 0, "thread_id": thread, "name": self._thread_name(thread), "stack_base": 0, "stack_size": 0}
        return Record(builtin.THREAD_INFO.name, timestamp, fields)

    def symbol_records(self, batches: list[Batch], timestamp: int) -> Iterator[Record]:
        called = {row[4] for batch in batches for row in batch.rows() if row[3] & ~EXIT == FUNCTION}
        for name, address in list(addresses.items()):
            if address in called:
                yield builtin.SYMBOL.record(timestamp, address=address, name=builtin.shortened(name))

    def records(self, batch: Batch) -> Iterator[Record]:
        time = 0
        for time, model, thread, kind, number, used, tail in batch.rows():
            family, leaving = kind & ~EXIT, kind & EXIT
            if family == OPERATOR:
                subgraph, size, tag = (self._steps.get(model) or self._described_steps(model))[number]
                is_wide = max(number, subgraph) > 0xFFFF or used >= builtin.UNKNOWN
                fields = {
                    "cpu_id": 0,
                    "thread_id": thread,
                    "subgraph_idx": subgraph,
                    "op_idx": number,
                    "tag_len": size,
                    "tag": tag,
                    "arena_used_bytes": builtin.UNKNOWN if used < 0 else used,
                    "arena_tail_usage": builtin.UNKNOWN if tail < 0 else tail,
                }
                yield Record((_WIDE_OPERATORS if is_wide else _OPERATORS)[leaving], time, fields)
            elif family == INFERENCE:
                yield Record(_INFERENCES[leaving], time, {"cpu_id": 0, "thread_id": thread, "model_id": model})
            elif family == FUNCTION:
                context = {"mode": 0, "cpu": 0, "thread_id": thread, "thread_name": self._thread_name(thread)}
                yield Record(_FUNCTIONS[leaving], time, {"callee": number, "caller": used, **context})
            else:
                name, values = batch.others[number]
                yield Record(name, time, dict(values))
        if batch.dropped:
            yield Record(builtin.DROPPED.name, time, {"count": batch.dropped})

    def _described_steps(self, model: int) -> list[tuple[int, int, str]]:
        """Each one's subgraph, and its tag's size and text."""
        tagged = [(step.subgraph, builtin.shortened(step.tag)) for step in self.models[model].outline.steps]
        return self._steps.setdefault(model, [(subgraph, len(tag.encode()) + 1, tag) for subgraph, tag in tagged])

    def _thread_name(self, thread: int) -> str:
        return encode(self.threads[thread], 19).decode()
