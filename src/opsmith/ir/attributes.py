"""Checks an operator's attribute values against their annotations."""

import contextlib
import types
import typing
from typing import Any, Literal

import numpy as np

from opsmith.ir.dims import Expr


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
    elif annotation is Any or isinstance(value, annotation):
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
