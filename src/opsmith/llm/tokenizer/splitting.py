"""The rules that cut text into words before byte-level BPE, by their names in GGUF files."""

from dataclasses import dataclass

from tokenizers import Regex, pre_tokenizers

from opsmith.ir.errors import UnsupportedError


@dataclass(frozen=True)
class Rule:
    patterns: tuple[str, ...]  # each cuts the pieces that the one before left
    whole_words: bool = False  # a word that is in the vocabulary is one token, whatever the merges say
    adds_start: bool = False  # unless the file says

    def pre_tokenizer(self) -> pre_tokenizers.PreTokenizer:
        cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in self.patterns]
        return pre_tokenizers.Sequence([*cuts, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_SUFFIX = r"(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])"
_ASIAN = "[\u0800-\u9fa5\uac00-\ud7ff&&\\S]+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
# As in llama.cpp, only ASCII letters have a case here.
_UPPER, _LOWER = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"


def _words(digits: int) -> str:
    return rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(digits: int, suffix: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


# The first name of each is the one that is written.
_FAMILIES = {
    "gpt-2 phi-2 mpt olmo jais exaone4": Rule((_GPT2,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": Rule((r"\p{N}", _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3": Rule((_words(3),), whole_words=True, adds_start=True),
    "dbrx smaug-bpe": Rule((_words(3),)),
    "qwen2 deepseek-r1-qwen stablelm2 megrez": Rule((_words(1),)),
    "tekken": Rule((_cased_words(1),), whole_words=True, adds_start=True),
    "gpt-4o llama4": Rule((_cased_words(3, f"{_SUFFIX}?"),)),
    "deepseek-coder": Rule((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN, r"\p{N}")),
    "falcon": Rule((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
    "default": Rule((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
}
RULES = {name: rule for names, rule in _FAMILIES.items() for name in names.split()}


def rule_named(name: str) -> Rule:
    if name not in RULES:
        raise UnsupportedError(f"the pre-tokenizer {name[:80]!r} is unknown. Supported: {', '.join(sorted(RULES))}")
    return RULES[name]
