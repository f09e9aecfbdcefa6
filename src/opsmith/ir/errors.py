"""What opsmith raises and warns about."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Something is wrong with what the user gave: a file, an array, an option or an operator."""


class UnsupportedError(Error):
    """The input is valid, but opsmith does not implement it."""


class KernelError(Error):
    """A kernel misuses the kernel language."""


class FallbackWarning(UserWarning):
    """Part of a model runs on the slow reference backend."""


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
