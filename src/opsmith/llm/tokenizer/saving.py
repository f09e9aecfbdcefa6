"""A checkpoint's tokenizer as the keys of a GGUF file."""

import json
from typing import Any

import numpy as np

from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.tokenizer import embedded, read_tokenizer
from opsmith.llm.tokenizer.embedded import PREFIX, ROLES, SPACE, TEMPLATE, Kind
from opsmith.llm.tokenizer.splitting import RULES
from opsmith.llm.tokenizer.tokenizer import BYTE_TOKEN, END_TOKENS, Tokenizer, library_errors

# GGUF holds a rule's name and not its patterns, so a rule is recognised by how it cuts this.
_PROBE = "It's 1234567 o'CLOCK, WE'LL camelCase HTTPServer(a+b)=`c`;\r\n\n  x\t= 3.14/2 ...\n/été 中文かな 😀!  42  \n"


def gguf_keys(checkpoint: Checkpoint, vocabulary: int) -> dict[str, Any]:
    """`vocabulary` is the number of the model's embeddings, to which the list of tokens is padded."""
    if checkpoint.folder is None:
        return {key: value for key, value in checkpoint.metadata.items() if key.startswith("tokenizer.")}
    tokenizer = read_tokenizer(checkpoint)
    with located(checkpoint.name):
        return keys_of(tokenizer, vocabulary)


def keys_of(tokenizer: Tokenizer, vocabulary: int) -> dict[str, Any]:
    with library_errors("the tokenizer cannot be saved"):
        model = json.loads(tokenizer.core.to_str())["model"]
    if model["type"] != "BPE" or not (tokenizer.byte_level or model["byte_fallback"]):
        raise UnsupportedError(f"GGUF holds byte-level and SentencePiece BPE tokenizers, and not this {model['type']}")
    tokens, kinds = _tokens(tokenizer, vocabulary)
    keys: dict[str, Any] = {"tokens": tokens, "token_type": np.array(kinds, np.int32)}
    if tokenizer.byte_level:
        merges = [" ".join(pair) for pair in model["merges"]]
        keys |= {"model": "gpt2", "pre": _rule_name(tokenizer, model["ignore_merges"]), "merges": merges}
    else:
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
        scores = np.array([-ranks.get(token, 1e9) for token in tokens], np.float32)
        prefixed = tokenizer.core.encode("a", add_special_tokens=False).tokens[0].startswith(SPACE)
        keys |= {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": prefixed}

    ids = {ROLES[role]: id for role, id in tokenizer.named.items()}
    # There are keys for two more end tokens. The usual ones are also known by their text.
    others = sorted(tokenizer.ends - {ids.get("eos")}, key=lambda id: tokenizer.special.get(id) in END_TOKENS)
    ids |= dict(zip(("eot", "eom"), others, strict=False))
    keys |= {f"{role}_token_id": id for role, id in ids.items() if id < vocabulary}
    keys["add_bos_token"] = tokenizer.adds_start
    keys = {PREFIX + name: value for name, value in keys.items()}
    if any(token.rstrip for token in tokenizer.added.values()) and {"</s>", *embedded.KEEP_SPACES} <= set(tokens):
        keys["general.name"] = "Phi-3"  # the only way to say that markers swallow the spaces after them
    if embedded.read(keys).encode(_PROBE) != tokenizer.encode(_PROBE):
        raise UnsupportedError("GGUF cannot describe this tokenizer: the saved one would give other tokens")
    return keys | ({TEMPLATE: tokenizer.template} if tokenizer.template else {})


def _tokens(tokenizer: Tokenizer, vocabulary: int) -> tuple[list[str], list[Kind]]:
    tokens, kinds = [f"[PAD{id}]" for id in range(vocabulary)], [Kind.UNUSED] * vocabulary
    for token, id in tokenizer.core.get_vocab().items():
        if id >= vocabulary:
            if id in tokenizer.added:  # some tokenizers list a marker that their model lacks
                continue
            raise Error(f"the tokenizer has the id {id}, but the model has {vocabulary} tokens")
        tokens[id] = token
        if id in tokenizer.special:
            kinds[id] = Kind.UNKNOWN if id == tokenizer.named.get("unk") and not tokenizer.byte_level else Kind.CONTROL
        elif id in tokenizer.added:
            kinds[id] = Kind.USER_DEFINED
        else:
            kinds[id] = Kind.BYTE if BYTE_TOKEN.fullmatch(token) and not tokenizer.byte_level else Kind.NORMAL
    return tokens, kinds


def _rule_name(tokenizer: Tokenizer, whole_words: bool) -> str:
    own = tokenizer.core.pre_tokenizer
    words = [word for word, _ in own.pre_tokenize_str(_PROBE)] if own else []
    for name, rule in sorted(RULES.items(), key=lambda item: item[1].whole_words != whole_words):
        if [word for word, _ in rule.pre_tokenizer().pre_tokenize_str(_PROBE)] == words:
            return name
    raise UnsupportedError("GGUF has no name for the way this tokenizer splits text")
