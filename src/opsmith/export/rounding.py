"""On a microcontroller, a model means by default what it does to TFLite Micro, which it may stand in for."""

import os
from collections.abc import Iterable
from typing import Any

from opsmith.api.loading import load_with_defaults
from opsmith.formats import tflite
from opsmith.ir.graph import Graph
from opsmith.lang.targets import Target
from opsmith.passes.rounding import rounded_as, rounding_of

_RUNTIMES = {"litert": "LiteRT", "micro": "TFLite Micro", "onnx": "ONNX", "armnn": "Arm NN"}


def load_for(target: Target, path: str | os.PathLike[str], **reading: Any) -> Graph:
    """Like TFLite Micro, a microcontroller takes a file's inputs in their stored shapes, unless others are given.

    A `rounding` of None asks for the format's own.
    """
    # An integer LSTM takes its arithmetic while it is read, so `as_micro` would come too late for it.
    usual = {"as_stored": True} | ({} if "rounding" in reading else {"rounding": "micro"})
    return load_with_defaults(path, {tflite.NAME: usual} if target.microcontroller else {}, **reading)


def as_micro(graph: Graph) -> Graph:
    return rounded_as(graph, "micro")


def roundings(graph: Graph) -> tuple[str, ...]:
    """Those that its quantized nodes state."""
    return tuple(sorted({it for part in graph.nested() for node in part.nodes if (it := rounding_of(node))}))


def described(roundings: Iterable[str]) -> str:
    return f"Integers round as in {' and '.join(f'{_RUNTIMES[name]} ({name!r})' for name in roundings)}."
