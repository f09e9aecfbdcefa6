"""Writes an export's files: all of them or none, and never over the application's own."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from opsmith import files
from opsmith.ir.errors import Error

# In the first line of each file whose name is not the model's, and which an application may therefore have already.
NOTICE = "opsmith writes this file again on each export, unless you remove this line."


def kept_files(directory: Path, texts: Mapping[str, str]) -> tuple[str, ...]:
    """Those of these files that are there without their notice, and so are the user's."""

    def is_users(path: Path) -> bool:
        try:
            return path.is_file() and NOTICE.encode() not in files.head(path)
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from error

    return tuple(
        name for name, text in texts.items() if NOTICE in text.partition("\n")[0] and is_users(directory / name)
    )


def write_files(directory: Path, contents: Mapping[str, Iterable[bytes | memoryview]]) -> None:
    """No file takes its place until all are whole."""
    with ExitStack() as made:
        with ExitStack() as unfinished:
            for name, pieces in contents.items():
                _make((directory / name).parent, made)
                file = unfinished.enter_context(files.writing(directory / name))
                file.writelines(pieces)
                file.flush()
        made.pop_all()


def _make(folder: Path, undo: ExitStack) -> None:
    try:
        for part in (*reversed(folder.parents), folder):
            if not part.is_dir():
                part.mkdir(exist_ok=True)
                undo.callback(_remove, part)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from error


def _remove(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
