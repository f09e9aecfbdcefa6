"""A model's inputs from files of any kind."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from opsmith.data.arrays import NPY_MAGIC, NPZ_MAGICS, decode_npy, decode_npz, decode_raw
from opsmith.data.fitting import conform
from opsmith.data.images import ImageOptions, decode_image
from opsmith.data.text import decode_numbers
from opsmith.files import reading
from opsmith.ir.errors import Error
from opsmith.ir.types import FLOAT32, Array, TensorType

# These have no signature, so only their names tell them apart.
TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json")
RAW_SUFFIXES = (".raw", ".bin")


def read_inputs(
    sources: Iterable[str], types: Mapping[str, TensorType], image: ImageOptions | None = None
) -> dict[str, Array]:
    """Arrays for the inputs that `sources`, each `[NAME=]FILE`, supply. They need not supply all of them."""
    arrays: dict[str, Array] = {}
    for source in sources:
        path, candidates = _resolve(source, types)
        with reading(path) as content:
            for name, array in decode_inputs(content, path.suffix.lower(), candidates, image or ImageOptions()).items():
                if name in arrays:
                    raise Error(f"the input {name!r} is given twice")
                arrays[name] = array
    return arrays


def _resolve(source: str, types: Mapping[str, TensorType]) -> tuple[Path, Mapping[str, TensorType]]:
    """The file, and the inputs that it may be for. Names and paths can both contain `=`."""
    for name in sorted(types, key=len, reverse=True):
        if source.startswith(f"{name}="):
            return Path(source.removeprefix(f"{name}=")), {name: types[name]}
    if "=" in source and not os.path.lexists(source):
        raise Error(f"{source!r} is neither a file nor NAME=FILE for one of the model's inputs, {list(types)}")
    return Path(source), types


def decode_inputs(
    content: bytes, suffix: str, types: Mapping[str, TensorType], image: ImageOptions
) -> dict[str, Array]:
    if content.startswith(NPZ_MAGICS) or suffix == ".npz":
        return {name: conform(array, types[name]) for name, array in decode_npz(content, types).items()}
    if len(types) != 1:
        raise Error(f"the model's inputs are {list(types)}; say which this is for with NAME=FILE")
    [(name, wanted)] = types.items()
    if content.startswith(NPY_MAGIC) or suffix == ".npy":
        return {name: conform(decode_npy(content), wanted)}
    if suffix in TEXT_SUFFIXES:
        real = TensorType(FLOAT32, wanted.shape) if wanted.quantization else wanted
        return {name: conform(decode_numbers(content, real), wanted)}
    if suffix in RAW_SUFFIXES:
        return {name: decode_raw(content, wanted)}

    from opsmith.data.pictures import NotAnImageError

    try:
        return {name: decode_image(content, wanted, image)}
    except NotAnImageError as error:
        others = f"text ({' '.join(TEXT_SUFFIXES)}) or raw binary ({' '.join(RAW_SUFFIXES)})"
        raise Error(f"{error} or a NumPy file, and not named as {others}") from error
