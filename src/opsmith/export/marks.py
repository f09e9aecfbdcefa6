"""Where a traced model records its events. This base class records nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opsmith.export.code import Function
from opsmith.export.interface import Field


class Marks:
    """What follows a `yield` is run even when the code at the `yield` has failed."""

    fields: Sequence[Field] = ()  # further members of the context
    public: Sequence[str] = ()  # further functions that the header declares

    @contextmanager
    def run(self, code: Function) -> Iterator[None]:
        """Around all the steps, once the arguments have been checked."""
        yield

    @contextmanager
    def step(self, code: Function, position: int) -> Iterator[None]:
        """Around a launch or a copy, at this position in the plan."""
        yield

    @contextmanager
    def stage(self, code: Function, function: str) -> Iterator[None]:
        """Around the call of one of a kernel's stages."""
        yield

    def module(self) -> str:
        """Further IR. It is asked for after all else."""
        return ""

    def types(self) -> str:
        """C for the header, before the context."""
        return ""

    def declarations(self) -> str:
        """C for the header, at its end."""
        return ""
