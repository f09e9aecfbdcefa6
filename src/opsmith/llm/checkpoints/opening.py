"""From what the user named to the files that it stands for."""

import os
from difflib import get_close_matches
from pathlib import Path

from opsmith.api.arguments import given_path
from opsmith.formats import lookalikes
from opsmith.ir.errors import Error, located
from opsmith.llm.checkpoints import hub
from opsmith.llm.checkpoints.checkpoint import Checkpoint
from opsmith.llm.checkpoints.folders import CONFIG, NO_PICKLES, open_folder
from opsmith.llm.checkpoints.gguf_files import open_gguf, part_names
from opsmith.llm.checkpoints.gguf_header import MAGIC
from opsmith.llm.checkpoints.mapping import mapped, quoted
from opsmith.llm.checkpoints.safetensors import is_safetensors


def open_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    """Open a GGUF file, a folder or a file in it, or a Hugging Face name. What is on disk comes first."""
    path, name = given_path(source), os.fsdecode(source)
    if not name:
        raise Error("the model's name is empty")
    with located(name):
        try:
            if not path.exists():
                path = _from_hub(path, name if isinstance(source, str) else "")
            return _in_folder(path, name) if path.is_dir() else _in_file(path, name)
        except OSError as error:
            raise Error(f"cannot read it: {error.strerror}") from error


def _from_hub(path: Path, name: str) -> Path:
    """Many a mistyped path is also a well-formed name, so a failure points to what is on disk."""
    try:
        if not hub.is_hub_name(name):
            raise Error("there is no such file or folder. A Hugging Face name has the form owner/model")
        return hub.fetched(name)
    except Error as error:
        if near := get_close_matches(path.name, [each.name for each in path.parent.glob("*")], 1, 0.8):
            raise Error(f"{error}. Did you mean {quoted(str(path.parent / near[0]))}?") from error
        raise


def _in_folder(folder: Path, name: str) -> Checkpoint:
    ggufs = sorted({part_names(path.name)[0]: path for path in folder.glob("*.gguf")}.values())
    if not ggufs or any(folder.glob("*.safetensors")):
        return open_folder(folder, name)
    if len(ggufs) > 1:
        raise Error(f"the folder has {len(ggufs)} GGUF models; name one: {', '.join(path.name for path in ggufs)}")
    with located(ggufs[0].name):
        return open_gguf(ggufs[0], name)


def _in_file(path: Path, name: str) -> Checkpoint:
    with mapped(path) as content:
        head = content[:4096]
    if head.startswith(MAGIC):
        return open_gguf(path, name)
    if path.name == CONFIG:
        return open_folder(path.parent, name)
    if path.name.endswith(".safetensors.index.json") or is_safetensors(head):
        return open_folder(path.parent, name, None if "-of-" in path.name else path)
    if head[:4] in (b"lmgg", b"fmgg", b"tjgg"):
        raise Error("it is a GGML file, the format before GGUF; use a GGUF file of the model")
    came = lookalikes.of_file(head)
    if "PyTorch checkpoint" in came:
        came = f"a PyTorch checkpoint; {NO_PICKLES}"
    raise Error(f"expected a GGUF or safetensors file, but got {came}")
