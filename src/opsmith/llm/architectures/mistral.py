"""Mistral: Llama with a sliding window."""

from opsmith.llm.architectures.transformer import Transformer
from opsmith.llm.config import Config


class Mistral(Transformer, model_type="mistral", saved_as="llama"):
    defaults = {"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096}
    gguf_adjacent_pairs = True

    @classmethod
    def configure(cls, config: Config) -> Config:
        return config.windowed(lambda layer: True)
