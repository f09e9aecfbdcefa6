"""What every kind of checkpoint comes down to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsmith.ops.blocks.encodings import Encoded


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A folder in Hugging Face's layout, which has `folder` and `config`, or a GGUF file, which has `metadata`."""

    name: str  # as the user gave it
    files: tuple[Path, ...]  # all that shape the model
    tensors: Mapping[str, Encoded] = field(repr=False)  # by the file's own names, with the slowest axis first
    folder: Path | None = None
    config: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # Numbers, strings, lists of strings, and NumPy arrays.
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
