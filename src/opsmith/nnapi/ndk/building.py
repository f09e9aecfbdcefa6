"""Makes libneuralnetworks.so with the system's C compiler."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from opsmith import files
from opsmith.ir.errors import Error, warn
from opsmith.nnapi.ndk import sources

LIBRARY = "libneuralnetworks.so"
# It stays loaded after dlclose, because the interpreter that it started does.
_FLAGS = ("-O1", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{LIBRARY}", "-Wl,-z,nodelete")


def build(folder: Path) -> list[Path]:
    """The library and its header, for the Python that is running."""
    if sys.platform != "linux":
        raise Error(f"{LIBRARY} can be built only on Linux")
    compiler, libpython = _compiler(), shared_python()
    header, source = sources.header(), sources.library(sys.executable, str(libpython or ""), Path(__file__).parents[3])
    with tempfile.TemporaryDirectory() as scratch:
        _write(Path(scratch, sources.HEADER), header.encode())
        _write(Path(scratch, "library.c"), source.encode())
        command = [*compiler, *_FLAGS, "library.c", "-o", LIBRARY, "-ldl"]
        try:
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise Error(f"cannot run the C compiler {compiler[0]}: {error.strerror}") from error
        if done.returncode or not Path(scratch, LIBRARY).exists():
            raise Error(f"{shlex.join(compiler)} made no library (exit code {done.returncode})\n{done.stderr}".strip())
        contents = {folder / sources.HEADER: header.encode(), folder / LIBRARY: Path(scratch, LIBRARY).read_bytes()}
    for path, content in contents.items():
        _write(path, content)
    if libpython is None:
        warn(
            f"{sys.executable} has no shared libpython, so only Python programs can use the library. For others, "
            "install one (on Debian, libpython3-dev) or use a Python built with --enable-shared",
        )
    return sorted(contents, reverse=True)


def shared_python() -> Path | None:
    """Some Pythons whose executable is static come with a shared library all the same."""
    setting = sysconfig.get_config_var
    folders = Path(sys.base_prefix, "lib"), Path(setting("LIBDIR") or sys.base_prefix)
    names = (f"libpython{setting('LDVERSION')}{suffix}" for suffix in (".so.1.0", ".so"))
    paths = (folder / part / name for name in names for folder in folders for part in ("", setting("MULTIARCH") or ""))
    return next(filter(Path.is_file, paths), None)


def _compiler() -> list[str]:
    try:
        named = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise Error(f"CC is not a command: {error}") from error
    for name in named[:1] or ("cc", "gcc", "clang"):
        if found := shutil.which(name):
            return [str(Path(found).absolute()), *named[1:]]
    missing = f"CC names {named[0]!r}, which was not found" if named else "no cc, gcc or clang was found"
    raise Error(f"{LIBRARY} needs a C compiler, and {missing}; on Debian, run: apt install gcc")


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {path.parent}: {error.strerror}") from error
    with files.writing(path) as file:
        file.write(content)
