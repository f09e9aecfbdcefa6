"""Gives each concurrent caller of a program its own runner, and releases them all when the last is done."""

from contextlib import ExitStack, suppress

from opsmith.backends.interface import Program, Runner
from opsmith.ir.errors import Error
from opsmith.ir.types import Array
from opsmith.runtime.signature import Signature


class _Session:
    """The working memory of one run at a time, sized for the shapes that it saw last."""

    runner: Runner | None = None
    shapes: list[tuple[int, ...]] | None = None


class Sessions:
    """No lock is needed, since one operation on a list or a set is atomic.

    A run joins `live` and then looks at `closed`; `close` sets `closed` and then looks at `live`. So either the run
    is refused, or the program is left for that run to release.
    """

    def __init__(self, program: Program, signature: Signature) -> None:
        self.program = [program]  # whoever pops it closes it
        self.signature = signature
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
                sizes, session.shapes = self.signature.sizes(shapes), None
                runner.resize(sizes)
                session.shapes = shapes
            return runner.run(arrays)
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
