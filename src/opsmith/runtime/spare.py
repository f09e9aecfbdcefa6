"""Sends a run whose sizes do not fit a device to the backends that come after it."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from opsmith.backends.interface import OutOfRoom, Program
from opsmith.ir.errors import FallbackWarning, UnsupportedError, warn
from opsmith.ir.types import Array
from opsmith.runtime.sessions import Result, Sessions
from opsmith.runtime.signature import Signature


class SessionsWithSpare(Sessions):
    """`without_device` compiles the model again, when a run first needs it. State is the host's, and serves both."""

    def __init__(self, program: Program, signature: Signature, name: str, without_device: Callable[[], Sessions]):
        super().__init__(program, signature, name)
        self._spare: Callable[[], Sessions] | None = functools.cache(without_device)
        self._compiling = threading.Lock()  # or each thread would pack its own copy of the weights

    def _lending(self, work: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return super()._lending(work, *arguments)
        except OutOfRoom as error:
            if (compiled := self._spare) is None:
                raise
            try:
                with self._compiling:
                    spare = compiled()
            except UnsupportedError:
                raise error from None
            warn(f"this run goes to the next backend: {error}", FallbackWarning)
        return spare._lending(work, *arguments)

    def repeat(self, named: dict[str, Any]) -> dict[str, Array] | None:
        try:
            return super().repeat(named)
        except OutOfRoom:
            return None

    def close(self) -> None:
        self._spare = None  # It closes itself once no run has it.
        super().close()
