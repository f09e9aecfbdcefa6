"""Gives each concurrent caller of a program its own runner, and releases them all when the last is done."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import numpy as np

from opsmith.backends.interface import Program, Runner
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, DType
from opsmith.runtime.signature import Signature
from opsmith.runtime.state import Stores
from opsmith.runtime.tracing import TracedRunner, subject_of
from opsmith.trace.recording.hooks import recordings

Result = TypeVar("Result")
CLOSED = "the model is closed"


class _Session:
    """The working memory of one run at a time, sized for the shapes that it saw last."""

    runner: Runner | None = None
    shapes: list[tuple[int, ...]] | None = None
    usual: list[tuple[str, DType, tuple[int, ...]]] | None = None  # the inputs that `repeat` takes
    stores: weakref.ref[Stores] | None = None  # the growing state that the runner was last offered
    is_holding = False  # whether it took that
    sizes: dict[str, int]  # with growing state: the free dimensions for `shapes`
    added = 0  # and the entries that such a run appends


class Sessions:
    """No lock is needed, since one operation on a list or a set is atomic.

    A run joins `live` and then looks at `closed`; `close` sets `closed` and then looks at `live`. So either the run
    is refused, or the program is left for that run to release.
    """

    def __init__(self, program: Program, signature: Signature, name: str) -> None:
        self.program = [program]  # whoever pops it closes it
        self.signature = signature
        self.subject = subject_of(program, signature, name)
        self.numbered_outputs = list(enumerate(signature.outputs))
        self.closed = False
        self.live: set[_Session] = set()
        self.idle: list[_Session] = []

    def run(self, arrays: list[Array]) -> list[Array]:
        return self._lending(self._run, arrays)

    def run_into(self, arrays: list[Array], outputs: list[Array]) -> list[Array]:
        """Writes to `outputs`, which overlap nothing, where it can. A result that is another array is not in them."""
        return self._lending(self._run, arrays, outputs)

    def extend(self, arrays: list[Array], stores: Stores, length: int) -> tuple[list[Array], int]:
        """A run that adds to the `length` entries in `stores`. Also gives their new number."""
        return self._lending(self._extend, arrays, stores, length)

    def _lending(self, work: Callable[..., Result], *arguments: Any) -> Result:
        try:
            session = self.idle.pop()
        except IndexError:
            self.live.add(session := _Session())
        try:
            if self.closed:
                raise Error(CLOSED)
            if (runner := session.runner) is None:
                runner = session.runner = self.program[0].runner()
            return work(session, TracedRunner(runner, self.subject) if recordings else runner, *arguments)
        finally:
            self.idle.append(session)
            if self.closed:
                self.close()

    def _run(
        self, session: _Session, runner: Runner, arrays: list[Array], outputs: list[Array] | None = None
    ) -> list[Array]:
        signature, shapes = self.signature, [array.shape for array in arrays]
        if shapes != session.shapes:
            sizes, session.shapes, session.usual = signature.sizes(shapes[: len(signature.inputs)]), None, None
            runner.resize(sizes)
            session.shapes = shapes
            if not signature.boxes and not signature.state:
                session.usual = [(name, x.dtype, x.shape) for name, x in zip(signature.inputs, arrays, strict=True)]
        return runner.run(arrays) if outputs is None else runner.run_into(arrays, outputs)

    def _extend(
        self, session: _Session, runner: Runner, arrays: list[Array], stores: Stores, length: int
    ) -> tuple[list[Array], int]:
        signature, growth = self.signature, self.signature.growth
        assert growth
        shapes = [array.shape for array in arrays]
        if shapes != session.shapes or signature.minds_length:
            session.shapes, session.sizes = None, signature.sizes(shapes[: len(signature.inputs)], length)
            session.added = dims.evaluate(growth.after, session.sizes) - length
            session.shapes = shapes
        session.sizes[growth.length], after = length, length + session.added
        if after > growth.capacity:
            raise Error(
                f"the state holds {length} entries and the run adds {session.added}, "
                f"but its capacity is {growth.capacity}"
            )
        stores.prepare(after)
        if session.stores is None or session.stores() is not stores:
            session.stores = None
            session.is_holding = runner.hold(stores.arrays)
            session.stores = weakref.ref(stores)
        runner.resize(session.sizes)
        if session.is_holding:
            return runner.run(arrays), after
        outputs, count = runner.run([*arrays, *stores.views(length)]), len(stores.arrays)
        stores.take(outputs[-count:], length)
        return outputs[:-count], after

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
            outputs, results = (TracedRunner(runner, self.subject) if recordings else runner).run(arrays), {}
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
