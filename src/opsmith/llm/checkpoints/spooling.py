"""Tensors that had to be made, such as quantized ones, wait in a temporary file until they are compiled.

Held in memory, they would all be alive beside their packed copies. Pages of a file leave as soon as they are packed.
"""

import mmap
import tempfile
from collections.abc import Mapping

from opsmith.llm.checkpoints.gguf_writing import offsets, write_tensors
from opsmith.llm.checkpoints.mapping import Place, tensors_at
from opsmith.ops.blocks.encodings import Encoded


def spooled(tensors: Mapping[str, Encoded]) -> dict[str, Encoded]:
    """The same tensors. If there is no room for the file, that only costs memory."""
    deferred = {name: tensor for name, tensor in tensors.items() if tensor.is_deferred}
    if not deferred:
        return dict(tensors)
    try:
        with tempfile.TemporaryFile() as file:
            write_tensors(file, deferred, "Converting tensors")
            file.flush()
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return dict(tensors)
    places = (Place(name, tensors[name].encoding, tensors[name].shape, at) for name, at in offsets(deferred).items())
    return {**tensors, **tensors_at(content, places)}
