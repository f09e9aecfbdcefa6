import json
import os
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

import opsmith
from opsmith.llm.checkpoints import open_checkpoint
from tests.llm.checkpoints.samples import VALUES, WEIGHTS, assert_has_weights, folder, gguf_file

INDEX, SECOND = "model.safetensors.index.json", "model-00002-of-00003.safetensors"


@pytest.mark.parametrize(
    ("sharded", "file"),
    [(False, ""), (False, "model.safetensors"), (False, "config.json"), (True, ""), (True, INDEX), (True, SECOND)],
)
def test_a_folder_opens_by_itself_or_by_a_file_in_it(tmp_path, sharded, file):
    checkpoint = open_checkpoint(folder(tmp_path, sharded) / file)
    assert_has_weights(checkpoint)
    assert (checkpoint.folder, checkpoint.config) == (tmp_path, {"model_type": "llama"})
    assert not any(tensor.raw.flags.writeable or tensor.raw.flags.owndata for tensor in checkpoint.tensors.values())


def test_masks_and_other_copies_of_the_weights_are_left_alone(tmp_path):
    save_file(WEIGHTS | {"attn.bias": np.ones((2, 2), bool)}, folder(tmp_path) / "model.safetensors")
    save_file({"other.weight": VALUES}, tmp_path / "consolidated.safetensors")
    gguf_file(tmp_path / "saved.gguf")
    assert_has_weights(open_checkpoint(tmp_path))


def write(file, content):
    return lambda path: (path / file).write_bytes(
        content if isinstance(content, bytes) else json.dumps(content).encode()
    )


def index(**homes):
    return write(INDEX, {"weight_map": homes})


def header(entry):
    text = json.dumps({"b.weight": entry}).encode()
    return write(SECOND, len(text).to_bytes(8, "little") + text + bytes(64))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / SECOND).unlink(), f"1 of the 3 shards that {INDEX} lists are missing: '{SECOND}'"),
        (lambda path: (path / INDEX).unlink(), f"no {INDEX} to list its shards"),
        (lambda path: (path / "config.json").unlink(), "there is no config.json in the folder"),
        (lambda path: os.truncate(path / SECOND, 400), f"{SECOND}: .*it has 400 bytes, but its header claims 464"),
        (lambda path: os.truncate(path / SECOND, 20), "it has 20 bytes, but its header claims 72"),
        (lambda path: save_file(WEIGHTS, path / SECOND), "'a.weight' is both in model-00001"),
        (write(SECOND, b""), f"{SECOND}: the file is empty"),
        (write(SECOND, b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (write(SECOND, b"\2\0\0\0\0\0\0\0{]"), "its header: it is not valid JSON"),
        (write("config.json", b"{,}"), "config.json: it is not valid JSON.*line 1 column 2"),
        (write("config.json", b"[" * 100_000), "config.json: it is not valid JSON"),
        (write("config.json", [1]), "config.json: expected a JSON object"),
        (write("config.json", {"quantization_config": {"quant_method": "gptq"}}), "quantized by 'gptq'"),
        (index(), "needs a weight_map"),
        (index(weight=3), "needs a weight_map"),
        (index(weight=SECOND), f"puts 'weight' in {SECOND}, which does not hold it"),
        *(
            (index(weight=shard), "a shard must be a .safetensors file beside it")
            for shard in ("../x.safetensors", "/x.safetensors", "..\\x.safetensors", "x\0.safetensors", "x.bin")
        ),
        (
            header({"dtype": "F8_E4M3", "shape": [8], "data_offsets": [0, 8]}),
            "'b.weight': its weight type is 'F8_E4M3'",
        ),
        (header({"dtype": "U8", "shape": [8], "data_offsets": [0, 8]}), "its weight type is 'U8'"),
        (header({"dtype": "F32", "shape": [8], "data_offsets": [0, 8]}), "takes 32 bytes, but its offsets span 8"),
        (header({"dtype": "F32", "shape": [2], "data_offsets": [-8, 0]}), "expected a dtype, a shape and two"),
        (header({"dtype": "F32", "shape": [2.0], "data_offsets": [0, 8]}), "expected a dtype, a shape and two"),
        (header(None), "expected a dtype"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, damage, message):
    damage(folder(tmp_path / "net", sharded=True))
    with pytest.raises(opsmith.Error, match="net: .*" + message):
        open_checkpoint(tmp_path / "net")


def test_code_and_pickles_are_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (folder(tmp_path) / "pytorch_model.bin").write_bytes(pickle.dumps(Payload()))
    (tmp_path / "modeling.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    write("config.json", {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}})(tmp_path)
    assert_has_weights(open_checkpoint(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    for source in (tmp_path, tmp_path / "pytorch_model.bin"):
        with pytest.raises(opsmith.Error, match="never loads a pickle"):
            open_checkpoint(source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "there is no such file or folder"),
        (lambda path: path.mkdir(), "there is no config.json"),
        pytest.param(lambda path: os.mkfifo(path), "a pipe", marks=pytest.mark.posix),
        (lambda path: path.write_bytes(b"<!DOCTYPE html><html>"), "a web page"),
        (lambda path: path.write_bytes(b"tjgg\3\0\0\0"), "the format before GGUF"),
        (lambda path: save_file(WEIGHTS, path), "there is no config.json beside it"),
    ],
)
def test_other_things_are_named(tmp_path, make, message):
    make(tmp_path / "thing")
    with pytest.raises(opsmith.Error, match=f"thing: .*{message}"):
        open_checkpoint(str(tmp_path / "thing"))


def test_opsmith_load_points_to_the_language_model_commands(tmp_path):
    for source in (folder(tmp_path / "a"), tmp_path / "a" / "model.safetensors", gguf_file(tmp_path / "b"), tmp_path):
        (tmp_path / "c.gguf").touch()
        with pytest.raises(opsmith.Error, match=r"use `opsmith chat` or opsmith\.llm\.load"):
            opsmith.load(source)
