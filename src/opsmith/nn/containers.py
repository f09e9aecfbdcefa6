"""Modules that only hold others, numbered from 0."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opsmith.ir.errors import Error
from opsmith.nn.module import Module


class ModuleList(Module):
    """A list of layers. A plain Python list gives the same names."""

    def __init__(self, layers: Iterable[Callable[..., Any]] = ()) -> None:
        self._count = 0
        for layer in layers:
            self.append(layer)

    def append(self, layer: Callable[..., Any]) -> None:
        if not callable(layer) or isinstance(layer, type):
            raise Error(f"item {self._count} of a {type(self).__name__} must be a layer or a function, not {layer!r}")
        setattr(self, str(self._count), layer)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, str(position)) for position in range(self._count))

    def __getitem__(self, position: int | slice) -> Any:
        return [*self][position]


class Sequential(ModuleList):
    """Calls each layer on the result of the one before. A function such as `ops.relu` is a layer too."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        super().__init__(layers)

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
