"""Models by their Hugging Face names: `owner/model`, or `owner/model/file.gguf`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opsmith.data.progress import spinners_hidden
from opsmith.ir.errors import Error
from opsmith.llm.checkpoints.folders import CONFIG, INDEX, NO_PICKLES, SMALL_FILES, WEIGHTS, shard_of_each
from opsmith.llm.checkpoints.gguf_files import part_names

_WORD = r"\w[\w.-]*"
_NAME = re.compile(rf"(?P<repository>{_WORD}/{_WORD})(?:/(?P<file>(?:{_WORD}/)*{_WORD}\.gguf))?", re.ASCII)


def is_hub_name(name: str) -> bool:
    match = _NAME.fullmatch(name)
    return match is not None and not match["repository"].endswith((".gguf", ".safetensors", ".json"))


def fetched(name: str) -> Path:
    """The folder or GGUF file in Hugging Face's cache. The network is used only if it is not all there."""
    match = _NAME.fullmatch(name)
    assert match is not None
    repository, file = match["repository"], match["file"]
    cached = _cached(repository, file)
    # Another program may have fetched the weights and the vocabulary, and left the chat template behind.
    if cached and (file or (cached / "tokenizer_config.json").exists()):
        return cached
    try:
        with spinners_hidden():  # The library draws its own bars.
            return _downloaded(repository, file)
    except Error:
        if cached:
            return cached
        raise


def _cached(repository: str, file: str | None) -> Path | None:
    """Reads the cache's documented layout, since importing its library would take much of a warm start."""
    default_home = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    default = os.environ.get("HUGGINGFACE_HUB_CACHE", Path(os.environ.get("HF_HOME", default_home), "hub"))
    cache = Path(os.path.expandvars(os.environ.get("HF_HUB_CACHE", default))).expanduser()
    root = cache / f"models--{repository.replace('/', '--')}"
    try:
        snapshot = root / "snapshots" / (root / "refs" / "main").read_text().strip()
    except (OSError, ValueError):
        return None
    if file:
        needed = part_names(file)
    else:
        shards = shard_of_each(snapshot / INDEX).values() if (snapshot / INDEX).exists() else [WEIGHTS]
        has_whole = any((snapshot / each).exists() for each in ("tokenizer.json", "tokenizer.model"))
        tokenizer = [] if has_whole else ["vocab.json", "merges.txt"]
        needed = [CONFIG, *tokenizer, *shards]
    return snapshot / (file or "") if all((snapshot / each).exists() for each in needed) else None


def _downloaded(repository: str, file: str | None) -> Path:
    try:
        import huggingface_hub as hub
    except ImportError:
        raise Error("downloading a model needs huggingface_hub; install it with: pip install 'opsmith[llm]'") from None

    def download(each: str) -> Path:
        with _asking():
            return Path(hub.hf_hub_download(repository, each))

    with _asking():
        offered = hub.list_repo_files(repository)
    ggufs = [each for each in offered if each.endswith(".gguf")]
    if file in ggufs:
        return min(map(download, part_names(file)))
    if file or not {WEIGHTS, INDEX} & set(offered):
        if ggufs:
            raise Error(f"name one of its GGUF files, as in {repository}/{ggufs[0]}. It has {', '.join(ggufs[:40])}")
        pickled = not file and any(each.endswith(".bin") for each in offered)
        raise Error(f"the repository has no {file or WEIGHTS}" + (f"; {NO_PICKLES}" if pickled else ""))
    # The weights come last, so that a cache that has them has everything.
    for each in SMALL_FILES:
        if each in offered:
            download(each)
    shards = [WEIGHTS] if WEIGHTS in offered else sorted(set(shard_of_each(download(INDEX)).values()))
    return min(map(download, shards)).parent


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library passes on its HTTP client's errors, which share no base class.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if type(error).__name__ == "GatedRepoError":
            raise Error("the model is gated: accept its terms on huggingface.co, then `hf auth login`") from error
        if type(error).__name__ == "OfflineModeIsEnabled":
            cause = "it is not in the cache, and HF_HUB_OFFLINE is set"
        elif status in (401, 403, 404):
            cause = f"HTTP {status}. Check the name; for a private model, sign in with `hf auth login`"
        else:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Error(f"there is no such file or folder, and it cannot be fetched from Hugging Face: {cause}") from error
