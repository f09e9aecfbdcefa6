"""The functions that users call."""

from opsmith.api import plugins  # noqa: F401 (importing it lets the registry discover installed plug-ins)
from opsmith.api.compiling import compile
from opsmith.api.loading import load
from opsmith.api.saving import save

__all__ = ["compile", "load", "save"]
