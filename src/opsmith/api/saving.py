"""From a graph to a model file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opsmith import formats
from opsmith.api.arguments import given_options, given_path
from opsmith.ir import registry
from opsmith.ir.errors import Error, locate
from opsmith.ir.graph import Graph


def save(
    graph: Graph,
    path: str | os.PathLike[str],
    *,
    layout: str | None = None,
    channels_last: bool | None = None,
) -> None:
    """Write a graph in the format that the suffix names: .osm, .json, .armnn, .onnx or .tflite.

    The file is replaced only once it is whole. What the format cannot express is an error that lists the nodes.

    For Arm NN, `layout` is "old" (release 20.08) or "new"; by default, the old one if it can hold the graph.
    For TFLite, `channels_last=True` also makes the model's own channels-first inputs and outputs channels-last.
    """
    if not isinstance(graph, Graph):
        raise Error(f"expected a graph to save, such as `opsmith.load` gives, but got {type(graph).__name__}")
    file = given_path(path)
    registry.discover()
    format, options = check_target(file, layout=layout, channels_last=channels_last)
    with _naming(file):
        format.write(graph, file, **options)


def check_target(file: Path, **options: Any) -> tuple[formats.WrittenFormat, dict[str, Any]]:
    """The format, and the options that were given. A command calls this before its long work, to fail early."""
    with _naming(file):
        format = formats.by_suffix(file)
        if not os.path.isdir(file.parent):  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)
            raise Error(f"there is no folder {file.parent}")
        return format, given_options(format.NAME, format.WRITE_OPTIONS, **options)


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise locate(error, f"cannot write {file}") from None
    except Error as error:
        if str(error).startswith("cannot write "):
            raise
        raise type(error)(f"cannot write {file}: {error}") from error.__cause__
