"""Lists the weights in a dict or in files. Their data is read only on request, and nothing is ever unpickled."""

import functools
import importlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from numpy.lib import format as npy

from opsmith.ir.errors import Error, located
from opsmith.ir.types import Array
from opsmith.ops.blocks.encodings import Encoded
from opsmith.runtime.interchange import as_array

File: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Mapping[str, Any] | File | Sequence[File]

_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_PYTORCH_ADVICE = "pass torch.load(path, weights_only=True) instead, or save the weights as safetensors"


class Weight(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    read: Callable[[], Array | Encoded]  # gives an array that no one else holds, or a tensor in its stored form


@contextmanager
def opened(source: Source) -> Iterator[dict[str, Weight]]:
    if isinstance(source, Mapping):
        yield {str(name): _given(item) for name, item in source.items()}
        return
    weights: dict[str, Weight] = {}
    homes: dict[str, Path] = {}
    with ExitStack() as stack:
        for path in _files(source):
            with _reading(path):
                found = _listed(path, stack)
            for name, weight in found.items():
                if name in homes:
                    raise Error(f"the weight {name!r} is both in {homes[name]} and in {path}")
                homes[name], weights[name] = path, weight._replace(read=_reading(path)(weight.read))
        yield weights


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with located(f"cannot read {path}"):
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:  # Each parser and decompressor has errors of its own.
            raise Error(getattr(error, "strerror", None) or str(error) or type(error).__name__) from error


def _given(item: Any) -> Weight:
    if isinstance(item, Encoded):
        return Weight("float32", item.shape, lambda: item)
    if str(getattr(item, "dtype", "")) == "torch.bfloat16":  # NumPy's DLPack does not know that type
        return Weight("bfloat16", tuple(item.shape), lambda: as_array(item.float()))
    try:
        array = as_array(item)
    except Error as error:  # It is reported with the other faults, if a parameter wants it at all.
        return Weight(f"unreadable ({error})", (), lambda: item)
    return Weight(type(item).__name__ if array.dtype.kind in "OUS" else array.dtype.name, array.shape, array.copy)


def _files(source: Any) -> list[Path]:
    items = source if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise Error(f"weights come from a dict, a path or a list of paths, not {type(source).__name__}")
    files = []
    for path in map(Path, items):
        with _reading(path):
            files += _shards(path)
    return files


def _shards(path: Path) -> list[Path]:
    if path.is_dir():
        indexes = sorted(path.glob("*.safetensors.index.json"))
        if not (found := indexes or sorted(path.glob("*.safetensors"))):
            raise Error("the folder has no .safetensors file")
        return [shard for file in found if file.is_file() for shard in _shards(file)]
    if path.suffix != ".json":
        return [path]
    match json.loads(path.read_bytes()):
        case {"weight_map": dict(places)} if all(isinstance(name, str) for name in places.values()):
            names = sorted(set(places.values()))
        case _:
            raise Error("an index of shards needs a weight_map from names to files")
    if absent := [name for name in names if Path(name).name != name or not (path.parent / name).is_file()]:
        raise Error(f"these shards are not beside the index: {', '.join(map(repr, absent))}")
    return [path.parent / name for name in names]


def _listed(path: Path, stack: ExitStack) -> dict[str, Weight]:
    """The format is told by content."""
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{":
        return _safetensors(path, stack)
    if start.startswith(b"PK"):
        return _npz(path, stack)
    if start.startswith(b"\x80"):
        raise Error(f"it is a pickle, which is unsafe to load; {_PYTORCH_ADVICE}")
    if start.startswith(b"version h"):
        raise Error("it is a Git LFS pointer; fetch the weights with `git lfs pull`")
    raise Error("it is neither a safetensors file nor a .npz archive" if start else "the file is empty")


def _safetensors(path: Path, stack: ExitStack) -> dict[str, Weight]:
    try:
        library = importlib.import_module("safetensors")
    except ImportError:
        raise Error("the safetensors library is missing; install it with: pip install safetensors") from None
    importlib.import_module("ml_dtypes")  # so that NumPy knows bfloat16
    file = stack.enter_context(library.safe_open(path, "numpy"))
    weights = {}
    for name in file.keys():  # noqa: SIM118 (it is no dict)
        header = file.get_slice(name)
        dtype = _SAFETENSORS_DTYPES.get(header.get_dtype(), header.get_dtype())
        weights[name] = Weight(dtype, tuple(header.get_shape()), functools.partial(file.get_tensor, name))
    return weights


def _npz(path: Path, stack: ExitStack) -> dict[str, Weight]:
    import zipfile  # slow to import

    archive = stack.enter_context(zipfile.ZipFile(path))

    def read(member: str) -> Array:
        with archive.open(member) as file:
            return npy.read_array(file, allow_pickle=False)

    weights = {}
    for member in archive.namelist():
        if member.endswith(".pkl"):
            raise Error(f"it holds a pickle, which is unsafe to load; {_PYTORCH_ADVICE}")
        # Only the header, so that a size is compared with the parameter's before any memory is spent on it.
        with archive.open(member) as file:
            is_short = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)
        weights[member.removesuffix(".npy")] = Weight(dtype.name, shape, functools.partial(read, member))
    return weights
