"""Names and text from a model, as C that can mean nothing else."""

import re

_LONGEST_NAME = 64
_LONGEST_TEXT = 400
# NAME.o would be main.c's object, NAME_OK one of unistd.h's macros, or NAME.h would hide a header of the system.
_TAKEN = """main f r w x alloca assert autoconf byteswap complex cpuid ctype dirent dlfcn elf endian errno fcntl
    features fenv float inttypes iso646 limits locale malloc math memory newlib picolibc poll pthread sched semaphore
    setjmp signal soc stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings syscall
    tgmath threads time uchar unistd wchar wctype zephyr"""


def identifier(text: str) -> str:
    """Letters, digits and single inner underscores, since C and C++ reserve the rest. It may be empty."""
    spelt = "".join(it if it.isascii() else f"_u{ord(it):x}_" for it in text.lower())
    return re.sub("[^a-z0-9]+", "_", spelt)[:_LONGEST_NAME].strip("_")


def prefix(name: str) -> str:
    """What a model's files and public names begin with."""
    word = identifier(name) or "model"
    return f"model_{word}" if word[0].isdigit() or word in _TAKEN.split() else word


def comment(text: str) -> str:
    """Safe inside /* */: no line breaks, delimiters or trigraphs."""
    plain = re.sub("[^ -~]", lambda match: ascii(match[0])[1:-1], _shortened(text))
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)


def literal(text: str) -> str:
    content = _shortened(text).encode(errors="backslashreplace")
    return '"' + "".join(chr(n) if 32 <= n < 127 and n not in b'"\\?' else f"\\{n:03o}" for n in content) + '"'


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT // 2]} ... {text[-_LONGEST_TEXT // 2 :]}"
