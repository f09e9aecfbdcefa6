"""What a check is made of, and how it says that something is wrong."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from opsmith.ir.blame import Line, line_of
from opsmith.ir.errors import Error
from opsmith.tools.checker.cases import Case, is_refusal


@dataclass(frozen=True)
class Trial:
    """`test(case)` passes by returning. It must take other cases too, so that a failure can be shrunk."""

    check: str
    case: Case
    test: Callable[[Case], None]
    dtype: str = ""  # how to report its element type, if not as the case's


class Declined(Exception):
    """The case does not apply. A reason, if there is one, is shown to the author."""


class Fault(Exception):
    """`culprit` is the method or class at fault, or the very line."""

    def __init__(self, message: str, culprit: Any, values: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.line = culprit if isinstance(culprit, Line) else definition(culprit)
        self.values = values


def definition(culprit: Any) -> Line | None:
    try:
        lines, first = inspect.getsourcelines(culprit)
    except (OSError, TypeError):
        return None
    decorators = next((n for n, line in enumerate(lines) if line.lstrip().startswith(("def ", "class "))), 0)
    return Line(inspect.getfile(culprit), first + decorators)


@contextmanager
def calling(method: Any, *, may_refuse: bool = False) -> Iterator[None]:
    """What is raised inside is the fault of `method`, unless it may refuse and does so with an `opsmith.Error`."""
    try:
        yield
    except (Declined, Fault):
        raise
    except Exception as error:
        if may_refuse and is_refusal(error):
            raise Declined from error
        message, _, place = str(error).partition("\n  at ")
        if not isinstance(error, Error):
            message = f"{type(error).__name__}: {message}"
        if may_refuse:
            message += "\nAn input must either work, or be refused by `infer` with an opsmith.Error or by `dtypes`."
        raise Fault(message, _quoted_line(place) or line_of(error.__cause__ or error) or method) from error


def _quoted_line(place: str) -> Line | None:
    """Errors are re-raised on their way up from a kernel, and keep the author's line only as text."""
    file, _, number = place.partition(": ")[0].rpartition(":")
    return Line(file, int(number)) if number.isdecimal() else None
