"""Language models: `load` one, then `generate`, `chat` or `stream`."""

from opsmith.llm.generation import Progress, Stream
from opsmith.llm.model import LanguageModel, load

__all__ = ["LanguageModel", "Progress", "Stream", "load"]
