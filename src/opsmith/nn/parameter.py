"""A weight that a module declares."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from opsmith.ir.declarations import checked_type
from opsmith.ir.errors import Error
from opsmith.ir.types import Array
from opsmith.ops.blocks.encodings import Encoded


class Parameter:
    """Assign it to an attribute of a `Module`. It takes no memory until `Module.load` gives it `data`."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike = "float32") -> None:
        self.type = checked_type(dtype, shape)
        if not all(isinstance(size, int) for size in self.type.shape):
            raise Error(f"a parameter cannot have a free dimension, as {self.type} has")
        self.data: Array | Encoded | None = None

    def __repr__(self) -> str:
        return f"<Parameter {self.type}{', not loaded' if self.data is None else ''}>"
