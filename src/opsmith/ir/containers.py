"""Lists of tensors, and values that may be absent. Only `ref` runs them.

To the rest of the engine such a value is a scalar of dtype object, which holds a list, an array or None.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, DType, TensorType

OBJECT = np.dtype(object)


@dataclass(frozen=True, init=False)
class ContainerType(TensorType):
    """The tensors inside are of type `element`. Their `sizes` are None where they may differ, or for any rank."""

    element: DType
    sizes: tuple[Dim | None, ...] | None
    is_list: bool
    is_optional: bool
    is_empty: bool  # it is known to hold no tensor, so its sizes say nothing

    def __init__(
        self,
        element: DType,
        sizes: tuple[Dim | None, ...] | None,
        is_list: bool = True,
        is_optional: bool = False,
        is_empty: bool = False,
    ) -> None:
        super().__init__(OBJECT, ())
        vars(self).update(element=element, sizes=sizes, is_list=is_list, is_optional=is_optional, is_empty=is_empty)

    def changed(self, **changes: Any) -> Self:
        return type(self)(
            **{name: value for name, value in vars(self).items() if name not in ("dtype", "shape")} | changes
        )

    def joined(self, other: TensorType) -> Self:
        """The type of what is either this or `other`."""
        if not isinstance(other, ContainerType) or (self.element, self.is_list) != (other.element, other.is_list):
            raise Error(f"{self} and {other} are different kinds of value")
        if self.is_empty or other.is_empty:
            sizes = other.sizes if self.is_empty else self.sizes
        elif self.sizes is None or other.sizes is None or len(self.sizes) != len(other.sizes):
            sizes = None
        else:
            sizes = tuple(a if a == b else None for a, b in zip(self.sizes, other.sizes, strict=True))
        is_optional, is_empty = self.is_optional or other.is_optional, self.is_empty and other.is_empty
        return self.changed(sizes=sizes, is_optional=is_optional, is_empty=is_empty)

    def checked(self, given: Any) -> Array:
        """A caller's list, array or None, boxed."""
        if given is None and self.is_optional:
            return boxed(None)
        if self.is_list and not isinstance(given, list | tuple):
            raise Error(f"it is {type(given).__name__}")
        arrays = [np.asarray(item) for item in (given if self.is_list else [given])]
        for array in arrays:
            sizes = array.shape if self.sizes is None else self.sizes
            fits = len(sizes) == array.ndim and all(a in (None, b) for a, b in zip(sizes, array.shape, strict=True))
            if array.dtype != self.element or not fits:
                raise Error(f"it holds {array.dtype}{list(array.shape)}")
        return boxed(arrays if self.is_list else arrays[0])

    def __str__(self) -> str:
        sizes = "..." if self.sizes is None else ", ".join("?" if size is None else str(size) for size in self.sizes)
        return f"{'optional ' * self.is_optional}{'list of ' * self.is_list}{self.element.name}[{sizes}]"


def boxed(contents: list[Array] | Array | None) -> Array:
    box = np.empty((), OBJECT)
    box[()] = contents
    return box


def unboxed(box: Array) -> Any:
    """Copies, since the tensors inside may be a caller's inputs or a model's weights."""
    contents = box.item()
    if isinstance(contents, list):
        return list(map(np.array, contents))
    return None if contents is None else np.array(contents)
