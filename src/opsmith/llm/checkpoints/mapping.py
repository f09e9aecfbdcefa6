"""Tensors as views of a mapped file, at places that its header claims."""

import math
import mmap
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opsmith.ir.errors import Error, located
from opsmith.ops.blocks.encodings import Encoded, Encoding


class Place(NamedTuple):
    name: str
    encoding: Encoding
    shape: tuple[int, ...]
    start: int  # in the file


class Stamp:
    """How a mapped file was when it was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._then = self.path.stat()

    def is_overwritten(self) -> bool:
        """A file that was deleted, or had another moved to its name, lives on in its mapping."""
        try:
            now, then = self.path.stat(), self._then
        except OSError:
            return False
        return os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)


def mapped(path: Path) -> mmap.mmap:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Error("it is a folder, a pipe or a device, and not a file")
        if not status.st_size:
            raise Error("the file is empty; download or export it again")
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror}") from error


def tensors_at(content: mmap.mmap, places: Iterable[Place]) -> dict[str, Encoded]:
    spans: dict[str, tuple[Place, int]] = {}
    for place in places:
        with located(f"tensor {quoted(place.name)}"):
            if place.name in spans:
                raise Error("it is listed twice")
            if not all(place.shape):
                raise Error(f"its shape {place.shape} holds no values")
            spans[place.name] = place, place.start + math.prod(place.encoding.raw_shape(place.shape))

    in_order, last, reached = sorted(spans.values(), key=lambda span: span[0].start), "", 0
    for (name, encoding, shape, start), end in in_order:
        if end > len(content):
            raise Error(
                f"the file is truncated or damaged: it has {len(content):,} bytes, but its header claims "
                f"{max(end for _, end in in_order):,}. The first tensor that does not fit is {quoted(name)}, "
                f"{encoding.name} {shape}, at bytes {start:,} to {end:,}"
            )
        if start < reached:
            raise Error(f"tensor {quoted(name)} starts at byte {start:,}, before {quoted(last)} ends at {reached:,}")
        last, reached = name, end

    whole = np.frombuffer(content, np.uint8)
    return {
        name: Encoded(encoding, shape, whole[start:end].reshape(encoding.raw_shape(shape)))
        for (name, encoding, shape, start), end in spans.values()
    }


def merged(parts: Iterable[tuple[Path, dict[str, Encoded]]]) -> dict[str, Encoded]:
    """The tensors of several files."""
    tensors: dict[str, Encoded] = {}
    homes: dict[str, Path] = {}
    for path, part in parts:
        if twice := sorted(part.keys() & tensors.keys()):
            raise Error(f"tensor {quoted(twice[0])} is both in {homes[twice[0]].name} and in {path.name}")
        tensors |= part
        homes |= dict.fromkeys(part, path)
    return tensors


def quoted(value: object) -> str:
    """Something from a file, fit for a message however long or strange it is."""
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:100]}..."
