import json
import pickle
import re
import sys

import ml_dtypes
import numpy as np
import pytest

from opsmith import Error, nn

WEIGHTS = {"weight": np.float32([[1, 2, 3], [4, 5, 6.5]]), "bias": np.float32([-1, 0.25])}


@pytest.fixture
def layer():
    return nn.Linear(3, 2)


@pytest.fixture
def save():
    return pytest.importorskip("safetensors.numpy", reason="safetensors is not installed").save_file


@pytest.fixture
def shards(save, tmp_path):
    for name, array in WEIGHTS.items():
        save({name: array}, tmp_path / f"{name}.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in WEIGHTS}}))
    return index


def assert_loaded(layer):
    for name, array in WEIGHTS.items():
        np.testing.assert_array_equal(getattr(layer, name), array, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
def test_safetensors_of_any_float_type(layer, save, tmp_path, dtype):
    save({name: array.astype(dtype) for name, array in WEIGHTS.items()}, tmp_path / "weights")
    layer.load(tmp_path / "weights")
    (tmp_path / "weights").write_bytes(b"")
    assert_loaded(layer)


def test_shards_by_index_folder_or_list(shards):
    for source in shards, str(shards.parent), list(shards.parent.glob("*.safetensors")):
        assert_loaded(nn.Linear(3, 2).load(source))
    shards.unlink()
    assert_loaded(nn.Linear(3, 2).load(shards.parent))


def test_a_missing_or_repeated_shard_is_named(layer, shards):
    bias = shards.with_name("bias.safetensors")
    with pytest.raises(Error, match="'bias' is both in"):
        layer.load([shards, bias])
    bias.unlink()
    with pytest.raises(Error, match=r"not beside the index: 'bias\.safetensors'"):
        layer.load(shards)


def test_a_missing_library_gives_the_install_command(layer, shards, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(Error, match="pip install safetensors"):
        layer.load(shards)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(layer, tmp_path, write):
    write(tmp_path / "w.npz", weight=np.asfortranarray(WEIGHTS["weight"]), bias=WEIGHTS["bias"].astype(">f4"))
    assert_loaded(layer.load(tmp_path / "w.npz"))


def test_objects_in_an_archive_are_refused(layer, tmp_path):
    np.savez(tmp_path / "w.npz", weight=WEIGHTS["weight"].astype(object), bias=WEIGHTS["bias"])
    with pytest.raises(Error, match=r"w\.npz do not fit.*\n.*'weight' is object"):
        layer.load(tmp_path / "w.npz")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_tensors_are_copied(layer, dtype):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    given = {name: torch.tensor(x, dtype=getattr(torch, dtype), requires_grad=True) for name, x in WEIGHTS.items()}
    layer.load(given)
    given["bias"].detach().zero_()
    assert_loaded(layer)


def test_all_faults_come_together_and_nothing_changes(layer):
    model = nn.Sequential(layer.load(WEIGHTS), nn.Linear(2, 2))
    with pytest.raises(Error) as caught:
        model.load({"0.weight": np.zeros((2, 3)), "0.bias": np.zeros(3), "1.bias": np.int8([1, 2]), "other": 1})
    assert str(caught.value).splitlines() == [
        "Sequential: the weights do not fit, so none was loaded:",
        "  missing: '1.weight' (float32[2, 2])",
        "  extra: 'other'",
        "  misshapen: '0.bias' is float64[3], but must be float32[2]",
        "  misshapen: '1.bias' is int8[2], but must be float32[2]",
    ]
    assert_loaded(layer)


def test_overflow_is_refused_and_nothing_changes(layer):
    with pytest.raises(Error, match="'bias' has values out of the range of float32"):
        layer.load(WEIGHTS).load({"weight": np.zeros((2, 3)), "bias": [1e300, 0]})
    assert_loaded(layer)


def test_extra_weights_can_be_ignored(layer):
    assert_loaded(layer.load({**WEIGHTS, "rotary.inv_freq": None}, ignore=["*.inv_freq"]))


def test_a_tied_parameter_needs_one_name_and_one_value():
    model = nn.Sequential(nn.Embedding(2, 3), nn.Linear(3, 2, bias=False))
    model[1].weight = model[0].parameters()["weight"]
    assert model.load({"1.weight": WEIGHTS["weight"]})(np.int64([0])).tolist() == [[14, 33.5]]
    with pytest.raises(Error, match=r"'1\.weight' differs from '0\.weight'"):
        model.load({"0.weight": WEIGHTS["weight"], "1.weight": -WEIGHTS["weight"]})


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_every_truncation_is_an_error_that_names_the_file(layer, save, tmp_path, suffix):
    path = tmp_path / f"weights{suffix}"
    np.savez(path, **WEIGHTS) if suffix == ".npz" else save(WEIGHTS, path)
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(Error, match=re.escape(str(path))):
            layer.load(path)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("w.pt", pickle.dumps({}), "a pickle, which is unsafe"),
        ("w.safetensors", b"version https://git-lfs", "Git LFS pointer"),
        ("index.json", b"[]", "needs a weight_map"),
        ("index.json", b'{"weight_map": {"bias": "../w"}}', "not beside the index"),
        ("absent", None, "No such file"),
        ("", None, "no .safetensors file"),
    ],
)
def test_other_files_are_refused(layer, tmp_path, name, content, complaint):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(Error, match=f"Linear: cannot read .*{name}: .*{complaint}"):
        layer.load(tmp_path / name)
