"""Describes the model files that come with a trace, and finds which of the trace's models each one is."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opsmith.api import load
from opsmith.ir.errors import Error
from opsmith.tools.tracing.descriptions import Description, completed, of_graph
from opsmith.trace.elf import Firmware
from opsmith.trace.losses import Loss, Losses
from opsmith.trace.reading.mapping import mapped
from opsmith.trace.runtimes import Runtime
from opsmith.trace.tef.identities import Seen
from opsmith.trace.tef.plugged import blaming

_SHORTEST_CUT = 19  # TFLite Micro's tags are cut to so many characters


def described(path: Path, runtimes: Iterable[Runtime]) -> Description:
    """By the first runtime that knows the file, or else by opsmith's readers."""
    if not mapped(path):
        raise Error(f"{path}: the file is empty")
    for runtime in runtimes:
        with blaming(f"{path}: {runtime.title} cannot describe it"):
            if (description := runtime.describe(path)) is not None:
                return completed({"name": path.name, **description})
    return completed({"name": path.name, **of_graph(load(path))})


@dataclass
class Matcher:
    ids: Sequence[int]
    """Of the trace's models that have no description yet."""
    seen: Mapping[int, set[Seen]]
    modules: Mapping[str, int]
    firmware: Firmware | None
    losses: Losses

    def matched(self, files: Sequence[tuple[Path, Description]], given: Sequence[int]) -> list[Description]:
        """One for each id: a firmware may hold a model twice."""
        found = [[given[n]] if given else self._stated(*file) for n, file in enumerate(files)]
        free = [id for id in self.ids if not any(id in ids for ids in found)]
        open_files = [file for file, ids in zip(files, found, strict=True) if not ids]
        models: dict[int, Description] = {}
        for (path, description), ids in zip(files, found, strict=True):
            for id in ids or self._deduced(path, description, open_files, free):
                if id in models:
                    raise Error(f"{path}: it has the model id {id:#x}, and so has {models[id]['name']}")
                self._check(path, description, id)
                kinds = {operator.subgraph is not None for operator in self.seen.get(id, ())}
                models[id] = (
                    {"id": id} | completed(description, has_subgraphs=any(kinds) if kinds else None) | {"id": id}
                )
        return list(models.values())

    def _stated(self, path: Path, description: Description) -> list[int]:
        if description.get("module") in self.modules:
            return [self.modules[description["module"]]]
        addresses = self.firmware.addresses_of(mapped(path)[:]) if self.firmware else []
        return [address for address in addresses if address in self.ids]

    def _deduced(
        self, path: Path, description: Description, files: Sequence[tuple[Path, Description]], free: Sequence[int]
    ) -> list[int]:
        """The ids whose operators are this file's and no other's, or the only one left."""
        owners = {id: [it for _, it in files if id in self.seen and not self._misfit(it, id)] for id in free}
        whole = [id for id in free if len(owners[id]) == 1 and owners[id][0] is description]
        if len(whole) > 1:  # a short model may look like the start of a long one
            whole = [id for id in whole if len(self.seen[id]) == max(len(self.seen[other]) for other in whole)]
        if len(whole) == 1 or (len(files) == 1 and len(free) <= 1):
            return whole or [*free] or [0]
        listed = ", ".join(f"{id:#x}" for id in self.ids[:20]) or "none"
        raise Error(f"{path}: cannot tell which of the trace's models it is ({listed}); give --model-id or --elf")

    def _misfit(self, description: Description, id: int) -> str | None:
        kinds = {(op.get("subgraph_idx", 0), op["index"]): op["op_name"] for op in description["ops"]}
        for subgraph, index, tag in sorted(self.seen.get(id, ()), key=lambda seen: seen.op_idx):
            kind = kinds.get((subgraph or 0, index))
            if kind != tag and not (kind and len(tag) >= _SHORTEST_CUT and kind.startswith(tag)):
                return f"operator {index} is {tag} in the trace, but {kind or 'missing'} in the file"
        return None

    def _check(self, path: Path, description: Description, id: int) -> None:
        if self.ids and id not in self.ids:
            listed = ", ".join(f"{id:#x}" for id in self.ids[:20])
            self.losses.add(Loss("note", f"its id is {id:#x}, but the trace's models are {listed}", str(path)))
        elif misfit := self._misfit(description, id):
            self.losses.add(Loss("note", f"it may not be the model that was traced: {misfit}", str(path)))
