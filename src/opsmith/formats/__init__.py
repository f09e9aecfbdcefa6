"""Model files. Each package in this folder is one `Format`, and needs no mention anywhere else."""

import functools
import importlib
import pkgutil
import re
import stat
from pathlib import Path
from typing import Any, Protocol, cast

from opsmith.formats.cuts import Cuts
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph

_HEAD_BYTES = 1 << 16  # a text format may begin with a long comment
_LOOKALIKE_BYTES = 256

# What people have in hand when they think that they have a model.
_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(\.\./)*\.git/annex/|/annex/objects/": "a git-annex pointer; fetch the real file with `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)": "a web page; download the raw file instead",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch or Keras checkpoint; unpack it or export the model",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint; export the model",
    rb"\x1f\x8b": "a gzip archive; unpack it",
    rb"\x89HDF": "an HDF5 file, such as a Keras checkpoint; export the model",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"GGUF": "a GGUF file",
    rb'(?s).{4}\0{4}\{"': "a safetensors file, which holds weights and no graph",
    rb"[\t\n\r -~]+\Z": "text",
}


class Format(Protocol):
    """What a format's package defines. Importing it is cheap: heavy imports wait for `read`."""

    NAME: str
    OPTIONS: tuple[str, ...]  # the arguments of `load` that only some formats have, and that `read` takes

    def recognises(self, head: bytes) -> bool:
        """Whether a file that begins so is of this format."""

    def read(self, path: Path, cuts: Cuts, **options: Any) -> Graph:
        """The graph in a file. Errors need not name the file."""


class WrittenFormat(Format, Protocol):
    """What a package adds if opsmith also writes its format."""

    SUFFIXES: tuple[str, ...]
    WRITE_OPTIONS: tuple[str, ...]  # the arguments of `save` that `write` takes

    def write(self, graph: Graph, path: Path, **options: Any) -> None:
        """Through `opsmith.files.writing`. Errors need not name the file."""


def by_suffix(path: Path) -> WrittenFormat:
    written = [cast(WrittenFormat, format) for format in _formats() if hasattr(format, "write")]
    known = {suffix: format for format in written for suffix in format.SUFFIXES}
    if path.suffix.lower() not in known:
        raise Error(f"its suffix must name a format that opsmith writes: {', '.join(sorted(known))}")
    return known[path.suffix.lower()]


def identify(path: Path) -> Format:
    """The format of a file, by its content."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        came = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
    else:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        for format in _formats():
            if format.recognises(head):
                return format
        unknown = f"a file that begins with {head[:12]!r}" if head else "an empty file"
        came = next(
            (what for pattern, what in _LOOKALIKES.items() if re.match(pattern, head[:_LOOKALIKE_BYTES])), unknown
        )
    raise Error(f"expected a model file ({', '.join(format.NAME for format in _formats())}), but got {came}")


@functools.cache
def _formats() -> list[Format]:
    packages = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    return [cast(Format, importlib.import_module(f"{__name__}.{name}")) for name in packages]
