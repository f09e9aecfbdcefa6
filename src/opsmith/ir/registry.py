"""Where operators, and the translations from source formats to them, are found by name."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from opsmith.ir.graph import Results
    from opsmith.ir.operator import Operator
    from opsmith.ir.source import SourceNode

Translation: TypeAlias = "Callable[[SourceNode], Results]"

operators: dict[str, type[Operator]] = {}  # by snake_case name
translations: dict[tuple[str, str], Translation] = {}  # by (format, the operator's name there)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", name).lower()


def translates(format: str, *names: str) -> Callable[[Translation], Translation]:
    """Register a function that turns a source node called one of `names` into graph values."""

    def register(translation: Translation) -> Translation:
        translations.update({(format, name): translation for name in names})
        return translation

    return register
