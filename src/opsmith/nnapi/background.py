"""Work on another thread, and waiting for it."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

from opsmith.nnapi.status import DriverError, Status


def in_background(work: Callable[[], Any], may_never_end: bool = False) -> Future[Any]:
    """The process waits for it before it exits, unless it may never end."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def main() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=main, name="opsmith.nnapi", daemon=may_never_end).start()
    except RuntimeError as error:
        raise DriverError(f"it cannot run in the background: {error}", Status.RESOURCE_EXHAUSTED_TRANSIENT) from None
    return future


def wait_for(earlier: Sequence[Future[Any]], deadline: float) -> None:
    for number, future in enumerate(earlier):
        try:
            error = future.exception(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
        except TimeoutError:
            message = f"the deadline passed while it waited for dependency {number}"
            raise DriverError(message, Status.MISSED_DEADLINE_TRANSIENT) from None
        except CancelledError:
            raise DriverError(f"dependency {number} was cancelled", Status.GENERAL_FAILURE) from None
        if error is not None:
            raise DriverError(f"dependency {number} failed: {error}", Status.GENERAL_FAILURE) from error
