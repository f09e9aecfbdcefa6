"""From a command's options to a compiled model."""

from collections.abc import Sequence
from pathlib import Path

from opsmith.api import compile, load
from opsmith.cli.options import Shapes
from opsmith.cli.output import status
from opsmith.runtime.model import Model


def compile_model(path: Path, shapes: Shapes, backends: Sequence[str], threads: int | None) -> Model:
    with status(f"Compiling {path.name}"):
        # Given the path, `compile` can free the graph's weights once it has packed them.
        return compile(load(path, inputs=shapes) if shapes else path, backends=backends, threads=threads)
