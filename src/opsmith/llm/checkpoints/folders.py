"""A folder in Hugging Face's layout: config.json, safetensors files, and the tokenizer's files."""

from pathlib import Path
from typing import Any

from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.llm.checkpoints.checkpoint import Checkpoint
from opsmith.llm.checkpoints.mapping import Stamp, mapped, merged, quoted
from opsmith.llm.checkpoints.safetensors import json_object, read_safetensors

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
# With the weights, these are all of a repository that is ever downloaded or read.
SMALL_FILES = (
    CONFIG,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "added_tokens.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
)
NO_PICKLES = "opsmith never loads a pickle, which can run code; save the model as safetensors with `save_pretrained`"


def open_folder(folder: Path, name: str, weights: Path | None = None) -> Checkpoint:
    """`weights` is a safetensors file or an index, if the user named one."""
    if not (folder / CONFIG).exists():
        raise Error(f"there is no {CONFIG} {'beside it' if weights else 'in the folder'} to say what model it is")
    config = read_json(folder / CONFIG)
    if isinstance(scheme := config.get("quantization_config"), dict):
        raise UnsupportedError(
            f"its weights are quantized by {quoted(scheme.get('quant_method'))}, which opsmith does not read; "
            "use the model's float weights or a GGUF file"
        )
    weights = weights or _weights_in(folder)
    homes = shard_of_each(weights) if weights.suffix == ".json" else {}
    shards = [folder / shard for shard in sorted(set(homes.values()))] or [weights]
    if absent := [shard.name for shard in shards if not shard.exists()]:
        listed = ", ".join(map(quoted, absent[:8]))
        raise Error(f"{len(absent):,} of the {len(shards):,} shards that {weights.name} lists are missing: {listed}")
    parts = {}
    for shard in shards:
        with located("" if name.endswith(shard.name) else shard.name):
            parts[shard] = read_safetensors(shard)
    tensors = merged(parts.items())
    if lost := [tensor for tensor in homes if tensor not in tensors and tensor.endswith("weight")]:
        raise Error(f"{weights.name} puts {quoted(lost[0])} in {homes[lost[0]]}, which does not hold it")
    return Checkpoint(name, tensors, folder, config, stamps=tuple(map(Stamp, shards)))


def read_json(path: Path) -> dict[str, Any]:
    with located(path.name), mapped(path) as content:
        return json_object(content[:])


def shard_of_each(index: Path) -> dict[str, str]:
    """For each tensor in an index, the name of the file beside it that holds the tensor."""
    homes = read_json(index).get("weight_map")
    if not isinstance(homes, dict) or not homes or not all(isinstance(shard, str) for shard in homes.values()):
        raise Error(f"{index.name} needs a weight_map from tensors to files")
    for shard in homes.values():
        if not shard.isprintable() or set(shard) & set("/\\:") or not shard.endswith(".safetensors"):
            raise Error(f"{index.name} lists {quoted(shard)}, but a shard must be a .safetensors file beside it")
    return homes


def _weights_in(folder: Path) -> Path:
    for pattern in (WEIGHTS, INDEX, "*.safetensors.index.json", "*.safetensors"):
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if found and (len(found) > 1 or "-of-" in found[0].name):
            raise Error(f"there is no {WEIGHTS}, and no {INDEX} to list its shards, such as {found[0].name}")
        if found:
            return found[0]
    if pickle := next((path for suffix in ("bin", "pt", "pth") for path in folder.glob(f"*.{suffix}")), None):
        raise Error(f"its weights are only in {pickle.name}; {NO_PICKLES}")
    raise Error("the folder has no .safetensors file")
