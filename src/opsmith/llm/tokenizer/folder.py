"""The tokenizer in a Hugging Face folder. Only data is read: a tokenizer's own code is never run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.llm.checkpoints.folders import read_json
from opsmith.llm.tokenizer import embedded
from opsmith.llm.tokenizer.embedded import PREFIX, ROLES, SPACE
from opsmith.llm.tokenizer.splitting import RULES
from opsmith.llm.tokenizer.tokenizer import END_TOKENS, Tokenizer, library_errors

# vocab.json and merges.txt leave the splitting rule to the tokenizer's class.
_CLASSES = {"GPT2Tokenizer": "gpt-2", "Qwen2Tokenizer": "qwen2"}


def read(folder: Path, config: Mapping[str, Any]) -> Tokenizer:
    settings = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
    if _has_only_sentencepiece(folder):
        older = {str(id): {"content": text} for text, id in _json(folder / "added_tokens.json").items()}
        settings = {"add_bos_token": True, "added_tokens_decoder": older} | settings
        core = _sentencepiece(folder, settings)
    else:
        core = _core(folder, settings, config)
    core.no_truncation()
    core.no_padding()
    with library_errors("the tokenizer's files are damaged"):
        _add_tokens(core, settings)
        named = {
            role: id for role in ROLES if (id := core.token_to_id(_text(settings.get(f"{role}_token")))) is not None
        }
        probe = core.encode("a")
    generation = _json(folder / "generation_config.json")
    ends = _ids(generation, "eos_token_id") or _ids(config, "eos_token_id")
    for role, ids in ("bos", _ids(generation, "bos_token_id") or _ids(config, "bos_token_id")), ("eos", ends):
        if ids and core.id_to_token(ids[0]) is not None:
            named.setdefault(role, ids[0])
    adds_start = settings.get("add_bos_token") is True
    if len(probe) > 1 and probe.special_tokens_mask[0]:
        named["bos"], adds_start = probe.ids[0], True
    if "eos" in named:
        ends.append(named["eos"])
    return Tokenizer(core, named=named, adds_start=adds_start, ends=ends, template=_template(folder, settings))


def _core(folder: Path, settings: Mapping[str, Any], config: Mapping[str, Any]) -> tokenizers.Tokenizer:
    if (folder / "tokenizer.json").is_file():
        with library_errors("tokenizer.json is damaged"):
            return tokenizers.Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    if (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
        usual = "Qwen2Tokenizer" if str(config.get("model_type")).startswith("qwen") else "GPT2Tokenizer"
        name = str(settings.get("tokenizer_class") or usual).removesuffix("Fast")
        if name not in _CLASSES:
            raise UnsupportedError(f"there is no tokenizer.json, and the way {name[:80]!r} splits text is unknown")
        with library_errors("vocab.json or merges.txt is damaged"):
            core = tokenizers.Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
        core.pre_tokenizer, core.decoder = RULES[_CLASSES[name]].pre_tokenizer(), decoders.ByteLevel()
        if name == "Qwen2Tokenizer":
            core.normalizer = normalizers.NFC()
        core.add_special_tokens([token for token in END_TOKENS if core.token_to_id(token) is not None])
        return core
    raise Error("there is no tokenizer: no tokenizer.json, no tokenizer.model, and no vocab.json with merges.txt")


def _has_only_sentencepiece(folder: Path) -> bool:
    others = "tokenizer.json", "merges.txt"
    return (folder / "tokenizer.model").is_file() and not any((folder / name).is_file() for name in others)


def _sentencepiece(folder: Path, settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    from opsmith.llm.tokenizer.model_file import keys_in  # it imports protobuf

    with library_errors("tokenizer.model is damaged"):
        keys = keys_in((folder / "tokenizer.model").read_bytes())
        if settings.get("add_prefix_space") is False:
            keys[PREFIX + "add_space_prefix"] = False
        core = embedded.sentencepiece_core(keys)
        if keys[PREFIX + "add_space_prefix"] and settings.get("legacy") is False:  # no space after a special token
            first = pre_tokenizers.Metaspace(SPACE, prepend_scheme="first", split=False)
            core.normalizer = normalizers.Replace(" ", SPACE)
            core.pre_tokenizer = pre_tokenizers.Sequence([first, *filter(None, [core.pre_tokenizer])])
    return core


def _add_tokens(core: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
    """Those that only tokenizer_config.json lists."""
    known = {token.content for token in core.get_added_tokens_decoder().values()}
    for id, token in sorted((int(id), token) for id, token in (settings.get("added_tokens_decoder") or {}).items()):
        if token["content"] not in known:
            flags = {flag: bool(token.get(flag)) for flag in ("lstrip", "rstrip", "normalized", "special")}
            core.add_tokens([AddedToken(token["content"], **flags)])
            if (given := core.token_to_id(token["content"])) != id:
                raise Error(f"tokenizer_config.json gives {token['content']!r} the id {id}, but it comes at {given}")


def _template(folder: Path, settings: Mapping[str, Any]) -> str | None:
    if (folder / "chat_template.jinja").is_file():
        return _read(folder / "chat_template.jinja")
    template = settings.get("chat_template") or _json(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        entries = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        template = next(entries, {}).get("template")
    if not isinstance(template, str | None):
        raise Error(f"the chat template must be text, not {type(template).__name__}")
    return template


def _text(token: object) -> str:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""


def _ids(config: Mapping[str, Any], key: str) -> list[int]:
    value = config.get(key)
    ids = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(id, int) for id in ids):
        raise Error(f"{key} must be a whole number or a list of them, not {str(value)[:80]}")
    return [id for id in ids if 0 <= id < 2**32]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise Error(f"{path.name} cannot be read: {error}") from None


def _json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}
