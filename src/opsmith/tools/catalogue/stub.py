"""The text of `ops/__init__.pyi`, from which editors know the built-in operators. Building the package writes it."""

import inspect
import math
import types
import typing
from inspect import Parameter
from typing import Any, Literal

from opsmith.ir import registry
from opsmith.ir.functions import signature_of
from opsmith.ir.operator import Operator

PATH = "opsmith/ops/__init__.pyi"

_WIDTH = 120
_HEAD = """# Generated from the operators' definitions. Do not edit.
# fmt: off

from collections.abc import Callable, Sequence
from typing import Any, Literal

from opsmith.ir.dims import Expr
from opsmith.ir.quantization import Quantization

def __getattr__(name: str) -> Callable[..., Any]: ...  # users' operators
"""


def text() -> str:
    return _HEAD + "".join(_definition(operator) for _, operator in sorted(registry.built_in.items()))


def _definition(operator: type[Operator]) -> str:
    hints = typing.get_type_hints(operator)
    inputs = {parameter.name for parameter in operator.input_parameters()}
    words: list[str] = []
    for name, parameter in signature_of(operator).parameters.items():
        if parameter.kind is Parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        star = "*" * (parameter.kind is Parameter.VAR_POSITIONAL)
        annotation = "Any" if name in inputs or name == "out" else _accepted(hints[name])
        words.append(f"{star}{name}: {annotation}{_default(parameter.default)}")
    head = f"def {operator.function_name}({', '.join(words)}) -> Any:"
    if len(head) > _WIDTH:
        lines = (f"    {word}," if len(word) + 5 <= _WIDTH else f"    {word},  # noqa: E501" for word in words)
        head = "\n".join([f"def {operator.function_name}(", *lines, ") -> Any:"])
    first, *rest = inspect.cleandoc(operator.__doc__ or "").splitlines() or [""]
    doc = "\n".join([first, *(f"    {line}".rstrip() for line in rest), "    "]) if rest else first
    return f'\n{head}\n    """{doc}"""\n'


def _default(value: Any) -> str:
    if value is Parameter.empty:
        return ""
    return " = ..." if isinstance(value, float) and not math.isfinite(value) else f" = {value!r}"


def _accepted(annotation: Any) -> str:
    """What a call may give for an attribute, which is more than the attribute then holds."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return " | ".join(map(_accepted, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is tuple:
        item = _accepted(arguments[0]) if len(set(arguments) - {Ellipsis}) == 1 else "Any"
        alone = arguments[-1] is Ellipsis and item.partition(" ")[0] in ("int", "float")
        return f"{item.partition(' ')[0]} | " * alone + f"Sequence[{item}]"
    return "None" if annotation is type(None) else str(annotation.__name__)
