"""The samples in a folder, an archive, a list or a single file."""

import codecs
import itertools
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from opsmith.data.fitting import conform, shape_for
from opsmith.data.images import ImageOptions
from opsmith.data.inputs import decode_inputs
from opsmith.data.listings import ARRAY_SUFFIXES, PICTURE_SUFFIXES, list_folder, list_passes
from opsmith.data.stacks import Stack, count_samples, open_npy, open_npz, unstack
from opsmith.files import decode_lines, reading
from opsmith.ir.errors import Error, located, warn
from opsmith.ir.types import Array, TensorType, is_float

Types: TypeAlias = Mapping[str, TensorType]
Placed: TypeAlias = tuple[str, dict[str, Array]]  # a sample, after the words that say where it is from


class SampleFiles:
    """Listed and counted at once, so that a wrong path or shape shows before any work is done, and read later."""

    def __init__(self, path: Path, types: Types, image: ImageOptions) -> None:
        self._types, self._image = types, image
        self._passes: list[dict[str, Path]] = []
        self._files: list[Path] = []
        try:
            path.stat()
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
        self._is_alone = not path.is_dir()
        if not self._is_alone:
            self._files = list_folder(path)
        elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
            self._passes = list_passes(path, list(types))
        else:
            self._files = [path]
        self._batch = self._batch_of_pictures()
        self.count = -(-(len(self._passes) + sum(map(self._count, self._files))) // self._batch)
        if not self.count:
            raise Error(f"{path}: holds no samples")

    def __iter__(self) -> Iterator[Placed]:
        for files in self._passes:
            sample = {name: read_sample(files[name], wanted, self._image) for name, wanted in self._types.items()}
            yield ", ".join(map(str, files.values())), sample
        if self._batch > 1:
            yield from self._batches()
            return
        for path in self._files:
            if path.suffix.lower() not in ARRAY_SUFFIXES:
                [(name, wanted)] = self._types.items()
                yield str(path), {name: read_sample(path, wanted, self._image)}
                continue
            with self._opened(path) as groups:
                for place, stacks in groups:
                    yield from stacked(place, stacks, self._types, split_batches=self._is_alone and len(groups) == 1)

    def _batch_of_pictures(self) -> int:
        """How many pictures make a sample."""
        shape = next(iter(self._types.values())).shape
        are_pictures = self._files and all(path.suffix.lower() in PICTURE_SUFFIXES for path in self._files)
        return max(shape[0], 1) if are_pictures and len(shape) == 4 and isinstance(shape[0], int) else 1

    def _batches(self) -> Iterator[Placed]:
        """The first pictures fill up the last batch."""
        [(name, wanted)], files = self._types.items(), itertools.cycle(self._files)
        for _ in range(self.count):
            paths, one = list(itertools.islice(files, self._batch)), wanted.with_shape((1, *wanted.shape[1:]))
            pictures = [read_sample(path, one, self._image) for path in paths]
            for path, picture in zip(paths, pictures, strict=True):
                if picture.shape != pictures[0].shape:
                    raise Error(f"{path}: is not as large as {paths[0]} in its batch; fix the sizes with --shape")
            yield f"the batch from {paths[0]}", {name: np.concatenate(pictures)}

    def _count(self, path: Path) -> int:
        if path.suffix.lower() != ".npz" and len(self._types) != 1:
            advice = "give .npz files with an array for each, or a CSV list"
            raise Error(f"{path}: is for one input, but the model's are {list(self._types)}; {advice}")
        if path.suffix.lower() not in ARRAY_SUFFIXES:
            return 1
        total = 0
        with self._opened(path, note_strays=self._is_alone) as groups:
            for place, stacks in groups:
                with located(place):
                    total += count_samples(stacks, self._types, split_batches=self._is_alone and len(groups) == 1)
        return total

    @contextmanager
    def _opened(self, path: Path, *, note_strays: bool = False) -> Iterator[list[tuple[str, dict[str, Stack]]]]:
        """The file's arrays, by input. If none is named after a model's only input, they are all for it."""
        names = list(self._types)
        if path.suffix.lower() == ".npy":
            with located(str(path)):
                stack = open_npy(path)
            yield [(str(path), {names[0]: stack})]
            return
        try:
            archive = zipfile.ZipFile(path)
        except Exception as error:  # A damaged directory raises many kinds.
            raise Error(f"{path}: not a readable .npz archive: {getattr(error, 'strerror', None) or error}") from error
        with archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            groups: list[tuple[str, dict[str, Stack]]] = []
            if all(name in members for name in names):
                with located(str(path)):
                    groups.append((str(path), {name: open_npz(archive, members.pop(name)) for name in names}))
                if members and note_strays:
                    warn(f"{path}: passed over what is not an input: {list(members)[:10]}")
            elif len(names) == 1:
                for key, member in members.items():
                    with located(place := f"{path}, array {key!r}"):
                        groups.append((place, {names[0]: open_npz(archive, member)}))
            else:
                raise Error(f"{path}: holds the arrays {list(members)[:10]}, but the inputs are {names}")
            yield groups


def stacked(place: str, stacks: Mapping[str, Stack], types: Types, *, split_batches: bool) -> Iterator[Placed]:
    with located(place):
        count = count_samples(stacks, types, split_batches=split_batches)
    samples = unstack(stacks, types, count)
    for number in range(count):
        with located(here := place if count == 1 else f"{place}, sample {number}"):
            sample = {name: fitted(array, types[name]) for name, array in next(samples).items()}
        yield here, sample


def fitted(array: Array, wanted: TensorType) -> Array:
    """`conform`, for finite values only. A batch of one need not be spelled out."""
    _check_finite(array)
    lacks_batch = array.ndim == wanted.rank - 1 and (wanted.shape[0] == 1 or not isinstance(wanted.shape[0], int))
    return np.asarray(conform(array[None] if lacks_batch else array, wanted), order="C")


def read_sample(path: Path, wanted: TensorType, image: ImageOptions) -> Array:
    """One input from one file, of any kind that `opsmith run` takes."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with located(str(path)):
            stored = open_npy(path)
            [array] = stored.pieces(1, stored.shape)
            return fitted(array, wanted)
    with reading(path) as content:
        if suffix not in PICTURE_SUFFIXES + ARRAY_SUFFIXES and _is_text(content):
            # Arm NN's "raw" files are text, whatever they are called.
            if (floats := _spaced_floats(content, wanted)) is not None:
                return fitted(floats, wanted)
            suffix = ".txt"
        [array] = decode_inputs(content, suffix, {"": wanted}, image).values()
        return fitted(array, wanted)


def _is_text(content: bytes) -> bool:
    with suppress(Error):
        text = "".join(" ".join(decode_lines(content)).split())
        return text.isprintable() and bool(re.search(r"\d|nan|inf", text, re.IGNORECASE))
    return False


def _spaced_floats(content: bytes, wanted: TensorType) -> Array | None:
    """Arm NN's own form, in which line ends mean nothing. It is read ten times as fast as text in general."""
    if not is_float(wanted.dtype) or b"_" in content:
        return None
    try:
        values = np.array(content.removeprefix(codecs.BOM_UTF8).split(), np.float64)
    except ValueError:
        return None
    return values.reshape(shape_for(values.size, wanted))


def _check_finite(array: Array) -> None:
    if is_float(array.dtype) and not np.isfinite(array).all():
        position = np.argwhere(~np.isfinite(array))[0].tolist()
        raise Error(f"holds {'NaN' if np.isnan(array[tuple(position)]) else 'infinity'} at {position}")
