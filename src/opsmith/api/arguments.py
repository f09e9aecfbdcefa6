"""Checks of the arguments that `load` and `save` have in common."""

import os
from collections.abc import Container
from pathlib import Path
from typing import Any

from opsmith.ir.errors import Error


def given_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a model file, but got {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)):
        raise Error(f"cannot open {name!r}: a path cannot hold a zero byte")
    return Path(name)


def given_options(format_name: str, taken: Container[str], **options: Any) -> dict[str, Any]:
    """Those that are not None, if the format has them."""
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := [name for name in given if name not in taken]:
        raise Error(f"{format_name} models have no {foreign[0]} to choose")
    return given
