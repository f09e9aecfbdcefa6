"""Finds the line, in an operator's own file, that a failure comes from."""

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from opsmith.ir.errors import Error


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self.file}:{self.number}" + (f": {text}" if text else "")


def line_of(error: BaseException) -> Line | None:
    """The innermost line outside opsmith, NumPy and the standard library that `error` has passed through."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("opsmith", "numpy") and package not in sys.stdlib_module_names and file != "<string>":
            return Line(file, number)
    return None


@contextmanager
def blamed(*, refusals_pass: bool = False) -> Iterator[None]:
    """Around a call of an operator's method: whatever its author's code raises becomes an `Error` with the line.

    With `refusals_pass`, a plain `Error` is the author's own complaint about the inputs, and is left as it is.
    """
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        line = line_of(error)
        if line is None or (isinstance(error, Error) and (refusals_pass or _AT in str(error))):
            raise
        if isinstance(error, Error):
            raise type(error)(at(line, str(error))) from error
        raise Error(at(line, f"{type(error).__name__}: {error}")) from error


_AT = "\n  at "


def at(line: Line | None, message: str) -> str:
    return f"{message}{_AT}{line}" if line else message
