"""Small checkpoints, written by the formats' own libraries."""

import json

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.gguf_files import finish

VALUES = np.random.default_rng(0).normal(size=(2, 3, 64)).astype(np.float32)
WEIGHTS = {
    "a.weight": VALUES,
    "b.weight": VALUES[0].astype(np.float16),
    "c.weight": VALUES[1, 0].astype(ml_dtypes.bfloat16),
}
TOKENS = ["a", "été", "中文", "😀", "\n"]
BLOCKS = {"experts": (VALUES, "Q4_0"), "matrix": (VALUES[0], "Q8_0"), "norm": (VALUES[0, 0, :5], "F32")}


def gguf_file(path, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind in ("uint8", "uint16", "uint32", "uint64"):
        getattr(writer, f"add_{kind}")(kind, int(np.iinfo(kind).max))
        getattr(writer, f"add_{kind[1:]}")(kind[1:], int(np.iinfo(kind[1:]).min))
    writer.add_float32("float32", 0.25)
    writer.add_float64("float64", 0.1)
    writer.add_bool("bool", True)
    writer.add_array("tokens", TOKENS)
    writer.add_array("scores", [0.5, -1.0])
    for name, (values, kind) in BLOCKS.items():
        writer.add_tensor(
            name, gguf.quantize(values, gguf.GGMLQuantizationType[kind]), raw_dtype=gguf.GGMLQuantizationType[kind]
        )
    finish(writer)
    return path


def folder(path, sharded=False):
    path.mkdir(parents=True, exist_ok=True)
    (path / "config.json").write_text('{"model_type": "llama"}')
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (path / name).write_text("{}")
    if not sharded:
        save_file(WEIGHTS, path / "model.safetensors", {"format": "pt"})
        return path
    homes = {name: f"model-{number:05}-of-00003.safetensors" for number, name in enumerate(WEIGHTS, 1)}
    for name, shard in homes.items():
        save_file({name: WEIGHTS[name]}, path / shard)
    (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return path


def assert_has_weights(checkpoint):
    assert checkpoint.tensors.keys() == WEIGHTS.keys()
    for name, values in WEIGHTS.items():
        np.testing.assert_array_equal(checkpoint.tensors[name].decoded(), values.astype(np.float32), strict=True)


def assert_has_blocks(checkpoint):
    assert list(checkpoint.tensors) == list(BLOCKS)
    for name, (values, kind) in BLOCKS.items():
        kind = gguf.GGMLQuantizationType[kind]
        expected = gguf.dequantize(gguf.quantize(values, kind), kind)
        np.testing.assert_array_equal(checkpoint.tensors[name].decoded(), expected, strict=True)
