import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import errors

import opsmith
import opsmith.llm
from benchmarks.gguf_files import SMOLLM2, smollm2_folder
from benchmarks.store import HubError
from opsmith.llm.checkpoints import open_checkpoint
from tests.llm.checkpoints.samples import assert_has_blocks, assert_has_weights, folder, gguf_file


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub, which serves `remote` as owner/model and notes what is asked of it."""
    hub = SimpleNamespace(remote=tmp_path / "remote", asked=[], root=tmp_path / "cache" / "models--owner--model")
    hub.remote.mkdir()

    def list_repo_files(repository):
        hub.asked.append(repository)
        return sorted(path.name for path in hub.remote.iterdir())

    def hf_hub_download(repository, file):
        hub.asked.append(file)
        for place in ("refs", "snapshots/abc"):
            (hub.root / place).mkdir(parents=True, exist_ok=True)
        (hub.root / "refs" / "main").write_text("abc")
        return shutil.copy(hub.remote / file, hub.root / "snapshots" / "abc" / file)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_repo_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hf_hub_download)
    monkeypatch.setenv(
        "HF_HUB_CACHE", str(tmp_path / "cache")
    )  # last: the library reads it once, as the lines above import it
    return hub


def refuse(monkeypatch, error):
    monkeypatch.setattr(huggingface_hub, "list_repo_files", Mock(side_effect=error))


def http_error(kind, status):
    return kind("refused", response=Mock(status_code=status, headers={}))


@pytest.mark.parametrize("sharded", [False, True])
def test_only_data_is_downloaded_and_only_once(hub, sharded):
    needed = {path.name for path in folder(hub.remote, sharded).iterdir()}
    for name in ("modeling.py", "pytorch_model.bin", "consolidated.safetensors", "model.gguf", "README.md"):
        (hub.remote / name).touch()
    assert_has_weights(open_checkpoint("owner/model"))
    assert set(hub.asked) == {"owner/model", *needed}
    hub.asked.clear()
    assert_has_weights(open_checkpoint("owner/model"))
    assert not hub.asked


@pytest.mark.parametrize("file", ["model-00003-of-00003.safetensors", "tokenizer_config.json"])
def test_a_partial_download_is_finished(hub, file):
    folder(hub.remote, sharded=True)
    (open_checkpoint("owner/model").folder / file).unlink()
    assert (open_checkpoint("owner/model").folder / file).exists()


def test_a_model_without_tokenizer_settings_still_opens_offline(hub, monkeypatch):
    (folder(hub.remote) / "tokenizer_config.json").unlink()
    open_checkpoint("owner/model")
    refuse(monkeypatch, OSError("no route"))
    assert_has_weights(open_checkpoint("owner/model"))


def test_a_gguf_file_is_chosen_by_name_and_comes_with_its_parts(hub):
    gguf_file(hub.remote / "q4.gguf", split_max_tensors=2)
    gguf_file(hub.remote / "q8.gguf")
    for name in ("owner/model", "owner/model/q5.gguf"):
        with pytest.raises(opsmith.Error, match=r"name one of its GGUF files.*q8\.gguf"):
            open_checkpoint(name)
    for _ in range(2):
        assert_has_blocks(open_checkpoint("owner/model/q4-00001-of-00002.gguf"))
    assert hub.asked == ["owner/model"] * 3 + ["q4-00001-of-00002.gguf", "q4-00002-of-00002.gguf"]


def test_pickles_are_not_downloaded(hub):
    (folder(hub.remote) / "model.safetensors").rename(hub.remote / "pytorch_model.bin")
    with pytest.raises(opsmith.Error, match="never loads a pickle"):
        open_checkpoint("owner/model")
    assert hub.asked == ["owner/model"]


@pytest.mark.parametrize("name", ["model", "models/x.gguf", "./owner/model", "../owner/model", "a/b/c", "a/../b.gguf"])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, name):
    with pytest.raises(opsmith.Error, match="there is no such file or folder"):
        open_checkpoint(name)
    assert not hub.asked


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (http_error(errors.RepositoryNotFoundError, 404), "Hugging Face: HTTP 404. Check the name"),
        (http_error(errors.GatedRepoError, 403), "the model is gated"),
        (errors.OfflineModeIsEnabled(), "not in the cache, and HF_HUB_OFFLINE is set$"),
        (RuntimeError("no route\nand much more"), "Hugging Face: no route$"),
    ],
)
def test_a_refusal_is_an_error(hub, monkeypatch, error, message):
    refuse(monkeypatch, error)
    with pytest.raises(opsmith.Error, match=f"owner/model: .*{message}"):
        open_checkpoint("owner/model")


def test_a_mistyped_path_that_could_be_a_name_gets_a_hint(hub, monkeypatch, tmp_path):
    refuse(monkeypatch, http_error(errors.RepositoryNotFoundError, 404))
    monkeypatch.chdir(folder(tmp_path / "models" / "llama3").parents[1])
    with pytest.raises(opsmith.Error, match=r"no such file or folder.*Did you mean 'models.+llama3'"):
        open_checkpoint("models/lama3")


def test_a_wrong_type_is_refused_before_the_download(hub):
    with pytest.raises(opsmith.Error, match="cannot quantize to 'q4'"):
        opsmith.llm.load("owner/model", quantize="q4")
    assert not hub.asked


def test_a_missing_library_gives_the_install_command(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(opsmith.Error, match=r"pip install 'opsmith\[llm\]'"):
        open_checkpoint("owner/model")


def test_the_real_cache_is_read_without_its_library():
    try:
        expected = smollm2_folder()
    except HubError as error:
        pytest.skip(str(error))
    script = (
        "import sys; from opsmith.llm.checkpoints import open_checkpoint\n"
        "print(open_checkpoint(sys.argv[1]).folder, {'huggingface_hub', 'gguf', 'safetensors'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, SMOLLM2], text=True) == f"{expected} set()\n"
