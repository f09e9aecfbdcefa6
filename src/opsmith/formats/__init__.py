"""Model files. Each package here but `meanings` is one `Format`, and needs no mention anywhere else."""

import functools
import importlib
import pkgutil
import stat
from pathlib import Path
from typing import Any, Protocol, cast

from opsmith import files
from opsmith.formats import lookalikes
from opsmith.formats.cuts import Cuts
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph


class Format(Protocol):
    """What a format's package defines. Importing it is cheap: heavy imports wait for `read`.

    One with the option `rounding` also lists its choices, as `ROUNDINGS`.
    """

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
    written = [cast(WrittenFormat, format) for format in every_format() if hasattr(format, "write")]
    known = {suffix: format for format in written for suffix in format.SUFFIXES}
    if path.suffix.lower() not in known:
        raise Error(f"its suffix must name a format that opsmith writes: {', '.join(sorted(known))}")
    return known[path.suffix.lower()]


def identify(path: Path) -> Format:
    """The format of a file, by its content."""
    mode = path.stat().st_mode
    if stat.S_ISREG(mode):
        head = files.head(path)
        for format in every_format():
            if format.recognises(head):
                return format
        came = lookalikes.of_file(head)
    else:
        came = lookalikes.of_folder(path) if stat.S_ISDIR(mode) else "a pipe or a device; save it as a file first"
    raise Error(f"expected a model file ({', '.join(format.NAME for format in every_format())}), but got {came}")


@functools.cache
def every_format() -> list[Format]:
    packages = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg and module.name != "meanings"]
    return [cast(Format, importlib.import_module(f"{__name__}.{name}")) for name in packages]
