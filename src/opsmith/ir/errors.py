"""What opsmith raises and warns about."""

import copyreg
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """Something is wrong with what the user gave: a file, an array, an option or an operator."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A subclass's constructor may take other arguments, so it is not called."""
        return copyreg.__newobj__, (type(self), *self.args), vars(self)  # type: ignore[attr-defined]


class UnsupportedError(Error):
    """The input is valid, but opsmith does not implement it."""


class KernelError(Error):
    """A kernel misuses the kernel language."""


class FallbackWarning(UserWarning):
    """Part of a model, or one run of it, goes to a later backend than was asked for."""


def locate(error: Error | MemoryError, place: str) -> Error:
    """The same error, led by the file or node where it arose."""
    cause = error if isinstance(error, Error) else Error(f"out of memory. {error}".strip())
    located = type(cause)(f"{place}: {cause}" if place else str(cause))
    return located.with_traceback(error.__traceback__)


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError) as error:
        raise locate(error, place) from None


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """The warning names the line that called into opsmith, however deep this call is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("opsmith", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
