"""A checkpoint as one GGUF file, with its settings, tokenizer and chat template."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from opsmith import files
from opsmith.api.arguments import given_path
from opsmith.ir.errors import Error, located
from opsmith.llm.architectures.to_gguf import as_gguf
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.checkpoints.gguf_writing import write_gguf
from opsmith.llm.quantizing import quantized, stays_float
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded

# GGUF's numbers for "mostly this type", which other programs show.
_FILE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 7, "q5_0": 8, "q4_k": 14, "q6_k": 18, "bf16": 32}
_OF_THE_OLD_FILE = ("split.", "general.alignment")
_OF_THE_OLD_WEIGHTS = ("quantize.", "general.file_type")


def save(checkpoint: Checkpoint, path: str | os.PathLike[str], quantize: str | None = None) -> None:
    """One tensor is in memory at a time, and `path` appears only once it is whole."""
    target = given_path(path)
    if target.suffix.lower() != ".gguf":
        raise Error(f"cannot write {target}: a language model is saved as GGUF, so its name must end in .gguf")
    checkpoint.require_unchanged()
    settings, tensors = as_gguf(checkpoint)
    if quantize is not None:
        tensors = quantized(tensors, quantize)
    # llama.cpp takes the small tensors only as float32.
    tensors = {
        name: each.converted(ENCODINGS["f32"]) if stays_float(name, each) else each for name, each in tensors.items()
    }
    outdated = _OF_THE_OLD_FILE + (_OF_THE_OLD_WEIGHTS if quantize else ())
    kept = {key: value for key, value in checkpoint.metadata.items() if not key.startswith(outdated)}
    vocabulary = tensors["token_embd.weight"].shape[0]
    metadata = settings | _description(tensors, quantize) | _tokenizer_keys(checkpoint, vocabulary) | kept
    with files.writing(target) as file, located(checkpoint.name):
        write_gguf(file, metadata, tensors)


def _tokenizer_keys(checkpoint: Checkpoint, vocabulary: int) -> dict[str, Any]:
    try:
        from opsmith.llm.tokenizer.saving import gguf_keys
    except ImportError as error:
        raise Error(f"saving needs {error.name}; install it with: pip install 'opsmith[llm]'") from None
    return gguf_keys(checkpoint, vocabulary)


def _description(tensors: Mapping[str, Encoded], quantize: str | None) -> dict[str, Any]:
    types = Counter(each.encoding.name for name, each in tensors.items() if not stays_float(name, each))
    usual = quantize.lower() if quantize else types.most_common(1)[0][0]
    return {"general.quantization_version": 2} | (
        {"general.file_type": _FILE_TYPES[usual]} if usual in _FILE_TYPES else {}
    )
