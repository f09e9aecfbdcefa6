"""Which part of a model the caller wants, and with what shapes."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self, TypeAlias

from opsmith.ir.errors import Error

# A size, the name of a free size, or None where nothing is said.
GivenShape: TypeAlias = Sequence[int | str | None]

_MOST_LISTED = 20


@dataclass(frozen=True)
class Cuts:
    inputs: Mapping[str, GivenShape] = field(default_factory=dict)
    outputs: Sequence[str] = ()  # empty for the file's own

    @classmethod
    def checked(cls, inputs: Any, outputs: Any) -> Self:
        """From `load`'s arguments."""
        if not isinstance(inputs, Mapping | None) or not all(isinstance(name, str) for name in inputs or ()):
            raise Error(f"inputs must map tensor names to shapes, but is {inputs!r}")
        names = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else []
        if outputs is not None and not (names and all(isinstance(name, str) for name in names)):
            raise Error(f"outputs must be a list of one or more tensor names, but is {outputs!r}")
        return cls({name: _shape(name, shape) for name, shape in (inputs or {}).items()}, names)

    def check_names(self, inputs: Collection[str], outputs: Collection[str], tensors: Collection[str]) -> None:
        """Refuse a name that is not among the file's `tensors`, and say what is."""
        for role, given, own in ("input", self.inputs, inputs), ("output", self.outputs, outputs):
            for name in given:
                if name not in tensors:
                    others = [other for other in tensors if other not in own]
                    nearest = difflib.get_close_matches(name, others, _MOST_LISTED)
                    inner = f"; its other tensors are {listed(dict.fromkeys(nearest + others))}" if others else ""
                    raise Error(f"no tensor {name!r} to use as an {role}. The model's {role}s are {listed(own)}{inner}")


def listed(names: Collection[str], most: int = _MOST_LISTED) -> str:
    shown = ", ".join(map(repr, list(names)[:most])) or "none"
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def listed_nodes(names: Collection[str]) -> str:
    """Fewer, since an error has such a list for each operator."""
    return listed(names, 8)


def _shape(name: str, shape: Any) -> GivenShape:
    complaint = f"the shape of {name!r} must be a sequence of sizes, names and None, but is {shape!r}"
    if not isinstance(shape, Sequence) or isinstance(shape, str | bytes):
        raise Error(complaint)

    def dimension(size: Any) -> int | str | None:
        if isinstance(size, Integral) and int(size) >= -1:
            return None if size == -1 else int(size)
        if size is None or (isinstance(size, str) and size):
            return size
        raise Error(complaint)

    return tuple(map(dimension, shape))
