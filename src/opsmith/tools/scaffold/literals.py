"""Values from a model as Python source. Whatever they hold, they stay values."""

import inspect
import keyword
import math
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from opsmith.ir.operator import Operator
from opsmith.ops.elementwise import Elementwise

# A field would hide these from the rest of the class body, or from the operator's own workings.
_TAKEN = {
    *dir(Elementwise),
    *inspect.get_annotations(Operator),
    *inspect.get_annotations(Elementwise),
    *("cls", "float", "int", "np", "opsmith", "out", "self", "str", "tuple", "I", "O", "l"),
}


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str):
        quote = "'" if value.count('"') > value.count("'") else '"'
        return quote + value.encode("unicode_escape").decode().replace(quote, "\\" + quote) + quote
    if isinstance(value, float):
        if not math.isfinite(value):
            return f'float("{value}")'
        with np.errstate(over="ignore"):
            single = np.float32(value)
        return repr(float(str(single)) if float(single) == value else value).replace("e+", "e")  # files hold float32
    return repr(value)


def annotation(value: Any) -> str:
    if isinstance(value, tuple):
        return f"tuple[{annotation(value[0]) if value else 'int'}, ...]"
    return type(value).__name__


def field_names(names: Collection[str], inputs: Iterable[str]) -> dict[str, str]:
    """A field for each attribute: its own name, if that can be one."""
    taken = {*_TAKEN, *inputs}

    def is_free(name: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not keyword.iskeyword(name) and name not in taken

    fields = {name: name for name in names if is_free(name)}
    taken |= fields.keys()
    for name in (name for name in names if name not in fields):
        field = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:40]
        field = field if field[:1].isalpha() else f"attribute_{field}"
        while not is_free(field):
            field += "_"
        taken.add(field)
        fields[name] = field
    return {name: fields[name] for name in names}
