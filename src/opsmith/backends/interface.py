"""What the runtime asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from opsmith.ir.graph import Graph, Node
from opsmith.ir.types import Array


class Runner(ABC):
    """Runs a program, for one caller at a time. It owns the working memory."""

    @abstractmethod
    def resize(self, sizes: Mapping[str, int]) -> None:
        """Get ready for these values of the free dimensions. It is called before the first run, and on each change."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs are C-contiguous and of the right types. The results are new C-contiguous arrays."""

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        """Likewise, into C-contiguous arrays that overlap nothing else. Overriding this saves a copy."""
        for output, result in zip(outputs, self.run(inputs), strict=True):
            output[...] = result
        return list(outputs)


class Program(ABC):
    """A prepared graph. It never changes, so any number of runners share it."""

    @abstractmethod
    def runner(self) -> Runner: ...


class Backend(ABC):
    name: ClassVar[str]
    is_slow: ClassVar[bool] = False  # falling back to it deserves a warning

    @abstractmethod
    def refusal(self, node: Node) -> str | None:
        """Why this backend cannot run `node`, or None if it can."""

    @abstractmethod
    def prepare(self, graph: Graph, threads: int) -> Program: ...
