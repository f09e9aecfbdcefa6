"""The HAL's status codes, and the error that carries one."""

import errno
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from numbers import Real
from typing import NamedTuple

from opsmith.backends.interface import OutOfRoom
from opsmith.ir.errors import Error, UnsupportedError, locate

_EXHAUSTED = (errno.ENOMEM, errno.EMFILE, errno.ENFILE)


class Status(IntEnum):
    """The HAL's ErrorStatus. The C API has other numbers."""

    NONE = 0
    DEVICE_UNAVAILABLE = 1
    GENERAL_FAILURE = 2
    OUTPUT_INSUFFICIENT_SIZE = 3
    INVALID_ARGUMENT = 4
    MISSED_DEADLINE_TRANSIENT = 5
    MISSED_DEADLINE_PERSISTENT = 6
    RESOURCE_EXHAUSTED_TRANSIENT = 7
    RESOURCE_EXHAUSTED_PERSISTENT = 8


class OutputShape(NamedTuple):
    """An output's dimensions, and whether its memory was large enough for them."""

    dimensions: tuple[int, ...]
    is_sufficient: bool


class DriverError(Error):
    """A call of the driver failed. With OUTPUT_INSUFFICIENT_SIZE, `output_shapes` says what is needed."""

    def __init__(self, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status
        self.output_shapes: tuple[OutputShape, ...] = ()
        self.is_unsupported = False  # the model is valid, but the driver cannot run it


def failure(error: Error | MemoryError, otherwise: Status) -> DriverError:
    if isinstance(error, DriverError):
        return error
    if isinstance(error, OutOfRoom) or is_exhaustion(error):
        return DriverError(str(locate(error, "")), Status.RESOURCE_EXHAUSTED_TRANSIENT)
    is_unsupported = isinstance(error, UnsupportedError)
    result = DriverError(str(error), Status.GENERAL_FAILURE if is_unsupported else otherwise)
    result.is_unsupported = is_unsupported
    return result


def is_exhaustion(error: BaseException | None) -> bool:
    """Whether memory or file descriptors ran out. The engine words that as a plain `Error`."""
    while isinstance(error, Error):
        error = error.__context__
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in _EXHAUSTED)


@contextmanager
def failing_as(status: Status) -> Iterator[None]:
    """Gives this status to the errors that have none."""
    try:
        yield
    except (Error, MemoryError) as error:
        raise failure(error, status).with_traceback(error.__traceback__) from None


def seconds(name: str, value: float | None) -> float:
    """A deadline or a timeout. None is for ever."""
    if value is None:
        return math.inf
    if not isinstance(value, Real) or not value >= 0:
        raise DriverError(f"{name} must be a number of seconds, at least 0, but is {value!r}")
    return float(value)


def check_deadline(deadline: float, when: str) -> None:
    if (late := time.monotonic() - deadline) >= 0:
        raise DriverError(f"the deadline had passed by {late:.3g} s {when}", Status.MISSED_DEADLINE_TRANSIENT)
