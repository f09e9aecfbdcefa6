"""Gives each concurrent caller of a program its own runner, and releases them all when the last is done."""

from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from opsmith.backends.interface import Program, Runner
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, DType
from opsmith.runtime.signature import Signature


class _Session:
    """The working memory of one run at a time, sized for the shapes that it saw last."""

    runner: Runner | None = None
    shapes: list[tuple[int, ...]] | None = None
    usual: list[tuple[str, DType, tuple[int, ...]]] | None = None  # the inputs that `repeat` takes


class Sessions:
    """No lock is needed, since one operation on a list or a set is atomic.

    A run joins `live` and then looks at `closed`; `close` sets `closed` and then looks at `live`. So either the run
    is refused, or the program is left for that run to release.
    """

    def __init__(self, program: Program, signature: Signature) -> None:
        self.program = [program]  # whoever pops it closes it
        self.signature = signature
        self.numbered_outputs = list(enumerate(signature.outputs))
        self.closed = False
        self.live: set[_Session] = set()
        self.idle: list[_Session] = []

    def run(self, arrays: list[Array]) -> list[Array]:
        try:
            session = self.idle.pop()
        except IndexError:
            self.live.add(session := _Session())
        try:
            if self.closed:
                raise Error("the model is closed")
            if (runner := session.runner) is None:
                runner = session.runner = self.program[0].runner()
            shapes = [array.shape for array in arrays]
            if shapes != session.shapes:
                sizes, session.shapes, session.usual = self.signature.sizes(shapes), None, None
                runner.resize(sizes)
                session.shapes = shapes
                if not self.signature.boxes:
                    session.usual = [
                        (name, x.dtype, x.shape) for name, x in zip(self.signature.inputs, arrays, strict=True)
                    ]
            return runner.run(arrays)
        finally:
            self.idle.append(session)
            if self.closed:
                self.close()

    def repeat(self, named: dict[str, Any]) -> dict[str, Array] | None:
        """A run on plain arrays just like the last ones, or else None. On a small model, each call saved here shows."""
        try:
            session = self.idle.pop()
        except IndexError:
            return None
        try:
            usual, runner, arrays = session.usual, session.runner, []
            if self.closed or usual is None or runner is None or len(named) != len(usual):
                return None
            for name, dtype, shape in usual:
                x = named.get(name)
                if type(x) is not np.ndarray or x.dtype != dtype or x.shape != shape or not x.flags.c_contiguous:
                    return None
                arrays.append(x)
            outputs, results = runner.run(arrays), {}
            for position, name in self.numbered_outputs:
                results[name] = outputs[position]
            return results
        finally:
            self.idle.append(session)
            if self.closed:
                self.close()

    def close(self) -> None:
        self.closed = True
        with ExitStack() as releases:  # in reverse, and each of them even if another fails
            releases.callback(self._release_program)
            with suppress(IndexError):
                while True:
                    releases.callback(self._release, self.idle.pop())

    __del__ = close

    def _release(self, session: _Session) -> None:
        try:
            if session.runner is not None:
                session.runner.close()
        finally:
            self.live.remove(session)

    def _release_program(self) -> None:
        if not self.live:
            try:
                program = self.program.pop()
            except IndexError:
                return
            program.close()
