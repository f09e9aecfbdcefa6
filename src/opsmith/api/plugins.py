"""Imports users' operators and backends: from a file, or from the entry points of installed packages."""

from __future__ import annotations

import functools
import hashlib
import importlib
import importlib.util
import linecache
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, SupportsIndex

from opsmith.api.entry_points import BACKENDS, OPERATORS, RUNTIMES, entry_points
from opsmith.backends import catalogue, interface, tuned
from opsmith.ir import registry
from opsmith.ir.blame import Line, at, line_of
from opsmith.ir.errors import Error, located, warn

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

failures: dict[str, str] = {}  # why each installed plug-in that failed did so, by its entry point
sources: dict[str, Source] = {}  # of the plug-in files, by their modules' names, in the order of loading

_lock = threading.RLock()  # a plug-in may use opsmith while it is imported
_files: dict[Path, ModuleType] = {}
_started = _finished = False
_TABLES: tuple[MutableMapping[Any, Any], ...] = (
    registry.operators,
    registry.translations.maps[0],
    registry.architectures.maps[0],
    registry.runtimes,
    interface.defined,
)


@dataclass(frozen=True)
class Source:
    """A plug-in's file as it was run, for processes that lack it."""

    module: str
    path: str
    text: bytes

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return registry.reduced(self, protocol)


def load_plugin(path: str | os.PathLike[str]) -> ModuleType:
    """Import a Python file, once. What it defines takes precedence over installed plug-ins and built-in operators."""
    discover()
    try:
        file = Path(os.path.realpath(path))
        source = file.read_bytes()
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', error)}") from error
    with _lock:
        if file not in _files:
            with located(os.fspath(path)), _importing():
                _files[file] = _execute(Source(_module_name(file, source), str(file), source), str(file))
        return _files[file]


def load_source(module: str, path: str, text: bytes) -> ModuleType:
    """Likewise, for a file that another process loaded."""
    with _lock:
        if module not in sys.modules:
            # Errors, and the checks of kernels, quote the source. What lies at `path` here may be something else.
            label, lines = f"<{module}>", importlib.util.decode_source(text).splitlines(keepends=True)
            linecache.cache[label] = len(text), None, lines, label
            with located(path), _importing():
                _execute(Source(module, path, text), label)
        return sys.modules[module]


def discover() -> None:
    """Import the installed operators, and learn the names of the installed backends. Only the first call does so."""
    global _started, _finished
    if _finished:
        return
    with _lock:
        if _started:
            return
        _started = True
        # What the user has defined so far keeps its name, as if the installed plug-ins had come first.
        own = [{key: item for key, item in table.items() if not registry.is_built_in(item)} for table in _TABLES]
        kernels = [found for found in _kernels() if not registry.is_built_in(found.kernel)]
        try:
            _import_installed()
            _finished = True
        finally:
            _started = _finished  # after an interruption, the next call tries again
            for table, entries in zip(_TABLES, own, strict=True):
                table.update(entries)
            for choices in tuned.registered.values():
                choices.sort(key=lambda found: found not in kernels)
    for name in list(failures):
        _report(name)


registry.discover = discover


def _import_installed() -> None:
    try:
        found = entry_points()
    except Exception as error:  # any package's damaged metadata
        failures["entry points"] = f"{type(error).__name__}: {error}"
        return
    for entry in found:
        if entry.group == BACKENDS:
            catalogue.installed.setdefault(entry.name, functools.partial(_backend_class, entry))
    for entry in found:
        if entry.group in (OPERATORS, RUNTIMES):
            _attempt(entry, lambda entry: importlib.import_module(entry.module))


def _backend_class(entry: EntryPoint) -> type[interface.Backend]:
    def checked(entry: EntryPoint) -> Any:
        cls = entry.load()
        if not (isinstance(cls, type) and issubclass(cls, interface.Backend) and vars(cls).get("name") == entry.name):
            raise Error(f"it must be a subclass of opsmith.backends.Backend whose name is {entry.name!r}")
        return cls

    with _lock:
        if _label(entry) not in failures:
            if (cls := _attempt(entry, checked)) is not None:
                return cls
            _report(_label(entry))
    raise Error(failures[_label(entry)])


def _attempt(entry: EntryPoint, load: Callable[[EntryPoint], Any]) -> Any:
    try:
        with _importing():
            return load(entry)
    except Error as error:
        failures[_label(entry)] = str(error)
        return None


def _label(entry: EntryPoint) -> str:
    return f"{entry.name} = {entry.value}"


def _report(name: str) -> None:
    warn(f"the plug-in {name!r} failed to load: {failures[name]}", RuntimeWarning)


def _module_name(file: Path, text: bytes) -> str:
    """By the content, so that in every process a name stands for the same code."""
    name = "_".join(["opsmith_plugin", re.sub(r"\W", "_", file.stem), hashlib.sha256(text).hexdigest()[:12]])
    while name in sys.modules:
        name += "_"
    return name


def _execute(source: Source, label: str) -> ModuleType:
    """From the source and not from cached bytecode, which misses an edit made within a second."""
    module = sys.modules[source.module] = ModuleType(source.module)  # dataclasses and annotations look it up
    module.__file__ = source.path
    try:
        exec(compile(source.text, label, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[source.module]
        raise
    sources[source.module] = source
    return module


@contextmanager
def _importing() -> Iterator[None]:
    """A failure becomes an `Error` with the author's line, and leaves nothing half registered."""
    before, kernels = [dict(table) for table in _TABLES], _kernels()
    try:
        yield
    except BaseException as error:
        _withdraw(before, kernels)
        if isinstance(error, KeyboardInterrupt):
            raise
        line, message = line_of(error), str(error)
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            line, message = Line(error.filename, error.lineno), error.msg
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        raise Error(at(None if "\n  at " in message else line, kind + message)) from error


def _withdraw(before: list[dict[Any, Any]], kernels: list[tuned.Implementation]) -> None:
    """What sound modules registered meanwhile stays: they will not be imported, and so not register, again."""
    for table, earlier in zip(_TABLES, before, strict=True):
        for key in [key for key, item in table.items() if item is not earlier.get(key) and _is_orphan(item)]:
            if key in earlier:
                table[key] = earlier[key]
            else:
                del table[key]
    for choices in tuned.registered.values():
        choices[:] = [found for found in choices if found in kernels or not _is_orphan(found.kernel)]


def _kernels() -> list[tuned.Implementation]:
    return [found for choices in tuned.registered.values() for found in choices]


def _is_orphan(definition: Any) -> bool:
    """Python forgets a module whose import fails."""
    parts = registry.home(definition).split(".")
    return any(".".join(parts[: count + 1]) not in sys.modules for count in range(len(parts)))
