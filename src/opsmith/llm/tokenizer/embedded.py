"""The tokenizer that a GGUF file's keys describe. It gives the ids that llama.cpp does."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers

from opsmith.ir.errors import Error, UnsupportedError, warn
from opsmith.llm.tokenizer import ties
from opsmith.llm.tokenizer.splitting import Rule, rule_named
from opsmith.llm.tokenizer.tokenizer import BYTES, END_TOKENS, Tokenizer, library_errors

T = TypeVar("T")

PREFIX = "tokenizer.ggml."
TEMPLATE = "tokenizer.chat_template"
ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}  # transformers' names, and GGUF's
SPACE = "\u2581"
KEEP_SPACES = ("<unk>", "<s>", "<|endoftext|>")  # the exceptions among Phi-3's markers

# Older converters left such markers of turns as user-defined tokens.
_MARKER = re.compile(r"<\|.+\|>|<(start|end)_of_turn>")


class Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def read(metadata: Mapping[str, Any]) -> Tokenizer:
    model = _value(metadata, PREFIX + "model", str)
    if model in (None, "none", "no_vocab"):
        raise Error("the file holds no tokenizer")
    if model not in ("gpt2", "llama"):
        raise UnsupportedError(f"the tokenizer {model[:80]!r} is unknown. Supported: 'gpt2', 'llama'")
    tokens = _strings(metadata, "tokens")
    kinds = _numbers(metadata, "token_type", len(tokens), Kind.NORMAL)
    vocabulary = {token: id for id, token in enumerate(tokens)}

    named = {"unk": 0, "bos": 1, "eos": 2} if model == "llama" and len(tokens) > 2 else {}
    named |= {role: id for role, key in ROLES.items() if (id := _id(metadata, key, len(tokens))) is not None}
    ends = [
        id for id in (named.get("eos"), *(_id(metadata, key, len(tokens)) for key in ("eot", "eom"))) if id is not None
    ]
    kinds[[vocabulary[token] for token in END_TOKENS if token in vocabulary]] = Kind.CONTROL

    with library_errors("the tokenizer is damaged"):
        if model == "llama":
            core, adds_start = _sentencepiece(metadata, tokens, vocabulary, kinds), True
        else:
            rule = _rule(metadata)
            core, adds_start = _byte_level(metadata, tokens, vocabulary, rule), rule.adds_start
        core.add_tokens(_added(metadata, tokens, kinds))
    stated = _value(metadata, PREFIX + "add_bos_token", bool)
    return Tokenizer(
        core,
        named=named,
        adds_start=adds_start if stated is None else stated,
        ends=ends,
        template=_value(metadata, TEMPLATE, str),
        size=len(tokens),
    )


def sentencepiece_core(metadata: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """Only the splitting and joining of a SentencePiece vocabulary, for a caller who knows the tokens' roles."""
    tokens = _strings(metadata, "tokens")
    kinds = _numbers(metadata, "token_type", len(tokens), Kind.NORMAL)
    core = _sentencepiece(metadata, tokens, {token: id for id, token in enumerate(tokens)}, kinds)
    core.add_tokens(_added(metadata, tokens, kinds))
    return core


def _rule(metadata: Mapping[str, Any]) -> Rule:
    name = _value(metadata, PREFIX + "pre", str)
    if not name:
        warn("the file names no pre-tokenizer, so text may not be split as in training")
    return rule_named(name or "default")


def _byte_level(
    metadata: Mapping[str, Any], tokens: list[str], vocabulary: dict[str, int], rule: Rule
) -> tokenizers.Tokenizer:
    merges = []
    for merge in _strings(metadata, "merges"):
        left, _, right = merge.partition(" ")
        if left + right not in vocabulary or left not in vocabulary or right not in vocabulary:
            raise Error(f"the tokenizer's merge {merge[:80]!r} has or gives a token that is not in its vocabulary")
        merges.append((tokens[vocabulary[left]], tokens[vocabulary[right]]))  # copies would take tens of megabytes
    # A byte with no token is dropped, but only after it has kept its neighbours from merging.
    missing = {letter: id for id, letter in enumerate(sorted(BYTES.keys() - vocabulary.keys()), len(tokens))}
    core = tokenizers.Tokenizer(models.BPE(vocabulary | missing, merges, ignore_merges=rule.whole_words))
    core.pre_tokenizer = rule.pre_tokenizer()
    core.decoder = decoders.ByteLevel()
    return core


def _sentencepiece(
    metadata: Mapping[str, Any], tokens: list[str], vocabulary: dict[str, int], kinds: np.ndarray
) -> tokenizers.Tokenizer:
    """SentencePiece joins whichever neighbours make the token of the best score, so every cut of a token is a merge."""
    scores = _numbers(metadata, "scores", len(tokens), 0.0)
    # Runs of spaces share a score, and then the leftmost pair is joined. Putting longer runs first does the same.
    runs = np.array([0 if token.strip(SPACE) else len(token) for token in tokens])
    order = np.lexsort((-runs, -scores))
    merges = [
        (token[:cut], token[cut:])
        for token in map(tokens.__getitem__, order[kinds[order] == Kind.NORMAL].tolist())
        for cut in range(min(len(token), 512) - 1, 0, -1)
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = next((tokens[id] for id in np.flatnonzero(kinds == Kind.UNKNOWN)), None)
    joined = {left + right for left, right in merges if (left + right).strip(SPACE)}
    is_tied = len({scores[vocabulary[token]] for token in joined}) < len(joined)
    model = models.BPE(
        vocabulary, [] if is_tied else merges, unk_token=unknown, byte_fallback=True, ignore_merges=is_tied
    )
    core = tokenizers.Tokenizer(model)
    if is_tied:
        ordinary = {tokens[id]: float(scores[id]) for id in np.flatnonzero(kinds == Kind.NORMAL)}
        core.pre_tokenizer = ties.joining(ordinary, SPACE)
    prefixed = _value(metadata, PREFIX + "add_space_prefix", bool) is not False
    core.normalizer = normalizers.Sequence([normalizers.Prepend(SPACE)] * prefixed + [normalizers.Replace(" ", SPACE)])
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    core.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * prefixed)
    return core


def _added(metadata: Mapping[str, Any], tokens: list[str], kinds: np.ndarray) -> list[AddedToken]:
    """The tokens that are found in the text before it is split."""
    # Phi-3's markers swallow the spaces after them. GGUF has no key for that, so llama.cpp goes by the name.
    swallows = re.search("phi-?3", str(metadata.get("general.name")), re.IGNORECASE) is not None
    return [
        AddedToken(
            tokens[id],
            special=bool(kinds[id] != Kind.USER_DEFINED or _MARKER.fullmatch(tokens[id])),
            rstrip=swallows and tokens[id] not in KEEP_SPACES,
            normalized=False,
        )
        for id in np.flatnonzero(np.isin(kinds, (Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED)))
    ]


def _value(metadata: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    value = metadata.get(key)
    if value is not None and not isinstance(value, kind):
        raise Error(f"{key} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def _id(metadata: Mapping[str, Any], role: str, size: int) -> int | None:
    key = f"{PREFIX}{role}_token_id"
    id = _value(metadata, key, int)
    if id in (None, -1, 2**32 - 1):
        return None
    if not 0 <= id < size:
        raise Error(f"{key} is {id}, but the tokenizer has {size} tokens")
    return id


def _strings(metadata: Mapping[str, Any], name: str) -> list[str]:
    value = metadata.get(PREFIX + name)
    if isinstance(value, str) or not isinstance(value, Sequence) or not all(isinstance(x, str) for x in value[:1]):
        raise Error(f"{PREFIX}{name} is {'missing' if value is None else 'not a list of strings'}")
    return list(value)


def _numbers(metadata: Mapping[str, Any], name: str, size: int, default: float) -> np.ndarray:
    value = metadata.get(PREFIX + name)
    if value is None:
        return np.full(size, default, np.float64)
    if not isinstance(value, np.ndarray):
        raise Error(f"{PREFIX}{name} is not a list of numbers")
    if np.shape(value) != (size,):
        raise Error(f"{PREFIX}{name} has {np.size(value)} entries, but the tokenizer has {size} tokens")
    return np.array(value, np.float64)
