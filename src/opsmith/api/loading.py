"""From a model file to a graph."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from opsmith import formats
from opsmith.formats.cuts import Cuts, GivenShape
from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph


def load(
    path: str | os.PathLike[str],
    *,
    inputs: Mapping[str, GivenShape] | None = None,
    outputs: Iterable[str] | None = None,
    signature: str | None = None,
    rounding: str | None = None,
) -> Graph:
    """Read a model. Its format is told by its content.

    `inputs` gives tensors their shapes: an integer fixes a dimension, a string names a free one, and None leaves it
    as the file has it. Naming a tensor inside the model, here or in `outputs`, cuts the model there.

    For TFLite, `signature` chooses one of the file's named ways in, and `rounding` whose integer arithmetic to match:
    "litert" (the default) or "micro".
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a model file, but got {type(path).__name__}")
    name = os.fsdecode(path)
    if "\0" in name:
        raise Error(f"cannot read {name!r}: a path cannot hold a zero byte")
    registry.discover()
    try:
        cuts = Cuts.checked(inputs, outputs)
        format = formats.identify(Path(name))
        options = {key: it for key, it in {"signature": signature, "rounding": rounding}.items() if it is not None}
        if foreign := [key for key in options if key not in format.OPTIONS]:
            raise Error(f"{format.NAME} models have no {foreign[0]} to choose")
        graph = format.read(Path(name), cuts, **options)
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from error
    except Error as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    graph.name = name
    return graph
