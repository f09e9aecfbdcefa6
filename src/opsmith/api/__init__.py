"""The functions that users call."""

from opsmith.api.compiling import compile
from opsmith.api.loading import load

__all__ = ["compile", "load"]
