"""Nodes that have no operator yet: what `opsmith op new --from` needs to know of them, and the call that gets there."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opsmith.ir.errors import UnsupportedError
from opsmith.ir.source import SourceNode


@dataclass(frozen=True)
class MissingNode:
    format: str
    source: SourceNode
    has_real_types: bool  # behind another unsupported node, its inputs' types are guesses


class MissingOperatorsError(UnsupportedError):
    """What a format's `read` raises. `nodes` are by the operator's name in the file."""

    def __init__(self, message: str, nodes: Mapping[str, Sequence[MissingNode]] | None = None) -> None:
        super().__init__(message)
        self.nodes = nodes or {}


def starting_command(kind: str, path: Path) -> str:
    name, source = _quoted(kind), f"--from {_quoted(os.fspath(path))}"
    return f"opsmith op new {source} -- {name}" if kind.startswith("-") else f"opsmith op new {name} {source}"


def _quoted(word: str) -> str:
    """One word for a shell, on one line."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(chr(b) if b < 128 and chr(b).isalnum() else f"\\x{b:02x}" for b in os.fsencode(word)) + "'"
