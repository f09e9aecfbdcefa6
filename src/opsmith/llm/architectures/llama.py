"""Llama 1 to 3, and the models that share its form, such as SmolLM2 and TinyLlama."""

from opsmith.llm.architectures.transformer import Transformer
from opsmith.llm.config import Config


class Llama(Transformer, model_type="llama", gguf="llama"):
    defaults = {"max_position_embeddings": 2048}
    gguf_adjacent_pairs = True

    @classmethod
    def configure(cls, config: Config) -> Config:
        # Llama has no windows, but a GGUF file of this name may hold Mistral.
        return config.windowed(lambda layer: config.settings.is_gguf)
