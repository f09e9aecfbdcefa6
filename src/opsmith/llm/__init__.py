"""Language models: `load` one, then `generate`, `chat` or `stream`."""

import importlib
from typing import TYPE_CHECKING

from opsmith.llm.generation import Progress, Stream
from opsmith.llm.model import LanguageModel, load

__all__ = ["LanguageModel", "Progress", "Stream", "load"]

if TYPE_CHECKING:
    from opsmith.llm import architectures as architectures
else:

    def __getattr__(name: str) -> object:
        """A warm start has no need of `architectures`, so that is imported when it is first used."""
        if name == "architectures":
            return importlib.import_module("opsmith.llm.architectures")
        raise AttributeError(f"module 'opsmith.llm' has no attribute {name!r}")
