"""The names that saved files rely on. A release records the operators that are new in it, and tests hold it to them.

A record gives each operator's attributes, each with the words that it may be.
"""

import dataclasses
import json
import tomllib
import typing
from pathlib import Path
from typing import Any, Literal

from opsmith.formats.osm.operators import INTERNAL, built_in
from opsmith.ir import registry
from opsmith.ir.operator import Operator

Attributes = dict[str, list[Any]]

FOLDER = "tests/formats/osm/released"


def storable() -> dict[str, type[Operator]]:
    """By the name in a file."""
    return {name: operator for name in (*registry.built_in, *INTERNAL) if (operator := built_in(name))}


def described(operator: type[Operator]) -> Attributes:
    hints = typing.get_type_hints(operator)
    return {field.name: sorted(_words(hints[field.name])) for field in dataclasses.fields(operator)}


def recorded(root: Path) -> dict[str, Attributes]:
    """In all releases."""
    return {name: entry for path in (root / FOLDER).glob("*.json") for name, entry in _read(path).items()}


def current(root: Path) -> Path:
    """The record of the version in `pyproject.toml`."""
    version = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    return root / FOLDER / f"{version}.json"


def completed(root: Path) -> str:
    """The text of the current record with the new operators. Nothing that is recorded ever changes."""
    path, known = current(root), recorded(root)
    record = _read(path) if path.exists() else {}
    record |= {name: described(operator) for name, operator in storable().items() if name not in known}
    return "{" + ",".join(f'\n  "{name}": {json.dumps(record[name])}' for name in sorted(record)) + "\n}\n"


def _read(path: Path) -> dict[str, Attributes]:
    return json.loads(path.read_text("utf-8"))


def _words(annotation: Any) -> set[Any]:
    arguments = typing.get_args(annotation)
    return set(arguments) if typing.get_origin(annotation) is Literal else set().union(*map(_words, arguments))
