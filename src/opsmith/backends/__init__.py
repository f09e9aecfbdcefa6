"""The interface of a backend."""

import importlib
from typing import TYPE_CHECKING

from opsmith.backends.interface import Backend, Program, Runner

__all__ = ["Backend", "Program", "Runner"]

if TYPE_CHECKING:
    from opsmith.backends import opencl as opencl
else:

    def __getattr__(name: str) -> object:
        """`opencl` is imported when it is first used."""
        if name == "opencl":
            return importlib.import_module("opsmith.backends.opencl")
        raise AttributeError(f"module 'opsmith.backends' has no attribute {name!r}")
