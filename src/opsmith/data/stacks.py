"""Arrays that hold many samples along their first axis. Those in files are read a few rows at a time."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from opsmith.data.fitting import fits
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, DType, TensorType

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class StoredArray:
    """A .npy file or a member of a .npz, of which only the header has been read."""

    opener: Opener
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: DType

    @classmethod
    def of(cls, opener: Opener) -> "StoredArray":
        with _explained(), opener() as file:
            stored = cls(opener, *_header(file))
        if stored.dtype.hasobject:
            raise Error("not a readable NumPy array: it holds Python objects, which are unsafe to load")
        return stored

    def pieces(self, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
        with _explained(), self.opener() as file:
            _header(file)
            if self.is_column_major:  # A sample's values lie all over the file, so it must be mapped.
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    yield from _pieces(np.memmap(copy, self.dtype, "r", shape=self.shape, order="F"), count, shape)
                return
            size = math.prod(shape) * self.dtype.itemsize
            for _ in range(count):
                if len(content := file.read(size)) < size:
                    raise ValueError("it ends early")
                yield np.frombuffer(content, self.dtype).reshape(shape)


Stack = Array | StoredArray


def open_npy(path: Path) -> StoredArray:
    return StoredArray.of(lambda: path.open("rb"))


def open_npz(archive: zipfile.ZipFile, member: str) -> StoredArray:
    return StoredArray.of(partial(archive.open, member))


def count_samples(stacks: Mapping[str, Stack], types: Mapping[str, TensorType], *, split_batches: bool) -> int:
    """How many samples the arrays hold. Without `split_batches`, arrays that fit the inputs as they are make one."""
    counts = {name: _cut(stack, types[name], split_batches)[0] for name, stack in stacks.items()}
    if len(set(counts.values())) > 1:
        if split_batches and all(fits(stack.shape, types[name]) for name, stack in stacks.items()):
            return 1
        raise Error(f"the inputs have different numbers of samples: {counts}")
    return max(counts.values())


def unstack(stacks: Mapping[str, Stack], types: Mapping[str, TensorType], count: int) -> Iterator[dict[str, Array]]:
    """The `count` samples that `count_samples` found."""
    streams = []
    for name, stack in stacks.items():
        shape = _cut(stack, types[name], split_batches=count > 1)[1]
        streams.append(stack.pieces(count, shape) if isinstance(stack, StoredArray) else _pieces(stack, count, shape))
    for arrays in zip(*streams, strict=True):
        yield dict(zip(stacks, arrays, strict=True))


def _cut(stack: Stack, wanted: TensorType, split_batches: bool) -> tuple[int, tuple[int, ...]]:
    """The number of samples, and the shape of each."""
    shape = stack.shape
    if fits(shape, wanted) and not (split_batches and shape):
        return 1, shape
    if shape and fits(shape[1:], wanted):
        return shape[0], shape[1:]
    if fits((1, *shape), wanted):
        return 1, (1, *shape)
    batch = wanted.shape[0] if wanted.rank and isinstance(wanted.shape[0], int) else 1
    if shape and batch and shape[0] % batch == 0 and fits((batch, *shape[1:]), wanted):
        return shape[0] // batch, (batch, *shape[1:])
    raise Error(f"holds {TensorType(stack.dtype, shape)}, but the input is {wanted}")


def _pieces(array: Array, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
    rows = np.atleast_1d(array)
    step = len(rows) // max(count, 1)
    return (np.array(rows[number * step : (number + 1) * step], order="C").reshape(shape) for number in range(count))


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, DType]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read(file)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged header can raise anything, and each decompressor has errors of its own.
        raise Error(f"not a readable NumPy array: {getattr(error, 'strerror', None) or error}") from error
