"""A trace's bytes, which may be more than memory holds."""

import mmap
import stat
from pathlib import Path
from typing import Any, TypeAlias

from opsmith.ir.errors import Error

Data: TypeAlias = Any  # bytes, or a mapped file

_RELEASED = 1 << 22  # bytes that are read before their pages are given back


def mapped(path: Path) -> Data:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Error(
                f"cannot read {path}: it is {'a folder' if path.is_dir() else 'a pipe or a device'}, not a file"
            )
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


class Pages:
    """Gives back the part of a mapped file that has been read."""

    def __init__(self, data: Data) -> None:
        self._data, self._released = data, 0

    def release(self, end: int) -> None:
        if end - self._released > _RELEASED and hasattr(self._data, "madvise"):
            start, self._released = self._released, end - end % mmap.PAGESIZE
            self._data.madvise(mmap.MADV_DONTNEED, start, self._released - start)


def excerpt(data: Data, start: int, end: int) -> str:
    text = data[start : min(end, start + 200)].decode(errors="replace").strip()
    return repr(text if len(text) <= 50 else text[:47] + "...")
