"""Which model each inference is of."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from opsmith.trace.events import builtin
from opsmith.trace.ordering import Entry
from opsmith.trace.reading.batches import MOST_CACHED, body_of, fields_of
from opsmith.trace.tef.plugged import Runtimes
from opsmith.trace.tef.survey import Survey

_ENTER, _EXIT = builtin.INFERENCE_ENTER.name, builtin.INFERENCE_EXIT.name


class Seen(NamedTuple):
    """An operator in a trace."""

    subgraph: int | None
    op_idx: int
    tag: str


def module_ids(survey: Survey) -> dict[str, int]:
    """Ids that no other model has. One module alone keeps the id 0."""
    free = (id for id in itertools.count(1) if id not in survey.model_ids)
    return dict(zip(survey.modules, free if len(survey.modules) > 1 else [0], strict=False))


def with_module_ids(
    batches: Iterable[list[Entry]], runtimes: Runtimes, ids: Mapping[str, int]
) -> Iterator[list[Entry]]:
    """Gives each inference of model 0 the id of its first operator's module, which it has to wait for."""
    held: list[Entry] = []
    waiting: dict[int, int] = {}  # by thread, where in `held` its inference begins
    current: dict[int, int] = {}

    def rewrite(position: int, id: int) -> None:
        time, serial, body, counts = held[position]
        held[position] = time, serial, body_of(body[0], fields_of(body) | {"model_id": id}), counts

    for batch in batches:
        held += batch
        for position, (_, _, body, _) in enumerate(batch, len(held) - len(batch)):
            if body[0] in (_ENTER, _EXIT) and not (fields := fields_of(body)).get("model_id"):
                waiting.pop(thread := fields.get("thread_id", 0), None)
                id = current.pop(thread, None)
                if body[0] == _ENTER:
                    waiting[thread] = position
                elif id is not None:
                    rewrite(position, id)
            elif waiting and (runtime := runtimes.get(body[0])):
                thread, module = (fields := fields_of(body)).get("thread_id", 0), runtime.module(fields)
                if module is not None and thread in waiting:
                    current[thread] = ids[module]
                    rewrite(waiting.pop(thread), ids[module])
        ready = min((at for at in waiting.values() if len(held) - at < MOST_CACHED), default=len(held))
        yield held[:ready]
        held, waiting = held[ready:], {thread: at - ready for thread, at in waiting.items() if at >= ready}
    yield held


def operators_in_tef(events: Iterable[Mapping[str, Any]]) -> dict[int, set[Seen]]:
    """Those of each model of a trace that has been converted already."""
    seen: dict[int, set[Seen]] = {}
    current: dict[tuple[Any, Any], int] = {}
    for event in events:
        if event["ph"] != "B" or not isinstance(args := event.get("args"), dict):
            continue
        thread, subgraph = (event["pid"], event["tid"]), args.get("subgraph_idx")
        if event["name"].startswith("INFERENCE::") and isinstance(id := args.get("model_id", 0), int):
            current[thread] = id
        elif isinstance(index := args.get("op_idx"), int) and isinstance(subgraph, int | None):
            seen.setdefault(current.get(thread, 0), set()).add(Seen(subgraph, index, str(args.get("tag"))))
    return seen


def operators_seen(batches: Iterable[list[Entry]], runtimes: Runtimes, ids: Iterable[int]) -> dict[int, set[Seen]]:
    """Those of each model's first whole inference, with their tags as spans show them."""
    seen: dict[int, set[Seen]] = {}
    wanted = set(ids)
    current: dict[int, int] = {}
    for _, _, body, _ in itertools.chain.from_iterable(batches):
        if not (runtime := runtimes.get(body[0])) and body[0] not in (_ENTER, _EXIT):
            continue
        fields = fields_of(body)
        thread = fields.get("thread_id", 0)
        if body[0] == _ENTER:
            current[thread] = fields.get("model_id", 0)
        elif not runtime:
            wanted -= {current.pop(thread, None)} & seen.keys()
            if not wanted:
                break
        elif (id := current.get(thread, 0)) in wanted:
            tag = runtime.arguments(fields).get("tag", fields["tag"])
            seen.setdefault(id, set()).add(Seen(fields.get("subgraph_idx"), fields["op_idx"], str(tag)))
    return seen
