"""A language model's files, wherever they are. Weights are mapped and left unread, and nothing in them is ever run."""

from opsmith.llm.checkpoints.checkpoint import Checkpoint
from opsmith.llm.checkpoints.opening import open_checkpoint

__all__ = ["Checkpoint", "open_checkpoint"]
