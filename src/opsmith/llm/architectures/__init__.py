"""Language models as `opsmith.nn` modules, and the blocks that they and a user's own are made of."""

from opsmith.llm.architectures import gemma, gpt2, llama, mistral, phi3, qwen, qwen3_moe  # noqa: F401
from opsmith.llm.architectures.base import Architecture
from opsmith.llm.architectures.blocks import Attention, Block, GatedMLP, Heads, last_row, residual
from opsmith.llm.architectures.experts import MixtureOfExperts
from opsmith.llm.architectures.transformer import Transformer
from opsmith.llm.config import Config

__all__ = [
    "Architecture",
    "Attention",
    "Block",
    "Config",
    "GatedMLP",
    "Heads",
    "MixtureOfExperts",
    "Transformer",
    "last_row",
    "residual",
]
