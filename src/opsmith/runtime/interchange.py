"""Other libraries' arrays as NumPy arrays, without a copy."""

from typing import Any

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.types import Array


def as_array(item: Any) -> Array:
    """A NumPy array, anything with DLPack (such as a PyTorch tensor), or what `np.asarray` takes."""
    try:
        if hasattr(item, "resolve_neg"):
            # PyTorch's DLPack is slow, refuses a tensor that has a gradient, and drops a pending negation.
            return item.numpy() if not (item.requires_grad or item.is_neg()) else item.detach().resolve_neg().numpy()
        if hasattr(item, "__dlpack__") and not isinstance(item, np.ndarray):
            return np.from_dlpack(item)
        return np.asarray(item)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{type(item).__name__} is not an array that NumPy can read: {error}") from None
