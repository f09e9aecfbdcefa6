"""The GGUF files that both engines are given."""

import json
import shutil
from pathlib import Path

import numpy as np

from benchmarks import gguf_files
from benchmarks.store import kept, recipe

KINDS = ("Q4_0", "Q4_K_M", "Q8_0")

# The layers of Llama 3.2 1B. With SmolLM2's vocabulary they make 1.07 billion parameters.
_LARGE = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


def random_1b(kind: str = "F16") -> Path:
    def make(path: Path) -> Path:
        if kind == "F16":
            return gguf_files.converted(_random_folder(path.parent), path)
        return gguf_files.quantized(random_1b(), kind, path)

    return kept(f"gguf/{recipe(('gguf_files', 'llm/models'), ('gguf',))}/random_1b-{kind}.gguf", make)


MODELS = {"smollm2": gguf_files.smollm2, "random_1b": random_1b}


def _random_folder(folder: Path) -> Path:
    from safetensors.numpy import save_file

    small = gguf_files.smollm2_folder()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(small / name, folder / name)
    config = json.loads((small / "config.json").read_text()) | _LARGE
    (folder / "config.json").write_text(json.dumps(config))

    width, inner = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared, width),
        "self_attn.v_proj": (shared, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"embed_tokens": (config["vocab_size"], width), "norm": (width,)} | {
        f"layers.{number}.{name}": shape
        for number in range(config["num_hidden_layers"])
        for name, shape in layer.items()
    }
    rng = np.random.default_rng(0)

    def weight(shape: tuple[int, ...]) -> np.ndarray:
        return (0.02 * rng.standard_normal(shape, np.float32) + (len(shape) == 1)).astype(np.float16)

    save_file({f"model.{name}.weight": weight(shape) for name, shape in shapes.items()}, folder / "model.safetensors")
    return folder
