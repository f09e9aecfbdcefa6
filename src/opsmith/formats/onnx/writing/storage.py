"""Writes a model, with its weights in a second file if they are too large for one."""

import contextlib
import glob
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from opsmith import files
from opsmith.formats.onnx import names
from opsmith.ir.types import Array, bit_width

MOST_BYTES = 2**31 - 2**26  # of weights inside the model: a protobuf ends at 2 GB, and the nodes need room
_SMALL_BYTES = 1024  # shapes and scales stay inside, where shape inference can read them
_ALIGNMENT = 1 << 16  # what every system can map


def store(model: onnx.ModelProto, arrays: Mapping[str, Array], path: Path) -> None:
    """The data file is named after its content, so the old model keeps its own until the new one is in place."""
    is_split = sum(array.size * bit_width(array.dtype) // 8 for array in arrays.values()) > MOST_BYTES
    outside = {name: array for name, array in arrays.items() if is_split and array.nbytes > _SMALL_BYTES}
    digest, places = hashlib.blake2b(digest_size=8), {}
    for name, offset, content in _laid_out(outside):
        digest.update(b"%d" % offset)
        digest.update(content)
        places[name] = {"offset": offset, "length": len(content)}
    data = path.with_name(f"{path.name}.{digest.hexdigest()}.data")
    for name, array in arrays.items():
        tensor = model.graph.initializer.add(name=name, data_type=names.code(array.dtype), dims=array.shape)
        if name in outside:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": data.name, **places[name]}.items():
                tensor.external_data.add(key=key, value=str(value))
        else:
            tensor.raw_data = bytes(_content(array))

    stale, is_new = [it for it in _data_files(path) if not outside or it != data], not data.exists()
    try:
        if outside:
            with files.writing(data) as file:
                for _, offset, content in _laid_out(outside):
                    file.seek(offset)
                    file.write(content)
        with files.writing(path) as file:
            file.write(model.SerializeToString(deterministic=True))
    except BaseException:
        stale = [data] if outside and is_new else []
        raise
    finally:
        for old in stale:
            with contextlib.suppress(OSError):  # Windows keeps a file that a graph has mapped
                old.unlink()


def _laid_out(arrays: Mapping[str, Array]) -> Iterator[tuple[str, int, memoryview]]:
    end = 0
    for name, array in arrays.items():
        content = _content(array)
        offset = end + -end % (_ALIGNMENT if len(content) > 16 * _ALIGNMENT else 64)
        yield name, offset, content
        end = offset + len(content)


def _content(array: Array) -> memoryview:
    if bit_width(array.dtype) < 8:
        return memoryview(numpy_helper.from_array(array).raw_data)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _data_files(path: Path) -> list[Path]:
    """Those that an earlier `store` made for the model that is there now."""
    found = list(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 16}.data"))
    try:
        old = path.read_bytes() if found else b""
    except OSError:
        return []
    return [it for it in found if os.fsencode(it.name) in old]
