"""A checkpoint's settings and weights in GGUF's names and conventions."""

from typing import Any

import numpy as np

from opsmith import nn
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.llm.architectures.base import Architecture
from opsmith.llm.architectures.loading import gguf_name, matched, matched_gguf
from opsmith.llm.architectures.rearranging import reordered
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.config import Config, gguf
from opsmith.nn.tree import joined, members
from opsmith.ops.blocks.encodings import Encoded


def as_gguf(checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, Encoded]]:
    """The architecture's metadata, without the tokenizer's, and the tensors, which are made when they are read."""
    with located(checkpoint.name):
        module, weights = matched(checkpoint)
        cls, config = type(module), module.config
        if cls.gguf_name is None:
            raise UnsupportedError(f"{cls.__name__} states no name for GGUF, so it cannot be saved")
        if checkpoint.folder is None:
            own = (f"{cls.gguf_name}.", "general.architecture")
            return {key: it for key, it in checkpoint.metadata.items() if key.startswith(own)}, dict(checkpoint.tensors)
        metadata, tensors = gguf.header_of(config, cls.gguf_name, cls.gguf_keys)
        for name, tensor in weights.items():
            stored = gguf_name(cls, name)
            is_rotated = cls.gguf_adjacent_pairs and {"attn_q", "attn_k"} & {*stored.split(".")}
            tensors[stored] = _paired_adjacently(tensor, config) if is_rotated else tensor
        with located("GGUF cannot describe this model"):
            _require_same(module, matched_gguf(metadata, tensors, config.context)[0])
        return metadata, tensors


def _paired_adjacently(tensor: Encoded, config: Config) -> Encoded:
    """The rows of Q or K, with the halves of each head's rotated part interleaved."""
    width = config.rope.width
    within = np.r_[np.arange(width).reshape(2, -1).T.ravel(), width : config.head_size]
    return reordered(tensor, np.arange(tensor.shape[0]).reshape(-1, config.head_size)[:, within].ravel())


def _require_same(module: Architecture, again: Architecture) -> None:
    """GGUF lacks keys for many settings, so the module is compared with the one that the file would give."""
    before, after = _attributes(module), _attributes(again)
    for name, value in before.items():
        if not _are_alike(value, after.get(name)):
            raise Error(f"read back, it would differ in {name}")


def _attributes(module: Architecture) -> dict[str, Any]:
    """What the module's layers keep besides weights: windows, scales, frequencies, activations."""
    return {
        joined(path, name): value
        for path, member in members(module)
        if isinstance(member, nn.Module)
        for name, value in vars(member).items()
        if not isinstance(value, nn.Module | nn.Parameter | Config | list | dict) and name != "adjacent"
    }


def _are_alike(a: Any, b: Any) -> bool:
    if isinstance(a, float | np.ndarray) and isinstance(b, float | np.ndarray):
        return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-6, atol=0)
    if callable(a) and callable(b):
        return getattr(a, "__code__", a) == getattr(b, "__code__", b)
    return type(a) is type(b) and bool(a == b)
