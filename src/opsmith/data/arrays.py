"""Arrays in binary files: .npy, .npz and raw. Nothing is ever unpickled."""

import io
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from opsmith.data.fitting import shape_for
from opsmith.files import writing
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType

NPY_MAGIC = b"\x93NUMPY"
NPZ_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")  # The second starts an empty archive.


def decode_npy(content: bytes) -> Array:
    try:
        return npy.read_array(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # A damaged header can raise anything that Python's parser does.
        cause = "it holds Python objects, which are unsafe to load" if "allow_pickle" in str(error) else error
        raise Error(f"not a readable NumPy array: {cause}") from error


def decode_npz(content: bytes, names: Collection[str]) -> dict[str, Array]:
    """Those of `names` that the archive has. For a single name, a single array serves whatever it is called."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            if len(names) == len(members) == 1:
                members = dict(zip(names, members.values(), strict=True))
            found = {name: archive.read(members[name]) for name in names if name in members}
    except Exception as error:  # Each of a zip file's decompressors has errors of its own.
        raise Error(f"not a readable .npz archive: {error}") from error
    if not found:
        raise Error(f"holds the arrays {list(members)}, but none of the inputs {list(names)}")
    return {name: decode_npy(member) for name, member in found.items()}


def decode_raw(content: bytes, wanted: TensorType) -> Array:
    """Little-endian values of the input's own type, in row-major order."""
    count, spare = divmod(len(content), wanted.dtype.itemsize)
    if spare:
        raise Error(f"its {len(content)} bytes are not a whole number of {wanted.dtype.name} values")
    if wanted.dtype == bool and max(content) > 1:
        raise Error(f"has the byte {max(content)}, but a bool is 0 or 1")
    return np.frombuffer(content, wanted.dtype).reshape(shape_for(count, wanted))


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Like `numpy.savez`, but atomic, and a tensor may be called `file` or `allow_pickle`."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if "\0" in name or len(name.encode()) > 65_000:
                raise Error(f"cannot write {path}: a .npz archive cannot hold the name {name[:80]!r}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, widen(array), allow_pickle=False)


def widen(array: Array) -> Array:
    """Types that NumPy itself lacks, such as bfloat16, as float32: it holds their values exactly."""
    return array.astype(np.float32) if array.dtype.isbuiltin == 2 else array
