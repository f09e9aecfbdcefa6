"""Looks for memory ahead of code that cannot survive the lack of it."""

import mmap
import sys


def require(nbytes: int, purpose: str) -> None:
    """Raises `MemoryError` unless the process could have so much more. No page is touched, so asking is cheap."""
    options = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
    try:
        mmap.mmap(-1, nbytes, **options).close()
    except OSError:
        raise MemoryError(f"{nbytes:,} bytes are needed to {purpose}") from None
