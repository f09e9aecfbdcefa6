"""Sample inputs for a model, from wherever they are. They stream, and can be gone through again."""

import itertools
import operator
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from opsmith.data.images import ImageOptions
from opsmith.data.sample_files import Placed, SampleFiles, Types, fitted, read_sample, stacked
from opsmith.data.stacks import count_samples
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error, located
from opsmith.ir.types import Array, TensorType, is_float
from opsmith.runtime.interchange import as_array

SampleSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]


class Samples:
    """Input dicts of exactly these `types`, with finite values. There is at least one, and each pass gives the same.

    `source` is a path (a folder, an .npz, an .npy, Arm NN's CSV list or a picture), arrays that are stacked along
    their first axis (bare, or a dict of them), or an iterable. Its items are dicts, arrays in the inputs' order, or a
    bare array or file for a single input.
    """

    def __init__(self, source: SampleSource, types: Types, image: ImageOptions | None = None) -> None:
        for name, type in types.items():
            if isinstance(type, ContainerType):
                raise Error(f"the input {name!r} is {type}, but samples hold only tensors")
        if not types:
            raise Error("the model has no inputs, so it takes no samples")
        self.types, self._image = dict(types), image or ImageOptions()
        self._read: Callable[[], Iterator[Placed]]
        self.count: int | None  # for a one-shot iterator, unknown until it has ended
        if isinstance(source, Samples) and source.types == self.types:
            self._read, self.count = source.placed, source.count
        elif isinstance(source, str | os.PathLike):
            files = SampleFiles(Path(os.fsdecode(source)), self.types, self._image)
            self._read, self.count = files.__iter__, files.count
        elif isinstance(source, Mapping) or hasattr(source, "shape"):
            with located("the samples"):
                stacks = {name: as_array(item) for name, item in _by_name(source, self.types).items()}
                self.count = count_samples(stacks, self.types, split_batches=True)
            self._read = partial(stacked, "the samples", stacks, self.types, split_batches=True)
        elif isinstance(source, Sequence) and not isinstance(source, bytes):
            self._read, self.count = partial(_fitted_items, source, self.types, self._image), len(source)
        else:
            # Even what can be iterated again is kept: it may shuffle, or wrap a generator.
            self._read = _Spool(_fitted_items(_iterator(source), self.types, self._image)).__iter__
            self.count = operator.length_hint(source) or None
        if next(self._read(), None) is None:
            raise Error("there are no samples: the iterable is empty, or was used up before")

    def placed(self) -> Iterator[Placed]:
        """Each sample after where it is from, such as a file's name, for `located`."""
        count = 0
        for placed in self._read():
            count += 1
            yield placed
        self.count = count

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (sample for _, sample in self.placed())

    def __length_hint__(self) -> int:
        return self.count or 0


def _iterator(source: Any) -> Iterator[Any]:
    try:
        if not isinstance(source, bytes):
            return iter(source)
    except TypeError:
        pass
    raise Error(f"samples are a path or an iterable of input dicts, not {type(source).__name__}")


def _by_name(item: Any, types: Types) -> dict[str, Any]:
    if isinstance(item, Mapping):
        faults = [f"{name!r} is missing" for name in types if name not in item]
        faults += [f"there is no input {name!r}" for name in item if name not in types]
        if faults:
            raise Error(f"{', and '.join(faults)}; the inputs are {list(types)}")
        return {name: item[name] for name in types}
    if isinstance(item, tuple | list) and any(getattr(part, "ndim", 0) for part in item):
        if len(item) != len(types):
            raise Error(f"has {len(item)} parts, but the inputs are {list(types)}; leave out any labels")
        return dict(zip(types, item, strict=True))
    if len(types) != 1:
        raise Error(f"must be a dict with an array for each of the inputs {list(types)}")
    return dict.fromkeys(types, item)


def _fitted_items(items: Iterable[Any], types: Types, image: ImageOptions) -> Iterator[Placed]:
    for number, item in enumerate(items):
        sample = {}
        with located(place := f"sample {number}"):
            for name, part in _by_name(item, types).items():
                with located(f"input {name!r}"):
                    sample[name] = _fitted_part(part, types[name], image)
        yield place, sample


def _fitted_part(part: Any, wanted: TensorType, image: ImageOptions) -> Array:
    if isinstance(part, str | os.PathLike):
        return read_sample(Path(os.fsdecode(part)), wanted, image)
    array = as_array(part)
    if isinstance(part, int | list | tuple) and array.dtype.kind == "i" and is_float(wanted.dtype):
        array = array.astype(np.float64)  # Python's numbers have no element type of their own.
    return fitted(array, wanted)


class _Spool:
    """Keeps what an iterator gives in a temporary file. A pass may stop early, and passes may overlap."""

    def __init__(self, samples: Iterator[Placed]) -> None:
        self._samples = samples
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._kept = 0
        self._layout: list[tuple[str, np.dtype[Any], int]] = []  # each input's name, element type and rank
        self._failure: BaseException | None = None

    def __iter__(self) -> Iterator[Placed]:
        offset = 0
        for number in itertools.count():
            if number == self._kept and not self._keep_next():
                return
            self._file.seek(offset)
            sample = {name: self._array(dtype, rank) for name, dtype, rank in self._layout}
            offset = self._file.tell()
            yield f"sample {number}", sample

    def _keep_next(self) -> bool:
        if self._failure:  # A generator that has raised only looks as if it had ended.
            raise self._failure
        try:
            if (placed := next(self._samples, None)) is not None:
                self._write(placed[1])
        except BaseException as failure:
            self._failure = failure
            raise
        return placed is not None

    def _write(self, sample: dict[str, Array]) -> None:
        self._layout = [(name, array.dtype, array.ndim) for name, array in sample.items()]
        try:
            self._file.seek(0, os.SEEK_END)
            for array in sample.values():
                self._file.write(np.array(array.shape, np.int64).tobytes() + array.tobytes())
            self._file.flush()
        except OSError as error:
            raise Error(f"cannot keep the samples in {tempfile.gettempdir()}: {error.strerror}") from error
        self._kept += 1

    def _array(self, dtype: np.dtype[Any], rank: int) -> Array:
        shape = np.frombuffer(self._file.read(8 * rank), np.int64)
        return np.frombuffer(self._file.read(int(shape.prod()) * dtype.itemsize), dtype).reshape(shape)
