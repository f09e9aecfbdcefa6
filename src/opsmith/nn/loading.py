"""Matches weights to parameters: all of them, or none."""

import os
from collections.abc import Container, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.types import ALL_DTYPES, FLOAT32, FLOATS, Array, TensorType, is_float
from opsmith.nn.parameter import Parameter
from opsmith.nn.sources import Source, Weight, opened
from opsmith.ops.blocks.encodings import Encoded

_MOST_LISTED = 100  # of each kind of fault


def fill(parameters: Mapping[str, Parameter], source: Source, unused: Container[str], ignore: Sequence[str]) -> None:
    if not isinstance(ignore, list | tuple) or not all(isinstance(pattern, str) for pattern in ignore):
        raise Error(f'ignore must be a list of patterns such as ["*.inv_freq"], not {ignore!r}')
    with opened(source) as weights:
        matched = {name: parameter for name, parameter in parameters.items() if name in weights}
        covered = set(matched.values())  # a shared parameter needs only one of its names
        extra = [name for name in weights if name not in parameters and name not in unused]
        _report(
            source,
            missing=[f"{name!r} ({it.type})" for name, it in parameters.items() if it not in covered],
            extra=[repr(name) for name in extra if not any(fnmatchcase(name, pattern) for pattern in ignore)],
            misshapen=[
                f"{name!r} is {weights[name].dtype}{dims.show(weights[name].shape)}, but must be {parameter.type}"
                for name, parameter in matched.items()
                if not _fits(weights[name], parameter.type)
            ],
        )
        loaded: dict[Parameter, tuple[str, Array | Encoded]] = {}
        wrong = []
        for name, parameter in matched.items():
            if (array := _converted(weights[name].read(), parameter.type)) is None:
                wrong.append(f"{name!r} has values out of the range of {parameter.type.dtype.name}")
                continue
            first, earlier = loaded.setdefault(parameter, (name, array))
            if first != name and not _are_equal(earlier, array):
                wrong.append(f"{name!r} differs from {first!r}, though they are one parameter")
        _report(source, wrong=wrong)
    for parameter, (_, array) in loaded.items():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False  # graphs share it
        parameter.data = array


def _fits(weight: Weight, wanted: TensorType) -> bool:
    """Floats convert to floats, and integers to integers; quantized integers must not pass for floats."""
    is_alike = weight.dtype in ALL_DTYPES and (weight.dtype in FLOATS) == is_float(wanted.dtype)
    return is_alike and weight.shape == wanted.shape


def _are_equal(a: Array | Encoded, b: Array | Encoded) -> bool:
    if isinstance(a, Encoded) and isinstance(b, Encoded) and a.encoding == b.encoding:
        return a is b or np.array_equal(a.read(), b.read())
    first, second = (x.decoded() if isinstance(x, Encoded) else x for x in (a, b))
    return np.array_equal(first, second, equal_nan=True)


def _converted(array: Array | Encoded, wanted: TensorType) -> Array | Encoded | None:
    """None if a value would be lost to overflow. An encoded matrix stays as it is, unread."""
    if isinstance(array, Encoded):
        if wanted.rank > 1 and wanted.dtype == FLOAT32:
            return array
        array = array.decoded()
    with np.errstate(over="ignore"):
        result = np.asarray(array, wanted.dtype, order="C")
    if np.can_cast(array.dtype, wanted.dtype):
        return result
    kept = np.isinf(result) == np.isinf(array) if is_float(wanted.dtype) else result == array
    return result if kept.all() else None


def _report(source: Source, **faults: list[str]) -> None:
    lines = []
    for kind, found in faults.items():
        more = [f"and {len(found) - _MOST_LISTED} more"] if len(found) > _MOST_LISTED else []
        lines += [f"\n  {kind}: {fault}" for fault in (*found[:_MOST_LISTED], *more)]
    if lines:
        files = [source] if isinstance(source, str | os.PathLike) else source
        place = "" if isinstance(files, Mapping) else f" in {', '.join(map(str, files))}"
        raise Error(f"the weights{place} do not fit, so none was loaded:{''.join(lines)}")
