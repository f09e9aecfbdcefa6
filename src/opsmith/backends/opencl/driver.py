"""The way to `pyopencl`: it is imported when a device is first wanted, and its failures become `opsmith.Error`."""

import ctypes
import functools
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opsmith.backends.interface import OutOfRoom
from opsmith.ir.errors import Error, UnsupportedError


@functools.cache
def library() -> Any:
    # Its own caches only repeat ours, and fail where the home folder cannot be written.
    is_set = "PYOPENCL_NO_CACHE" in os.environ
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    try:
        return importlib.import_module("pyopencl")
    except ImportError as error:
        if error.name == "pyopencl":
            raise UnsupportedError("it needs pyopencl: pip install 'opsmith[opencl]'") from None
        raise UnsupportedError(f"pyopencl cannot be loaded: {error}") from None
    finally:
        if not is_set:
            os.environ.pop("PYOPENCL_NO_CACHE", None)


@contextmanager
def calling(purpose: str) -> Iterator[None]:
    """Around calls of the driver. `purpose` completes "the OpenCL driver failed to"."""
    cl = library()
    if is_forked():
        raise UnsupportedError(
            "OpenCL was started before this process was forked, and its drivers do not survive that; "
            'start processes with the "spawn" method'
        )
    try:
        yield
    except cl.Error as error:
        kind = OutOfRoom if isinstance(error, cl.MemoryError) else Error
        raise kind(f"the OpenCL driver failed to {purpose}: {error}") from None


def is_forked() -> bool:
    """Then the driver's threads are gone, and a call of it may never return."""
    return _first_process() != os.getpid()


_first_process = functools.cache(os.getpid)


def drop(owner: object, *attributes: str) -> None:
    """Let go of the driver's objects. In a forked child they are kept for ever, since even releasing one may hang."""
    for name in attributes:
        if is_forked():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(owner, name)))
        delattr(owner, name)
