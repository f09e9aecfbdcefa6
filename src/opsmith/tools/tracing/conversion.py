"""Any trace, with its models and its firmware, as Trace Event Format."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

from opsmith.ir.errors import Error
from opsmith.tools.tracing import descriptions, models
from opsmith.tools.tracing.runtimes import MicroTvm, OldMicroTvm
from opsmith.trace.elf import Firmware
from opsmith.trace.events import Record
from opsmith.trace.losses import Loss, Losses, counted
from opsmith.trace.ordering import Entry, Timeline
from opsmith.trace.reading import tef
from opsmith.trace.reading.batches import BATCH_SIZE, batched
from opsmith.trace.reading.mapping import mapped
from opsmith.trace.reading.sources import Stream, open_streams
from opsmith.trace.reboots import across_reboots
from opsmith.trace.tef import identities, writing
from opsmith.trace.tef.balancing import balanced
from opsmith.trace.tef.meanings import SAMPLES, Interpreter
from opsmith.trace.tef.nesting import FUNCTIONS_PID, Nesting, Placed, are_entangled
from opsmith.trace.tef.plugged import blaming, plugged_in
from opsmith.trace.tef.survey import Survey
from opsmith.trace.tef.writing import TefEvent

File: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

_MOST_NAMED = 12


class Recorded(Protocol):
    def records(self) -> Iterable[Record]: ...


class Conversion:
    """Reads a trace once. Its events can then be had any number of times, and `losses` says what they lack."""

    def __init__(
        self,
        trace: File | Recorded,
        *,
        models: Sequence[File] = (),
        model_ids: Sequence[int] = (),
        elf: File | None = None,
        metadata: Sequence[File] = (),
        instrumentation: File | None = None,
        naming: str | None = None,
        instants: bool = False,
        trim_metadata: bool = False,
    ) -> None:
        if model_ids and len(model_ids) != len(models):
            raise Error(f"there are {counted(len(models), 'model')} and {counted(len(model_ids), 'model id')}")
        self.losses = Losses()
        self._runtimes, self._timeline = plugged_in(), Timeline()
        self._survey = survey = Survey(self._runtimes, self.losses)
        self._firmware = None if elf is None else Firmware(elf)
        self._tef: tuple[Path, int] | None = None
        self.formats: list[str] = []
        for source in [trace] if instrumentation is None else [trace, instrumentation]:
            self._read(source, [*map(Path, metadata)])
        if self._tef and instrumentation is not None:
            raise Error(f"{self._tef[0]}: it is TEF already, which cannot be merged with another trace")
        if survey.dropped:
            self.losses.add(Loss("dropped", f"a full buffer dropped {counted(survey.dropped, 'event')}"))

        self._modules = identities.module_ids(survey)
        self._ids = [*{**survey.model_ids, **dict.fromkeys(self._modules.values())}]
        if len(self._modules) > 1 and 0 in self._ids:
            self._ids.remove(0)
        self._is_several = len(set(self._ids) - {0}) > 1
        self.naming = naming or ("2025" if "flat" in self.formats and not self._is_several else "current")
        if self.naming == "2025":
            old = OldMicroTvm()
            self._runtimes |= {event: old for event, it in self._runtimes.items() if type(it) is MicroTvm}
        self._instants, self._trims = instants or self.naming == "2025", trim_metadata
        self._models = self._describe([*map(Path, models)], model_ids)

    def events(self) -> Iterator[TefEvent]:
        """`MODEL` events, then the trace in time order, then names. Events may share their `args`."""
        parts: Iterator[Iterator[TefEvent]] = self._parts(writing.as_dicts, lambda events: iter(events))
        return itertools.chain.from_iterable(parts)

    def write(self, path: File) -> int:
        """As JSON. Returns the number of events."""
        return writing.write_lines(self._parts(writing.as_lines, lambda it: [*map(writing.as_json, it)]), Path(path))

    def _read(self, trace: File | Recorded, metadata: Sequence[Path]) -> None:
        if not isinstance(trace, str | os.PathLike):
            streams = [Stream("recording", batched(trace.records()))]
        elif not (path := Path(trace)).is_dir() and (start := tef.first_event(mapped(path))) is not None:
            self._tef, streams = (path, start), [Stream("tef", iter(()))]
        else:
            streams = open_streams(path, metadata, self.losses)
        self.formats = [*dict.fromkeys([*self.formats, *(stream.format for stream in streams)])]
        for batches in across_reboots(
            [stream.batches for stream in streams],
            reopen=lambda: [stream.batches for stream in open_streams(path, metadata, Losses())],
        ):
            self._timeline.add(self._survey.watching(batches))

    def _entries(self) -> Iterator[list[Entry]]:
        if len(self._modules) > 1:
            return identities.with_module_ids(self._timeline, self._runtimes, self._modules)
        return iter(self._timeline)

    def _tef_events(self, losses: Losses) -> Iterator[TefEvent]:
        assert self._tef
        path, start = self._tef
        return tef.read_tef(mapped(path), start, str(path), losses)

    def _is_replaced(self, event: TefEvent) -> bool:
        """Whether it describes a model that a file is given for. Without an id, it is of the only one."""
        if event["name"] != "MODEL" or not isinstance(args := event.get("args"), dict):
            return False
        return any(args.get("id", model["id"]) == model["id"] for model in self._models)

    def _describe(self, paths: Sequence[Path], given: Sequence[int]) -> list[descriptions.Description]:
        outlines = self._survey.outlines
        own = [{"id": id} | descriptions.completed(descriptions.of_outline(it)) for id, it in outlines.items()]
        ids = [id for id in self._ids if id not in outlines]
        if not paths:
            return own
        # The runtimes that the trace shows know their files best.
        runtimes = sorted(self._runtimes.items(), key=lambda item: item[0] not in self._survey.counts)
        files = [(path, models.described(path, dict.fromkeys(it for _, it in runtimes))) for path in paths]
        if own and not ids:
            self.losses.add(Loss("note", "the trace describes its own models, so no model file is used"))
            return own
        if self._tef:
            seen = identities.operators_in_tef(self._tef_events(Losses()))
            ids = [*seen]
        else:
            with blaming("cannot list the trace's operators"):
                seen = identities.operators_seen(self._entries(), self._runtimes, ids or [0])
        return own + models.Matcher(ids, seen, self._modules, self._firmware, self.losses).matched(files, given)

    def _parts(self, of_placed: Callable[[list[Placed]], T], of_events: Callable[[list[TefEvent]], T]) -> Iterator[T]:
        self.losses.forget("unmatched")
        self.losses.forget("left out")
        yield of_events([writing.metadata("MODEL", model) for model in self._models])
        if self._tef:
            self.losses.forget("bytes")
            events = balanced(itertools.filterfalse(self._is_replaced, self._tef_events(self.losses)), self.losses)
            yield from map(of_events, iter(lambda: list(itertools.islice(events, BATCH_SIZE)), []))
            return
        survey, is_old = self._survey, self.naming == "2025"
        numbers: dict[int, int] | None = {} if self._is_several and not is_old else None
        interpret = Interpreter(self._runtimes, survey.outlines, functools.cache(self._function), is_old, numbers)
        main = next((tid for tid, name in survey.threads.items() if name == "main"), 0)
        apart = are_entangled(self._timeline, survey.counts)
        nesting = Nesting(interpret, self.losses, main=main, instants=self._instants, apart=apart)
        yield from map(of_placed, nesting(self._shown()))
        if left_out := nesting.left_out:
            names = ", ".join(name for name, _ in left_out.most_common(_MOST_NAMED)) + ", ..." * (
                len(left_out) > _MOST_NAMED
            )
            what = f"{counted(left_out.total(), 'event')} with no duration ({names})"
            self.losses.add(Loss("left out", f"left out {what}; --instants keeps such events"))
        yield of_events([*self._names(nesting), *self._memory()])

    def _shown(self) -> Iterator[list[Entry]]:
        batches, first = self._entries(), None
        if self._trims:
            spans = (time for batch in self._timeline for time, _, body, _ in batch if body[0] not in SAMPLES)
            end = max(spans, default=None)
            batches = ([entry for entry in batch if end is None or entry[0] <= end] for batch in batches)
        for batch in filter(None, batches):
            if self.naming == "2025":
                first = batch[0][0] if first is None else first
                batch = [(time - first, serial, body, counts) for time, serial, body, counts in batch]
            yield batch

    def _function(self, address: int) -> str:
        name = self._survey.symbols.get(address) or (self._firmware and self._firmware.function_at(address))
        return name or f"{address:#x}"

    def _names(self, nesting: Nesting) -> Iterator[TefEvent]:
        for tid, name in self._survey.threads.items():
            yield writing.label("thread", 0, tid, name)
            if tid in nesting.function_threads:
                yield writing.label("thread", FUNCTIONS_PID, tid, f"{name} (functions)")

    def _memory(self) -> Iterator[TefEvent]:
        regions, firmware = self._survey.regions, self._firmware
        if regions and firmware:
            symbols = {str(address): name for address in regions if (name := firmware.variable_at(address))}
            yield writing.metadata("MEMORY::SYMBOLS", symbols)
            yield writing.metadata("MEMORY::STATICALLY_ASSIGNED_MEM", firmware.static_bytes(regions))
        elif regions:
            yield writing.metadata("MEMORY::SYMBOLS", None)
