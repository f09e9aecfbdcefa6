"""What a runtime says so that its traces convert: its two operator events, how to name them, and its models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.trace.events import Event

Fields: TypeAlias = Mapping[str, Any]


class Runtime:
    """Defining a subclass adds a runtime. Each conversion makes one instance of it."""

    title: ClassVar[str]
    """The `runtime` argument of its spans."""
    enter: ClassVar[Event]
    exit: ClassVar[Event]
    prefix: ClassVar[str] = "MODEL"
    """A span is called `{prefix}::{name}`, with the model's number after the prefix if the trace has several."""

    def __init_subclass__(cls) -> None:
        if not all(isinstance(getattr(cls, word, None), str) for word in ("title", "prefix")):
            raise Error(f"{cls.__name__}: a runtime's `title` and `prefix` must be strings")
        for word in "enter", "exit":
            if not isinstance(event := getattr(cls, word, None), Event):
                raise Error(f"{cls.__name__}: a runtime's `{word}` must be an event from opsmith.trace.define")
            if missing := {"thread_id", "op_idx", "tag"} - {field.name for field in event.payload.fields}:
                raise Error(f"{cls.__name__}: the event {event.name!r} lacks the field {' and '.join(sorted(missing))}")
        if cls.enter is cls.exit:
            raise Error(f"{cls.__name__}: `enter` and `exit` must be two events")
        if registry.is_built_in(cls):
            registry.runtimes.setdefault(cls.enter.name, cls)  # a user's comes first, whenever it was imported
        else:
            registry.runtimes[cls.enter.name] = cls

    def name(self, fields: Fields) -> str:
        """Of one operator. An exit must give the same as its entry."""
        return "_".join([str(fields[key]) for key in ("tag", "subgraph_idx", "op_idx") if key in fields])

    def arguments(self, fields: Fields) -> Mapping[str, Any]:
        """What its span shows besides the event's fields, or in their place."""
        return {}

    def module(self, fields: Fields) -> str | None:
        """Which model an operator belongs to, where inferences all have the model id 0."""
        return None

    def describe(self, path: Path) -> dict[str, Any] | None:
        """The arguments of the `MODEL` event for a model's file. None leaves the file to opsmith's readers."""
        return None
