"""What each event becomes in Trace Event Format, wherever and whenever it occurs."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from opsmith.trace.events import builtin
from opsmith.trace.outline import Outline
from opsmith.trace.reading.batches import Body, fields_of
from opsmith.trace.runtimes import Runtime
from opsmith.trace.tef.plugged import Runtimes, failure

Role = Literal["operator", "inference", "function", "span", "sample", "instant", "switch", "reboot", "none"]

SAMPLES = {
    builtin.MEMORY.name: "MEMORY",
    builtin.CPU_LOAD.name: "CPU_LOAD",
    builtin.DIE_TEMP.name: "DIE_TEMP",
    builtin.THREAD_INFO.name: "THREAD",
    builtin.PROFILE.name: "FUNCTION_TIME",
}
FUNCTIONS = {
    builtin.FUNCTION_ENTER.name: "B",
    builtin.FUNCTION_EXIT.name: "E",
    "func_with_context_enter": "B",
    "func_with_context_exit": "E",
}
NOTES = {event.name for event in (builtin.MODEL, builtin.LAYER, builtin.SYMBOL, builtin.DROPPED)}
_PHASES = {"enter": "B", "exit": "E"}
_REGIONS = dict(enumerate(label.removeprefix("ZPL_") for label in builtin.MEMORY.payload.fields[0].labels))


@dataclass(slots=True, eq=False)
class Meaning:
    role: Role
    phase: str
    name: str
    args: dict[str, Any]
    thread: int | None
    """None for whichever is running."""
    key: Hashable = None
    """What an exit shares with its entry."""
    group: Hashable = None
    """What spans share that cannot lie inside one another."""
    model: int | None = None
    """Of an inference, if its operators are named after it."""
    variants: "dict[int, Meaning] | None" = None
    text: str = ""
    """For the writer to keep its JSON in."""


@dataclass
class Interpreter:
    runtimes: Runtimes
    outlines: Mapping[int, Outline]
    function_name: Callable[[int], str]
    is_old: bool
    """Whether to name events as Zephelin did until September 2025."""
    numbers: dict[int, int] | None
    """Of the models that have appeared so far, if there are several."""

    def __call__(self, body: Body) -> Meaning:
        try:
            return self._meaning(body[0], fields_of(body))
        except Exception as error:
            raise failure(body, error) from error

    def within(self, operator: Meaning, model: int) -> Meaning:
        """An operator as part of a model's inference."""
        name, args = operator.name.replace("::", f"{self._number(model)}::", 1), operator.args
        if (outline := self.outlines.get(model)) and 0 <= args["op_idx"] < len(outline.steps):
            step = outline.steps[args["op_idx"]]
            args = args | {"runtime": "opsmith", "layers": step.names, "backend": step.backend}
        variant = replace(operator, name=name, args=args, model=model, variants=None, text="")
        operator.variants = (operator.variants or {}) | {model: variant}
        return variant

    def _meaning(self, event: str, fields: dict[str, Any]) -> Meaning:
        thread = int(fields["thread_id"]) if "thread_id" in fields else None
        if runtime := self.runtimes.get(event):
            return self._operator(runtime, event, fields, thread)
        args = _finite(fields)
        if event in FUNCTIONS:
            name = f"instr::{self.function_name(fields['callee'])}"
            return Meaning("function", FUNCTIONS[event], name, args, thread, fields["callee"])
        if event in SAMPLES:
            if "memory_region" in args:
                args["memory_region"] = _REGIONS.get(args["memory_region"], args["memory_region"])
            if "callee" in args:
                args["function"] = self.function_name(args["callee"])
            return Meaning("sample", "M", SAMPLES[event], args, thread)
        stem, _, end = event.rpartition("_")
        if stem == "zpl_inference" and end in _PHASES:
            id = fields.get("model_id", 0)
            name = stem if self.is_old else f"INFERENCE::MODEL{self._number(id)}"
            model = id if self.numbers is not None or id in self.outlines else None
            return Meaning("inference", _PHASES[end], name, args, thread, (stem, id), (stem, id), model)
        if stem and end in _PHASES:
            name = f"SCOPE::{fields['scope_name']}" if stem == "zpl_scope" else stem
            return Meaning("span", _PHASES[end], name, args, thread, name)
        if event == builtin.REBOOTED.name or event in NOTES:
            return Meaning("none" if event in NOTES else "reboot", "", event, args, None)
        is_switch = event in (builtin.THREAD_IN.name, builtin.SCHEDULED_IN.name)
        name = str(fields["name"]) if event == builtin.NAMED.name else event
        return Meaning("switch" if is_switch else "instant", "B", name, args, thread)

    def _operator(self, runtime: Runtime, event: str, fields: dict[str, Any], thread: int | None) -> Meaning:
        name = f"{runtime.prefix}::{runtime.name(fields)}"
        args = _finite({**fields, "runtime": runtime.title, **runtime.arguments(fields)})
        group = runtime.enter.name, fields.get("subgraph_idx")
        return Meaning(
            "operator", "B" if event == group[0] else "E", name, args, thread, (name, fields["op_idx"]), group
        )

    def _number(self, model: int) -> str:
        return "" if self.numbers is None else str(self.numbers.setdefault(model, len(self.numbers)))


def _finite(args: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN."""
    if {int, str}.issuperset(map(type, args.values())):
        return args
    return {key: plain(value) for key, value in args.items()}


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)
