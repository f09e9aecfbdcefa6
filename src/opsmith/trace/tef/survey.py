"""What must be known of a whole trace before its first event can be named."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from opsmith.ir.errors import Error
from opsmith.trace.events import builtin
from opsmith.trace.losses import Loss, Losses
from opsmith.trace.outline import Outline
from opsmith.trace.reading.batches import Batch, Body, Counts, fields_of, filled
from opsmith.trace.tef.plugged import Runtimes, failure

_NOTED = {event.name for event in (builtin.INFERENCE_ENTER, builtin.INFERENCE_EXIT, builtin.MODEL, builtin.SYMBOL)}


class Survey:
    def __init__(self, runtimes: Runtimes, losses: Losses) -> None:
        self._runtimes, self._losses = runtimes, losses
        self._pieces: dict[int, dict[int, str]] = defaultdict(dict)
        self.counts: Counter[str] = Counter()
        """Of events, by name."""
        self.model_ids: dict[int, None] = {}
        self.modules: dict[str, None] = {}
        self.outlines: dict[int, Outline] = {}
        self.symbols: dict[int, str] = {}
        self.threads: dict[int, str] = {}
        self.regions: dict[int, int] = {}
        """The size of each stretch of memory that was sampled, by its address."""
        self.dropped = 0

    def watching(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            bodies = Counter(batch[1])
            varying: dict[Body, list[Counts]] = {
                it: [] for it in bodies if it[0] == builtin.MEMORY.name and None in it[2]
            }
            for body, counts in zip(batch[1], batch[2], strict=True) if varying else ():
                if body in varying:
                    varying[body].append(counts)
            for body, count in bodies.items():
                name, keys, _ = body
                self.counts[name] += count
                try:
                    if runtime := self._runtimes.get(name):
                        if (module := runtime.module(fields_of(body))) is not None:
                            self.modules[module] = None
                    elif name == builtin.DROPPED.name:
                        self.dropped += count * fields_of(body)["count"]
                    elif name == builtin.MEMORY.name:
                        self._add_region(fields_of(body), varying.get(body, [()]))
                    elif name in _NOTED or name.startswith("thread_") or "thread_name" in keys:
                        self._note(name, fields_of(body))
                except Exception as error:
                    raise failure(body, error) from error
            yield batch

    def _add_region(self, fields: dict[str, Any], samples: list[Counts]) -> None:
        sample = filled(fields, max(samples, key=sum))  # its only counts are `used` and `unused`
        address = sample["memory_addr"]
        self.regions[address] = max(self.regions.get(address, 0), int(sample["used"] + sample["unused"]))

    def _note(self, name: str, fields: dict[str, Any]) -> None:
        if name == builtin.SYMBOL.name:
            self.symbols[fields["address"]] = fields["name"]
        elif name == builtin.MODEL.name:
            self._add_piece(fields["model_id"], fields["remaining"], fields["outline"])
        elif name in _NOTED:
            self.model_ids[int(fields.get("model_id", 0))] = None
        elif "thread_id" in fields and (title := fields.get("name") or fields.get("thread_name")):
            self.threads[int(fields["thread_id"])] = str(title)

    def _add_piece(self, model_id: int, remaining: int, piece: str) -> None:
        self._pieces[model_id][remaining] = piece
        if remaining == 0:
            try:
                self.outlines[model_id] = Outline.of_pieces(self._pieces.pop(model_id).values())
            except Error as error:
                self._losses.add(Loss("note", f"model {model_id:#x}: {error}"))
