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
from opsmith.ir.types import TensorType

PATH = "opsmith/ops/__init__.pyi"

_Typed = tuple[Parameter, str]

_OVERLOAD = "@overload\n"
_HEAD = """# Generated from the operators' definitions. Do not edit.
# fmt: off
# ruff: noqa: E501
# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias, overload

import numpy as np

from opsmith.ir.dims import Expr
from opsmith.ir.graph import Value
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import Array
from opsmith.nn.parameter import Parameter

class _Tensor(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

# A module's parameter reads as an array, or as a constant of the graph.
_Data: TypeAlias = Array | _Tensor | Parameter | np.generic | float | list[Any] | tuple[Any, ...]
_Operand: TypeAlias = Value | Expr | _Data

def __getattr__(name: str) -> Callable[..., Any]: ...  # users' operators
"""


def text() -> str:
    return _HEAD + "".join(_definition(operator) for _, operator in sorted(registry.built_in.items()))


def _definition(operator: type[Operator]) -> str:
    """An overload for a graph value in each place, and one for arrays. Were two to fit an array, it would get Any."""
    parameters = list(signature_of(operator).parameters.values())
    count, hints = len(operator.input_parameters()), typing.get_type_hints(operator)
    inputs = parameters[:count]
    others = [(it, "Any" if it.name == "out" else _accepted(hints[it.name])) for it in parameters[count:]]
    forms = [(_with_value(inputs, position), "Value") for position in range(count)]
    forms.append(([(it, "_Data") for it in inputs], "Array" if inputs else "Any"))
    doc = inspect.cleandoc(operator.__doc__ or "")
    heads = (
        f"def {operator.function_name}({_listed(typed + others)}) -> {_result(operator, it)}" for typed, it in forms
    )
    return "".join(f"\n{_OVERLOAD * bool(inputs)}{head}:\n    {doc!r}\n" for head in heads)


def _with_value(inputs: list[Parameter], position: int) -> list[_Typed]:
    """The inputs where this is the first graph value."""
    *before, value = (it.replace(default=Parameter.empty) for it in inputs[: position + 1])
    after = inputs[position + 1 :]
    if value.kind is Parameter.VAR_POSITIONAL:
        value, after = Parameter("_value", Parameter.POSITIONAL_OR_KEYWORD), [value]
    return [*((it, "_Data | Expr") for it in before), (value, "Value"), *((it, "_Operand") for it in after)]


def _listed(parameters: list[_Typed]) -> str:
    words: list[str] = []
    for parameter, annotation in parameters:
        if parameter.kind is Parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        star = "*" * (parameter.kind is Parameter.VAR_POSITIONAL)
        optional = " | None" * (parameter.default is None and annotation in ("_Data", "_Operand"))
        words.append(f"{star}{parameter.name}: {annotation}{optional}{_default(parameter.default)}")
    return ", ".join(words)


def _result(operator: type[Operator], each: str) -> str:
    """One, or a tuple of them, as `infer` is annotated."""
    inferred = typing.get_type_hints(operator.infer).get("return")
    if typing.get_origin(inferred) is tuple:
        return f"tuple[{', '.join('...' if it is Ellipsis else each for it in typing.get_args(inferred))}]"
    return each if inferred is TensorType else "Any"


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
