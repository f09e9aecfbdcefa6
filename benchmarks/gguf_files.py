"""GGUF files as llama.cpp's own tools make them, with no use of opsmith: the gguf package, then llama-quantize."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.store import from_hub, kept, recipe

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class NoLlamaCppError(Exception):
    """A program of llama.cpp is not on PATH."""


def llama_cpp(program: str, *arguments: object) -> str:
    """Runs one of llama.cpp's programs, and gives its standard output."""
    if not (found := shutil.which(program)):
        raise NoLlamaCppError(f"{program} is not on PATH; conda-forge's llama.cpp has it")
    done = subprocess.run(
        [found, *map(str, arguments)], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise RuntimeError(f"{program} failed with status {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout


def quantized(source: Path, kind: str, target: Path, *options: object) -> Path:
    """`kind` is a name such as Q4_K_M."""
    llama_cpp("llama-quantize", *options, source, target, kind, 2)
    return target


def smollm2_folder() -> Path:
    for file in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        from_hub(SMOLLM2, file)
    return from_hub(SMOLLM2, "model.safetensors").parent


def smollm2(kind: str = "F16") -> Path:
    """SmolLM2 in F16, or in any type of llama-quantize. It is made once, and kept."""

    def make(path: Path) -> Path:
        return converted(smollm2_folder(), path) if kind == "F16" else quantized(smollm2(), kind, path)

    return kept(f"gguf/{recipe(('gguf_files',), ('gguf',))}/smollm2-{kind}.gguf", make)


def converted(folder: Path, target: Path, kind: str = "F16", pre: str = "smollm") -> Path:
    """A Llama, Mistral, Qwen2 or Qwen3 folder as an F16 or F32 file. `pre` names its tokenizer's splitting rule."""
    import gguf
    import ml_dtypes  # noqa: F401 (so that NumPy knows bfloat16)
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    family = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}[config["model_type"]]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", "default") != "default":
        raise NotImplementedError(f"scaled RoPE: {rope}")

    writer = gguf.GGUFWriter(target, family)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else "MOSTLY_F16"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(rope.get("rope_theta") or config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    _add_tokenizer(writer, folder, config["vocab_size"], pre)

    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for shard in sorted(folder.glob("*.safetensors")):
        for name, weight in load_file(shard).items():
            # llama.cpp's Llama rotates adjacent values, where transformers pairs a head's two halves.
            if family == "llama" and (count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2])):
                weight = weight.reshape(count, 2, head_size // 2, -1).swapaxes(1, 2).reshape(weight.shape)
            stored = weight.astype(np.float32).astype(np.float16 if kind == "F16" and weight.ndim > 1 else np.float32)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), stored)
    finish(writer)
    return target


def finish(writer) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, folder: Path, size: int, pre: str) -> None:
    """A byte-level BPE, if the folder has one."""
    import gguf

    if not (folder / "tokenizer.json").exists():
        writer.add_tokenizer_model("none")
        return
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    entries = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        entries[added["id"]] = added["content"], gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    tokens, types = zip(*(entries.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(size)), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(list(tokens))
    writer.add_token_types([int(each) for each in types])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
