"""The interface of a backend, and the backends by name."""

from opsmith.backends.catalogue import named, names
from opsmith.backends.interface import Backend, Program, Runner

__all__ = ["Backend", "Program", "Runner", "named", "names"]
