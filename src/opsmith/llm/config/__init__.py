"""A model's hyperparameters, from config.json or from a GGUF header."""

from opsmith.llm.config.settings import Settings
from opsmith.llm.config.shape import ACTIVATIONS, Config

__all__ = ["ACTIVATIONS", "Config", "Settings"]
