"""Text to token ids and back, on the `tokenizers` library. Importing this imports that."""

from opsmith.ir.errors import located
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.tokenizer import embedded, folder
from opsmith.llm.tokenizer.tokenizer import Tokenizer

__all__ = ["Tokenizer", "read_tokenizer"]


def read_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    with located(checkpoint.name):
        if checkpoint.folder is None:
            return embedded.read(checkpoint.metadata)
        return folder.read(checkpoint.folder, checkpoint.config)
