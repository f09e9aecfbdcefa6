"""What every kind of checkpoint comes down to."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opsmith.ir.errors import Error
from opsmith.ir.fingerprint import array_digest
from opsmith.llm.checkpoints.mapping import Stamp
from opsmith.ops.blocks.encodings import Encoded


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A folder in Hugging Face's layout, which has `folder` and `config`, or a GGUF file, which has `metadata`."""

    name: str  # as the user gave it
    tensors: Mapping[str, Encoded] = field(repr=False)  # by the file's own names, with the slowest axis first
    folder: Path | None = None
    config: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # Numbers, strings, lists of strings, and NumPy arrays.
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    stamps: tuple[Stamp, ...] = field(default=(), repr=False)  # of the files that the tensors lie in

    def overwritten(self) -> Path | None:
        """A file that has changed since it was opened."""
        return next((stamp.path for stamp in self.stamps if stamp.is_overwritten()), None)

    def require_unchanged(self) -> None:
        """Before tensors are read long after opening: those of a rewritten file are garbage, or kill the process."""
        if path := self.overwritten():
            raise Error(f"{path} was overwritten after it was loaded; load the model again")

    def digest(self) -> str:
        """Of the settings and the weights. The tokenizer is no part of it."""
        metadata = {key: _in_full(item) for key, item in self.metadata.items() if not key.startswith("tokenizer.")}
        tensors = [(name, tensor, array_digest(tensor.read())) for name, tensor in self.tensors.items()]
        return hashlib.sha256(ascii((self.config, metadata, tensors)).encode()).hexdigest()


def _in_full(item: object) -> object:
    """A long array's own text leaves its middle out."""
    return item.tolist() if isinstance(item, np.ndarray) else item
