"""The shapes of a graph's inputs, from what the file declares and what the caller says."""

from collections.abc import Mapping

from opsmith.formats.cuts import GivenShape
from opsmith.formats.limits import plausible
from opsmith.ir.errors import Error
from opsmith.ir.types import DType, TensorType


class InputShapes:
    """Settles all inputs together, since they may share a free dimension."""

    def __init__(self, declared: Mapping[str, GivenShape | None], given: Mapping[str, GivenShape]) -> None:
        self._declared, self._given = declared, given
        self._taken = {size for shape in (*declared.values(), *given.values()) for size in shape or ()}
        self._replacements: dict[str, int | str] = {}
        for name, shape in given.items():
            own = declared.get(name)
            if own is not None and len(own) != len(shape):
                raise Error(f"input {name!r} has {len(own)} dimensions, {_show(own)}, but was given {_show(shape)}")
            for old, new in zip(own or (), shape, strict=False):
                if isinstance(old, str) and new is not None:
                    self._replacements.setdefault(old, new)

    def type(self, name: str, dtype: DType) -> TensorType:
        own, given = self._declared.get(name), self._given.get(name)
        if own is None and given is None:
            examples = f"inputs={{{name!r}: (1, 3, 224, 224)}} or --shape NAME=1,3,224,224"
            raise Error(f"the file gives it no shape; give one, as in {examples}")
        shape = []
        for axis in range(len(own or given or ())):
            size = given[axis] if given else None
            if size is None and own:
                size = own[axis]
                size = self._replacements.get(size, size) if isinstance(size, str) else size
            shape.append(self._fresh(f"{name}_{axis}") if size is None else size)
        return plausible(TensorType(dtype, shape))

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _show(shape: GivenShape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
