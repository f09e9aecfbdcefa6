"""A prepared model, and the forms of execution."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from opsmith.ir import deadlines
from opsmith.ir.errors import Error
from opsmith.ir.types import Array
from opsmith.nnapi.arguments import Request, bind
from opsmith.nnapi.background import in_background, wait_for
from opsmith.nnapi.codes import Version
from opsmith.nnapi.ends import Bound, End, combined
from opsmith.nnapi.programs import Program, Programs
from opsmith.nnapi.status import DriverError, OutputShape, Status, check_deadline, failure, seconds
from opsmith.nnapi.transfers import bound_array, deliver, output_places, readable

DEFAULT_LOOP_TIMEOUT, LONGEST_LOOP_TIMEOUT = 2.0, 15.0


class Timing(NamedTuple):
    """Seconds in the backends, and in the driver as a whole."""

    on_device: float
    in_driver: float


class Result(NamedTuple):
    """What a successful execution reports. It has a timing if that was asked for."""

    output_shapes: tuple[OutputShape, ...]
    timing: Timing | None


class _Call(NamedTuple):
    bound: list[Bound]
    program: Program
    given: list[Array]
    places: list[Array] | None


class PreparedModel:
    """What `Driver.prepare` returns. Any number of threads may execute it at once.

    A `deadline` is a time of `time.monotonic`, and `loop_timeout` is in seconds.
    """

    def __init__(self, programs: Programs, version: Version) -> None:
        main = programs.model.main
        self._programs, self._version = programs, version
        self._last: _Call | None = None
        self._inputs = [End(main.operands[index], n, is_output=False) for n, index in enumerate(main.inputs)]
        self._outputs = [End(main.operands[index], n, is_output=True) for n, index in enumerate(main.outputs)]

    def execute(
        self,
        request: Request,
        *,
        measure: bool = False,
        deadline: float | None = None,
        loop_timeout: float = DEFAULT_LOOP_TIMEOUT,
    ) -> Result:
        """Run the request on this thread."""
        return self._execute(*self._bind(request), measure, *_limits(deadline, loop_timeout))

    def start(
        self,
        request: Request,
        *,
        after: Sequence[Future[Any]] = (),
        measure: bool = False,
        deadline: float | None = None,
        loop_timeout: float = DEFAULT_LOOP_TIMEOUT,
    ) -> Future[Result]:
        """Check the request now, and run it on another thread once all of `after` have succeeded."""
        (inputs, outputs), (end, timeout) = self._bind(request), _limits(deadline, loop_timeout)
        if not isinstance(after, tuple | list) or not all(isinstance(it, Future) for it in after):
            raise DriverError(f"after must be a list of futures, not {after!r:.60}")
        earlier = list(after)

        def work() -> Result:
            wait_for(earlier, end)
            return self._execute(inputs, outputs, measure, end, timeout)

        return in_background(work, may_never_end=bool(earlier))

    def burst(self) -> "Burst":
        """Something to execute a rapid series of requests on."""
        return Burst(self)

    def run(
        self, inputs: Sequence[Any], *, deadline: float | None = None, loop_timeout: float = DEFAULT_LOOP_TIMEOUT
    ) -> list[Array]:
        """Run on arrays, with None for an omitted input. The outputs are new arrays."""
        if not isinstance(inputs, tuple | list) or len(inputs) != len(self._inputs):
            raise DriverError(f"expected a list of {len(self._inputs)} inputs, but got {inputs!r:.60}")
        bound = [Bound() if x is None else bound_array(end, x) for end, x in zip(self._inputs, inputs, strict=True)]
        outputs = [Bound(end.dimensions) for end in self._outputs]
        return self._compute(bound, outputs, *_limits(deadline, loop_timeout))[0]

    def _bind(self, request: Request) -> tuple[list[Bound], list[Bound]]:
        return bind(request, self._inputs, self._outputs, self._version)

    def _execute(
        self, inputs: list[Bound], outputs: list[Bound], measure: bool, deadline: float, loop_timeout: float
    ) -> Result:
        started = time.perf_counter()
        try:
            results, on_device = self._compute(inputs, outputs, deadline, loop_timeout)
            shapes = deliver(results, outputs)
        except BaseException:
            for output in outputs:
                if output.buffer:
                    output.buffer._array = None
            raise
        return Result(shapes, Timing(on_device, time.perf_counter() - started) if measure else None)

    def _compute(
        self, inputs: list[Bound], outputs: list[Bound], deadline: float, loop_timeout: float
    ) -> tuple[list[Array], float]:
        check_deadline(deadline, "before the execution began")
        last = self._last
        _, program, given, places = last if last and last.bound == inputs + outputs else self._arrange(inputs, outputs)
        started = time.perf_counter()
        earlier = deadlines.loops_end.set(min(deadline, time.monotonic() + loop_timeout))
        try:
            results = program.sessions.run_into(given, places) if places else program.sessions.run(given)
        except deadlines.DeadlineError:
            check_deadline(deadline, "when a WHILE loop was stopped")
            message = f"a WHILE loop was still running after the loop timeout of {loop_timeout:g} s"
            raise DriverError(message, Status.MISSED_DEADLINE_TRANSIENT) from None
        except (Error, MemoryError) as error:
            raise failure(error, Status.GENERAL_FAILURE) from None
        finally:
            deadlines.loops_end.reset(earlier)
        elapsed = time.perf_counter() - started
        check_deadline(deadline, "when the execution ended")
        for end, output, result in zip(self._outputs, outputs, results, strict=True):
            if result is not output.array and combined(output.dimensions, result.shape) != result.shape:
                message = f"{end.label} has dimensions {list(result.shape)}, not the stated {list(output.dimensions)}"
                raise DriverError(message, Status.GENERAL_FAILURE)
        return results, elapsed

    def _arrange(self, inputs: list[Bound], outputs: list[Bound]) -> _Call:
        arrays = list(map(readable, self._inputs, inputs))
        program = self._programs.find(arrays)
        given: list[Any] = [arrays[position] for position in program.positions]
        places = output_places(program, given, outputs) if program.knows_shapes else None
        call = _Call(inputs + outputs, program, given, places)
        # It can be repeated if it copied nothing, and if no input's contents chose the program.
        is_direct = places and all(it.key and it.array is x for it, x in zip(call.bound, arrays + places, strict=True))
        if is_direct and not self._programs.parameters:
            self._last = call
        return call


class Burst:
    """Executes one request at a time. A request that is given again is not checked and mapped again."""

    def __init__(self, model: PreparedModel) -> None:
        self._model, self._lock = model, threading.Lock()
        self._known: tuple[Request, tuple[list[Bound], list[Bound]]] | None = None

    def execute(
        self,
        request: Request,
        *,
        measure: bool = False,
        deadline: float | None = None,
        loop_timeout: float = DEFAULT_LOOP_TIMEOUT,
    ) -> Result:
        with self._lock:
            if self._known is None or not _is_same(request, self._known[0]):
                bound = self._model._bind(request)
                self._known = Request([*request.inputs], [*request.outputs], [*request.pools]), bound
            return self._model._execute(*self._known[1], measure, *_limits(deadline, loop_timeout))


def _limits(deadline: float | None, loop_timeout: float) -> tuple[float, float]:
    if (timeout := seconds("loop_timeout", loop_timeout)) > LONGEST_LOOP_TIMEOUT:
        raise DriverError(f"loop_timeout is {loop_timeout}, and the most is {LONGEST_LOOP_TIMEOUT:g} seconds")
    return seconds("deadline", deadline), timeout


def _is_same(request: Request, known: Request) -> bool:
    try:
        arguments = [*request.inputs], [*request.outputs]
        return arguments == (known.inputs, known.outputs) and [*map(id, request.pools)] == [*map(id, known.pools)]
    except (AttributeError, TypeError, ValueError):
        return False  # binding it says what is wrong
