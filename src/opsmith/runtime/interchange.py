"""Other libraries' arrays as NumPy arrays, without a copy."""

from typing import Any

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array


def as_array(item: Any) -> Array:
    """A NumPy array, anything with DLPack (such as a PyTorch tensor), or what `np.asarray` takes."""
    try:
        if hasattr(item, "__dlpack__") and not isinstance(item, np.ndarray):
            return np.from_dlpack(item.detach() if getattr(item, "requires_grad", False) else item)
        return np.asarray(item)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{type(item).__name__} is not an array that NumPy can read: {error}") from None
