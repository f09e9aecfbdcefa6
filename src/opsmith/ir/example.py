"""A use of an operator, from which `opsmith op check` makes its cases."""

from typing import Any

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import FLOAT32, Array, TensorType

Input = tuple[Any, ...] | TensorType | Array


class Example:
    """One argument for each input, and the attributes by keyword: `Example((3, "n"), ("n",), epsilon=1e-3)`.

    An input is one of:
      a shape         random values, in each of the operator's `dtypes` in turn
      a `TensorType`  random values of that element type
      an array        exactly these values, such as indices

    A name in a shape is a size that the checker varies. Where it is repeated, the sizes are equal.
    """

    def __init__(self, /, *inputs: Input, **attributes: Any) -> None:
        self.inputs = tuple(map(_checked, inputs))
        self.attributes = attributes

    def __repr__(self) -> str:
        inputs = map(_shown, self.inputs)
        return f"Example({', '.join([*inputs, *(f'{name}={value!r}' for name, value in self.attributes.items())])})"


def _checked(given: object) -> Input:
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if isinstance(given, tuple):
        return TensorType(FLOAT32, given).shape
    if not isinstance(given, TensorType):
        raise Error(f"an example's input is a shape such as (3, 'n'), a TensorType or a NumPy array, not {given!r}")
    return given


def _shown(given: Input) -> str:
    if isinstance(given, tuple):
        return str(tuple(size if isinstance(size, int) else str(size) for size in given))
    return f"<{TensorType.of(given)}>" if isinstance(given, np.ndarray) else str(given)
