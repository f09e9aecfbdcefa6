"""Finds the entry points that installed packages declare for opsmith."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

OPERATORS, BACKENDS, RUNTIMES = "opsmith.operators", "opsmith.backends", "opsmith.runtimes"


def entry_points() -> list[EntryPoint]:
    """In order of name, so that a clash between two plug-ins ends the same way everywhere."""
    # Importing `importlib.metadata` takes over 20 ms, and most users have no plug-in.
    unusual = any(finder is not PathFinder and hasattr(finder, "find_distributions") for finder in sys.meta_path)
    if not unusual and not any(map(_may_hold_plugins, sys.path)):
        return []
    from importlib import metadata

    found = metadata.entry_points()
    ours = [entry for group in (OPERATORS, BACKENDS, RUNTIMES) for entry in found.select(group=group)]
    return sorted(ours, key=lambda entry: entry.name)


def _may_hold_plugins(folder: str) -> bool:
    try:
        names = os.listdir(folder or ".")  # noqa: PTH208 (a Path for each of thousands of files is slow)
    except NotADirectoryError:
        return True  # an archive
    except OSError:
        return False
    packages = (name for name in names if name.lower().endswith((".dist-info", "egg-info")))
    return any(b"[opsmith." in _contents(f"{folder or '.'}/{name}/entry_points.txt") for name in packages)


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (as above)
            return file.read()
    except OSError:
        return b""
