"""How weights are stored: floats, or blocks of small integers that share scales. Names and bytes are GGUF's."""

from opsmith.ops.blocks.encodings.encoded import Encoded, Encoding
from opsmith.ops.blocks.encodings.fields import Fields
from opsmith.ops.blocks.encodings.registry import ENCODINGS, encoding_named

__all__ = ["ENCODINGS", "Encoded", "Encoding", "Fields", "encoding_named"]
