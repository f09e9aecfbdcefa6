"""Slices of the same thing, such as every call of one operator, and their times."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from opsmith.tools.report.flames import Frame
from opsmith.tools.report.models import ModelGraph
from opsmith.tools.report.series import UNKNOWN_ARENA
from opsmith.tools.report.slices import Slice

_OPERATOR = re.compile(r"MODEL(\d{0,9})::(.*)", re.DOTALL)
_INFERENCE = re.compile(r"INFERENCE::|zpl_inference$")


@dataclass
class Kind:
    name: str
    role: str  # "inference", "operator" or "other"
    type: str = ""
    model: int | None = None
    index: int | None = None
    node: int | None = None
    arena: int | None = None
    total: int = 0  # a recursive call counts once
    own: int = 0
    durations: list[int] = field(default_factory=list)  # of the calls that finished
    calls: int = 0

    def figures(self) -> dict[str, Any]:
        times = self.durations
        spread = {"median": median(times), "minimum": min(times), "maximum": max(times)} if times else {}
        return {key: value for key, value in vars(self).items() if key != "durations" and value is not None} | spread


class Kinds:
    def __init__(self, models: Sequence[ModelGraph], arguments: Sequence[Mapping[str, Any]]) -> None:
        self.all: list[Kind] = []
        self._models, self._arguments = models, arguments
        self._numbers: dict[tuple[str, str], int] = {}

    def classify(self, slices: Sequence[Slice]) -> dict[Slice, int]:
        """The number of each one's kind. Parents come first."""
        numbers: dict[Slice, int] = {}
        model_ids: dict[Slice | None, Any] = {None: None}
        for it in slices:
            args = self._arguments[it.entered]
            model_ids[it] = model_id = args.get("model_id", model_ids[it.parent])
            key = it.name, str(model_id) if it.name.startswith("MODEL") else ""
            if key not in self._numbers:
                self._numbers[key] = len(self.all)
                self.all.append(self._kind(it.name, args, model_id))
            numbers[it] = self._numbers[key]
            kind = self.all[numbers[it]]
            kind.calls += 1
            if it.is_finished:
                kind.durations.append(it.end - it.start)
            for used in (args.get("arena_used_bytes"), self._arguments[it.exited].get("arena_used_bytes")):
                if isinstance(used, int) and used != UNKNOWN_ARENA:
                    kind.arena = max(kind.arena or 0, used)
        return numbers

    def add_times(self, frames: Sequence[Frame]) -> None:
        """From frames in depth-first order."""
        path: list[int] = []
        outermost: dict[int, int] = {}  # the row at which each kind was last counted
        for frame in frames:
            del path[frame.row :]
            row = outermost.get(frame.kind, len(path))
            if row >= len(path) or path[row] != frame.kind:
                outermost[frame.kind] = frame.row
                self.all[frame.kind].total += frame.total
            self.all[frame.kind].own += frame.own
            path.append(frame.kind)

    def _kind(self, name: str, args: Mapping[str, Any], model_id: Any) -> Kind:
        if _INFERENCE.match(name):
            return Kind(name, "inference", model=self._model(model_id, name.rpartition("MODEL")[2]))
        if not (match := _OPERATOR.fullmatch(name)):
            return Kind(name, "other")
        kind = Kind(name, "operator", str(args.get("tag", match[2])), self._model(model_id, match[1]))
        subgraph, index = args.get("subgraph_idx", 0), args.get("op_idx")
        if isinstance(subgraph, int) and isinstance(index, int):
            kind.index = index
            kind.node = None if kind.model is None else self._models[kind.model].operators.get((subgraph, index))
        return kind

    def _model(self, model_id: Any, number: str) -> int | None:
        """By its id. Models that state none go by the number in the event's name."""
        for position, model in enumerate(self._models):
            if model_id is not None and model.id == model_id:
                return position
        position = int(number) if number.isdecimal() else 0
        is_guess = position < len(self._models) and (not model_id or not self._models[position].id)
        return position if is_guess else None
