"""From a command's options to a compiled model."""

from collections.abc import Sequence
from pathlib import Path

from opsmith.api import compile, load
from opsmith.cli.options import Shapes
from opsmith.cli.output import status
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error
from opsmith.runtime.model import Model


def compile_model(
    path: Path, shapes: Shapes, backends: Sequence[str], threads: int | None, **choices: str | None
) -> Model:
    """`choices` are for `load`."""
    is_plain = not shapes and all(choice is None for choice in choices.values())
    with status(f"Compiling {path.name}"):
        # Given the path, `compile` can free the graph's weights once it has packed them.
        model = compile(
            path if is_plain else load(path, inputs=shapes or None, **choices), backends=backends, threads=threads
        )
    for role, types in ("input", model.inputs), ("output", model.outputs):
        for name, type in types.items():
            if isinstance(type, ContainerType):
                raise Error(f"{path}: the {role} {name!r} is {type}, but this command takes only tensors; use Python")
    return model
