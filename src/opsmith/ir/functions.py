"""An operator as a plain function: `ops.mean(x, -1, keepdims=True)` for `Mean(axes=-1, keepdims=True)(x)`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator


def signature_of(cls: type[Operator]) -> inspect.Signature:
    """The inputs, then the attributes, then `out`. Attributes may go by position if the count of inputs is fixed."""
    inputs = [p.replace(annotation=Parameter.empty) for p in cls.input_parameters()]
    fixed = all(p.kind is not p.VAR_POSITIONAL and p.default is p.empty for p in inputs)
    fields = sorted(dataclasses.fields(cls), key=lambda field: _default(field) is not Parameter.empty)
    kind = Parameter.POSITIONAL_OR_KEYWORD if fixed else Parameter.KEYWORD_ONLY
    attributes = [Parameter(field.name, kind, default=_default(field)) for field in fields]
    return inspect.Signature([*inputs, *attributes, Parameter("out", Parameter.KEYWORD_ONLY, default=None)])


def function_of(cls: type[Operator]) -> Callable[..., Any]:
    if cls not in _functions:
        _functions[cls] = _function(cls)
    return _functions[cls]


_functions: dict[type[Operator], Callable[..., Any]] = {}


def _function(cls: type[Operator]) -> Callable[..., Any]:
    signature = signature_of(cls)
    input_names = [parameter.name for parameter in cls.input_parameters()]
    positional = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    by_position = [name for name in positional if name not in input_names]
    attribute_names = frozenset(field.name for field in dataclasses.fields(cls))
    count = len(input_names)

    # Checking attributes costs more than a small kernel, so operators are kept.
    remembered = functools.lru_cache(maxsize=256, typed=True)(cls)

    def function(*inputs: Any, out: Any = None, **attributes: Any) -> Any:
        if by_position and len(inputs) > count:
            extra = dict(zip(by_position, inputs[count:], strict=False))
            if len(inputs) > len(positional) or extra.keys() & attributes.keys():
                raise wrong_call(f"it got {len(inputs)} arguments by position")
            inputs, attributes = inputs[:count], extra | attributes
        if not attributes.keys() <= attribute_names:
            inputs += tuple(attributes.pop(name) for name in _leading(input_names[len(inputs) :], attributes))
            if skipping := attributes.keys() & input_names[len(inputs) :]:
                raise wrong_call(f"only the last inputs can be left out, and {min(skipping)!r} follows one that is")
            if unknown := attributes.keys() - attribute_names:
                raise wrong_call(f"it got an unexpected {min(unknown)!r}")
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        try:
            # To a cache, -0.0 is 0.0.
            is_minus_zero = any(type(value) is float and repr(value) == "-0.0" for value in attributes.values())
            op = (cls if is_minus_zero else remembered)(**attributes)
        except TypeError:  # a list or an array, which cannot be a key; or an attribute is missing
            try:
                op = cls(**attributes)
            except TypeError as error:
                raise wrong_call(str(error).partition("() ")[2]) from None
        return op(*inputs, out=out)

    def wrong_call(fault: str) -> Error:
        return Error(f"the call is {cls.function_name}{signature}, but {fault}")

    function.__name__ = function.__qualname__ = cls.function_name
    function.__module__, function.__doc__ = "opsmith.ops", cls.__doc__
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.operator = cls  # type: ignore[attr-defined]
    return function if registry.is_built_in(cls) else functools.update_wrapper(_UsersFunction(function), function)


class _UsersFunction(functools.partial[Any]):
    """Pickle would name a plain function, and the `opsmith.ops` of another process may lack that name."""

    operator: type[Operator]

    def __reduce__(self) -> tuple[Any, ...]:
        return function_of, (self.operator,)


def _default(field: dataclasses.Field[Any]) -> Any:
    return Parameter.empty if field.default is dataclasses.MISSING else field.default


def _leading(names: list[str], given: dict[str, Any]) -> list[str]:
    return names[: next((position for position, name in enumerate(names) if name not in given), len(names))]
