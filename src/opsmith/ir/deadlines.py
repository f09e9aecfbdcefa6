"""Stops a loop that runs for too long. Whatever runs a `Loop` calls `check` now and then."""

import math
import time
from contextvars import ContextVar

from opsmith.ir.errors import Error

loops_end: ContextVar[float] = ContextVar("loops_end", default=math.inf)  # on the clock of `time.monotonic`


class DeadlineError(Error):
    """A loop was still running at `loops_end`."""


def check() -> None:
    if time.monotonic() > loops_end.get():
        raise DeadlineError("a loop was stopped because its time was up")
