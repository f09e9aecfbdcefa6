"""The code cache: a per-user folder of checksummed entries. Whatever goes wrong with it only costs time."""

import contextlib
import hashlib
import math
import os
import re
import stat
import sys
import time
from pathlib import Path

import xxhash

from opsmith.ir.errors import Error

_CHECKSUM_BYTES = 16
_DEFAULT_MEGABYTES = 4096
_ABANDONED_SECONDS = 600  # an unfinished entry that has not grown for so long has lost its writer
_ENTRY = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")


def digest(*parts: str | bytes) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return whole.hexdigest()


class Cache:
    _untrimmed = math.inf  # bytes that this process has written since it last trimmed, if it ever has

    def __init__(self) -> None:
        megabytes = os.environ.get("OPSMITH_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise Error(f"OPSMITH_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
        self.limit = int(megabytes) << 20
        self.folder = _private_folder() if self.limit else None

    def read(self, key: str) -> bytes | None:
        try:
            size = (self.folder / key).stat().st_size - _CHECKSUM_BYTES if self.folder else -1
        except OSError:
            return None
        if not 0 <= size <= self.limit:
            return None
        payload = bytearray(size)
        return bytes(payload) if self.read_into(key, memoryview(payload)) else None

    def read_into(self, key: str, payload: memoryview) -> bool:
        """Whether the entry exists, fills `payload` exactly, and is undamaged."""
        if self.folder is None:
            return False
        try:
            with (self.folder / key).open("rb") as file:
                checksum = file.read(_CHECKSUM_BYTES)
                whole = file.readinto(payload) == payload.nbytes and checksum == _checksum(key, payload)
        except OSError:
            return False
        with contextlib.suppress(OSError):
            os.utime(self.folder / key)  # marks it as recently used
        return whole

    def write(self, key: str, payload: bytes | memoryview) -> None:
        if self.folder is None or len(payload) > self.limit:
            return
        # Not `mkstemp`, which on Windows tries names without end in a folder that it may not write.
        partial = self.folder / f"{key}.{os.urandom(8).hex()}.part"
        with contextlib.suppress(OSError):
            try:
                with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(_checksum(key, payload))
                    file.write(payload)
                partial.replace(self.folder / key)
                Cache._untrimmed += len(payload)
            finally:
                partial.unlink(missing_ok=True)

    def trim(self) -> None:
        """Delete what killed writers left, and the least recently used entries until the rest are within the limit."""
        # Listing a large folder costs more than compiling a small kernel, so it waits until there is a reason.
        if self.folder is None or Cache._untrimmed < self.limit / 100:
            return
        Cache._untrimmed = 0
        entries, abandoned = [], time.time() - _ABANDONED_SECONDS
        with contextlib.suppress(OSError), os.scandir(self.folder) as listing:
            for entry in listing:
                with contextlib.suppress(OSError):
                    if _ENTRY.fullmatch(entry.name):
                        status = entry.stat()
                        is_wanted = not entry.name.endswith(".part") or status.st_mtime > abandoned
                        entries.append((is_wanted, status.st_mtime_ns, status.st_size, entry.path))
        excess = sum(size for *_, size, _ in entries) - self.limit
        for is_wanted, _, size, path in sorted(entries):
            if is_wanted and excess <= 0:
                break
            with contextlib.suppress(OSError):
                Path(path).unlink(missing_ok=True)  # another process may be trimming too
                excess -= size


def _checksum(key: str, payload: bytes | memoryview) -> bytes:
    checksum = xxhash.xxh3_128(key.encode())
    checksum.update(payload)
    return checksum.digest()


def _private_folder() -> Path | None:
    try:
        folder = Path(os.environ.get("OPSMITH_CACHE") or _user_cache() / "opsmith") / "code"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    # Its entries are run as code, so nobody else may be able to write them.
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return folder


def _user_cache() -> Path:
    if chosen := os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"):
        return Path(chosen)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
