"""Checks an operator's attribute values against their annotations."""

import contextlib
import inspect
import types
import typing
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np

from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error


def check_annotations(cls: type) -> None:
    """Operators are compared, hashed and stored by their attributes, so those must be immutable."""
    try:
        hints = inspect.get_annotations(cls, eval_str=True)
    except NameError:  # it mentions a class that is still being defined
        return
    for name, hint in hints.items():
        if typing.ClassVar not in (hint, typing.get_origin(hint)) and not _is_immutable(hint):
            raise Error(
                f"{cls.__name__} attribute {name!r} cannot be {inspect.formatannotation(hint)}. Use bool, int, float, "
                "str, a Literal, a tuple such as tuple[int, ...], or a union of these; an array is an input"
            )


def _is_immutable(annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (tuple, types.UnionType, typing.Union):
        return bool(arguments) and all(item is Ellipsis or _is_immutable(item) for item in arguments)
    is_plain_class = origin is None and isinstance(annotation, type) and annotation not in (Any, tuple)
    return origin is Literal or (is_plain_class and issubclass(annotation, Hashable))


def coerce(value: Any, annotation: Any) -> Any:
    """`value` in the plain, hashable form of its annotation. Raises TypeError if it has no such form."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if origin in (types.UnionType, typing.Union):
        for option in arguments:
            try:
                return coerce(value, option)
            except TypeError:
                continue
    elif origin is Literal:
        if value in arguments:
            return arguments[arguments.index(value)]
    elif origin is tuple:
        if arguments[-1] is Ellipsis and isinstance(value, int | float):
            value = (value,)  # so that `axes=-1` works
        if isinstance(value, tuple | list | range):
            items = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
            if len(items) == len(value):
                return tuple(map(coerce, value, items))
    elif annotation in (bool, int, float):
        if isinstance(value, (int, float) if annotation is float else int):
            with contextlib.suppress(OverflowError):
                return annotation(value)
    elif annotation is str and (
        isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))
    ):
        return np.dtype(value).name
    elif isinstance(value, annotation):
        return value
    raise TypeError(value)


def describe(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return " | ".join(describe(option) for option in arguments if option is not Expr)
    if origin is Literal:
        return " | ".join(map(repr, arguments))
    if origin is tuple:
        return f"tuple[{', '.join('...' if item is Ellipsis else describe(item) for item in arguments)}]"
    return "None" if annotation is type(None) else str(annotation.__name__)
