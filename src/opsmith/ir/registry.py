"""Where operators, and the translations from source formats to them, are found by name."""

from __future__ import annotations

import difflib
import functools
import importlib
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

if TYPE_CHECKING:
    from opsmith.ir.graph import Results
    from opsmith.ir.operator import Operator
    from opsmith.ir.source import SourceNode

Translation: TypeAlias = "Callable[[SourceNode], Results]"

operators: dict[str, type[Operator]] = {}  # by snake_case name
built_in: dict[str, type[Operator]] = {}  # what `x + y` means, whoever else has taken the name since
# By (format, the operator's name there). Users' come first, even though a format registers its own on first use.
translations: ChainMap[tuple[str, str], Translation] = ChainMap({}, {})
runtimes: dict[str, Any] = {}  # subclasses of `trace.Runtime`, by the event that enters an operator
# Classes of language model, likewise: by ("config.json" or "GGUF", the name that such a file gives).
architectures: ChainMap[tuple[str, str], Any] = ChainMap({}, {})


def discover() -> None:
    """Import the installed plug-ins, if that is still to do. `api.plugins` replaces this with what does it."""


def home(definition: Any) -> str:
    """The module that defines a class, a function or the class of a method."""
    definition = definition.func if isinstance(definition, functools.partial) else definition
    return getattr(getattr(definition, "__self__", definition), "__module__", None) or ""


def is_built_in(definition: Any) -> bool:
    return home(definition).startswith("opsmith.")


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", name).lower()


def add_operator(cls: type[Operator]) -> None:
    """The latest definition takes the name. Graphs and built-in operators keep the classes that they have."""
    operators[cls.function_name] = cls
    if cls.__module__.startswith("opsmith.ops."):
        built_in[cls.function_name] = cls


def find(name: str) -> type[Operator] | None:
    discover()
    return operators.get(name)


def suggestion(name: str) -> str:
    close = difflib.get_close_matches(snake_case(name), operators, 1)
    return f"; did you mean {close[0]!r}?" if close else ""


def call_eagerly(op: Operator, inputs: Sequence[Any], out: Any) -> Any:
    """It reaches up the layers, to the runtime, and replaces itself on first use."""
    call = globals()["call_eagerly"] = importlib.import_module("opsmith.runtime.eager").call
    return call(op, inputs, out)


def apply_to_quantized(op: Operator, inputs: Sequence[Any]) -> Any:
    """It reaches up to the operators that quantize and dequantize."""
    return importlib.import_module("opsmith.ops.quantized.folding").applied(op, inputs)


def reduced(subject: object, protocol: SupportsIndex) -> Any:
    """For `__reduce_ex__`. It reaches up to the file format, which pickles are built on."""
    return importlib.import_module("opsmith.api.pickling").reduced(subject, int(protocol))


def translates(format: str, *names: str) -> Callable[[Translation], Translation]:
    """Register a function that turns a source node called one of `names` into graph values."""

    def register(translation: Translation) -> Translation:
        table = translations.maps[-1 if is_built_in(translation) else 0]
        table.update({(format, name): translation for name in names})
        return translation

    return register
