"""Reading and writing whole files, with errors that name them."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from opsmith.ir.errors import Error

_HEAD_BYTES = 1 << 16  # a text format may begin with a long comment


def head(path: Path) -> bytes:
    """Enough of a file's start to tell its format."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


@contextmanager
def reading(path: Path) -> Iterator[bytes]:
    """The file's content. An `Error` raised while it is decoded gets the file's name."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    try:
        if not content:
            raise Error("the file is empty")
        yield content
    except Error as error:
        raise Error(f"{path}: {error}") from error


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its permissions, only once it is whole."""
    target = Path(os.path.realpath(path))  # Write through a link, not over it.
    unfinished = target.parent / f".{os.urandom(8).hex()}.part"
    try:
        old = target.stat().st_mode if target.exists() else None
        if old is not None and not stat.S_ISREG(old):
            raise Error(f"cannot write {path}: it is {'a folder' if stat.S_ISDIR(old) else 'a pipe or a device'}")
        file = unfinished.open("xb")
        try:
            with file:
                if old is not None:
                    unfinished.chmod(stat.S_IMODE(old))
                yield file
                file.flush()
                os.fsync(file.fileno())  # a full disk may only say so now
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        is_held = os.name == "nt" and isinstance(error, PermissionError) and error.filename2
        hint = "; Windows cannot replace a file that is in use, as by a graph loaded from it" if is_held else ""
        raise Error(f"cannot write {path}: {error.strerror or error}{hint}") from error


def decode_text(content: bytes) -> str:
    """A text in UTF-8, or in the UTF-16 that Windows writes."""
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise Error(f"not UTF-8 text (at byte {error.start}); save it as UTF-8") from error
    if "\0" in text:
        raise Error("not UTF-8 text (it has zero bytes); save it as UTF-8")
    return text


def decode_lines(content: bytes) -> list[str]:
    """The lines of such a text, whichever way they end."""
    # Not `splitlines`, which also breaks at characters that no editor counts.
    return re.split(r"\r*\n|\r", decode_text(content))
