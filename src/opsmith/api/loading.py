"""From a model file to a graph."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from opsmith import formats
from opsmith.api.arguments import given_options, given_path
from opsmith.formats.cuts import Cuts, GivenShape
from opsmith.formats.limits import Limits, applied
from opsmith.ir import registry
from opsmith.ir.errors import Error, locate
from opsmith.ir.graph import Graph


def load(
    path: str | os.PathLike[str],
    *,
    inputs: Mapping[str, GivenShape] | None = None,
    outputs: Iterable[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    signature: str | None = None,
    rounding: str | None = None,
    limits: Limits | None = None,
) -> Graph:
    """Read a model. Its format is told by its content.

    `inputs` gives tensors their shapes: an integer fixes a dimension, a string names a free one, and None leaves it
    as the file has it. Naming a tensor inside the model, here or in `outputs`, cuts the model there.

    For Caffe, `weights` is the .caffemodel that goes with a .prototxt. For TFLite, `signature` chooses one of the
    file's named ways in. `rounding` says whose integer arithmetic to match: for TFLite "litert" (the default) or
    "micro", and for Arm NN also "armnn" (the default) or "onnx". In opsmith's own files it moves the nodes that
    match one of the first two to the other.

    A file that asks for more than `limits` is refused.
    """
    return load_with_defaults(path, {}, inputs, outputs, limits, weights, signature=signature, rounding=rounding)


def load_with_defaults(
    path: str | os.PathLike[str],
    defaults: Mapping[str, Mapping[str, Any]],
    inputs: Mapping[str, GivenShape] | None = None,
    outputs: Iterable[str] | None = None,
    limits: Limits | None = None,
    weights: str | os.PathLike[str] | None = None,
    **chosen: str | None,
) -> Graph:
    """As `load`. `defaults` holds arguments for a format's `read`, by the format's name."""
    file, name = given_path(path), os.fsdecode(path)
    if not isinstance(limits, Limits | None):
        raise Error(f"limits must be an opsmith.Limits, not {type(limits).__name__}")
    weights = None if weights is None else given_path(weights)
    registry.discover()
    try:
        cuts = Cuts.checked(inputs, outputs)
        format = formats.identify(file)
        options = given_options(format.NAME, format.OPTIONS, weights=weights, **chosen)
        with applied(limits or Limits()):
            graph = format.read(file, cuts, **{**defaults.get(format.NAME, {}), **options})
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from error
    except MemoryError as error:
        raise locate(error, name) from None
    except Error as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    graph.name = name
    again = partial(load_with_defaults, file.absolute(), defaults, cuts.inputs, cuts.outputs or None, limits)
    graph._read_again = partial(again, weights and weights.absolute(), **chosen)
    return graph
