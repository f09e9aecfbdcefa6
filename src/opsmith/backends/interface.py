"""What the runtime asks of a backend: prepare once, run any number of times, release."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph, Node, Origin
from opsmith.ir.types import Array
from opsmith.trace.outline import Outline
from opsmith.trace.recording.lanes import Probe

BUILT_IN = ("cpu", "ref", "opencl")
ARM_NN_NAMES = {"CpuRef": "ref", "CpuAcc": "cpu", "GpuAcc": "opencl"}

defined: dict[str, type["Backend"]] = {}  # third parties' classes, by name


class Refused(UnsupportedError):
    """From `prepare`: the backend cannot run these source nodes after all. No nodes at all stands for every one."""

    def __init__(
        self, message: str, backend: "Backend | None" = None, reasons: Sequence[tuple[Sequence[Origin], str]] = ()
    ) -> None:
        super().__init__(message)
        self.backend, self.reasons = backend, reasons


class OutOfRoom(Error):
    """A device has no memory for what is asked of it."""


class Runner(ABC):
    """Runs a program, for one caller at a time. It owns the working memory."""

    def resize(self, sizes: Mapping[str, int]) -> None:  # noqa: B027
        """Get ready for these values of the free dimensions. It is called before the first run, and on each change."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs are C-contiguous and of the right types. The results are new C-contiguous arrays.

        A third party's results are copied, so they may have any strides and lie in its own memory.
        """

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        """Likewise, into C-contiguous arrays. Overriding this saves a copy.

        They overlap nothing else, except that an output which extends an input may start where that does.
        """
        for output, result in zip(outputs, self.run(inputs), strict=True):
            output[...] = result
        return list(outputs)

    def hold(self, stores: Sequence[Array]) -> bool:
        """Whether, from now on, it finds its last inputs at the start of `stores`, and extends them there in place to
        make its last outputs. If so, `run` neither takes nor gives those. `resize` comes next."""
        return False

    # The next three serve tracing. A third party's runner is traced from outside, and need not have them.

    def attach(self, probe: Probe, first: int, is_whole: bool) -> bool:
        """Record the steps of the outline, numbered from `first`, until `detach`. A runner that `is_whole` may record
        the inference too, and then returns True."""
        return False

    def detach(self) -> None:  # noqa: B027
        """It is also called when a run fails."""

    def known_sizes(self) -> Mapping[str, int]:
        """The free dimensions, and what the last run measured."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Free the working memory. It is called once, and never during a run."""


class Program(ABC):
    """A prepared graph. It never changes, so any number of runners share it."""

    @abstractmethod
    def runner(self) -> Runner: ...

    def outline(self) -> Outline:
        """Its steps, for a trace. It may be asked for after `close`."""
        return Outline()

    def close(self) -> None:  # noqa: B027
        """Free the weights and the code. It is called once, after every runner has closed."""


class Backend(ABC):
    """Defining a subclass with a `name` makes it known. Where it cannot work, its constructor raises the reason."""

    name: ClassVar[str]
    is_slow: ClassVar[bool] = False  # falling back to it deserves a warning
    _has_little_room: ClassVar[bool] = False  # its runs may raise `OutOfRoom`

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls) and not registry.is_built_in(cls):
            if not isinstance(cls.name, str) or not cls.name or cls.name in (*BUILT_IN, *ARM_NN_NAMES):
                raise Error(f"the backend {cls.__name__} needs a name of its own, not {cls.name!r}")
            defined[cls.name] = cls

    def hardware(self) -> str:
        """What it found to run on, for `opsmith backends`."""
        return ""

    @abstractmethod
    def refusal(self, node: Node) -> str | None:
        """Why this backend cannot run `node`, or None if it can."""

    def _lack_of_room(self, node: Node) -> str | None:
        """A refusal for the node's size alone. Nobody expects one, so it deserves a warning."""
        return None

    def _least_work(self, crossing_bytes: int) -> int:
        """The operations that a part between other backends must have, to be worth moving so many bytes in and out."""
        return 0

    @abstractmethod
    def prepare(self, graph: Graph, threads: int) -> Program:
        """Pack the weights and make the code, for a graph of nodes that it did not refuse."""
