"""Tensor types as users write them by hand, for inputs and parameters."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import ALL_DTYPES, STORABLE, TensorType, element_type


def checked_type(dtype: DTypeLike, shape: Sequence[Dim | str], quantization: Quantization | None = None) -> TensorType:
    try:
        name = None if dtype is None else element_type(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name not in STORABLE:
        raise Error(f"the element type must be one of {', '.join(ALL_DTYPES)}, not {name or dtype!r}")
    if not isinstance(shape, tuple | list):
        raise Error(f"a shape is a tuple such as ('batch', 3), not {shape!r}")
    return TensorType(name, shape, quantization)
