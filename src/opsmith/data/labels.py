"""The names of a classifier's classes."""

from pathlib import Path

from opsmith.files import decode_lines, reading
from opsmith.ir.errors import Error


def read_labels(path: Path) -> list[str]:
    """One label a line. A blank line is a class without a name, except at the end of the file."""
    with reading(path) as content:
        labels = [line.strip() for line in decode_lines(content)]
        while labels and not labels[-1]:
            labels.pop()
        if not labels:
            raise Error("holds no labels")
        return labels
