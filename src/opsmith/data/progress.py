"""A progress bar, for when someone is watching."""

import operator
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.live import Live

Item = TypeVar("Item")

spinners: list["Live"] = []  # those that the command line is showing


@contextmanager
def spinners_hidden() -> Iterator[None]:
    """For drawing a bar, which would fight a spinner for its line."""
    shown = [spinner for spinner in spinners if spinner.is_started]
    for spinner in reversed(shown):
        spinner.stop()
    try:
        yield
    finally:
        for spinner in shown:
            if spinner in spinners:  # An abandoned bar can outlive it.
                spinner.start(refresh=True)


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Generator[Item, None, None]:
    """`items`, counted on a terminal as they are done with. The bar leaves no trace, and a pipe gets nothing."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield from items
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    bar = bars.Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4)
    with spinners_hidden(), bar:
        task = bar.add_task(label, total=total or operator.length_hint(items) or None)
        for item in items:
            yield item
            bar.advance(task)
