"""Any operator as a layer."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from opsmith.ir.errors import Error
from opsmith.ir.functions import function_of
from opsmith.ir.operator import Operator
from opsmith.nn.module import Module
from opsmith.nn.parameter import Parameter


class Layer(Module):
    """An operator with some arguments bound: `Layer(ops.rms_norm, weight=Parameter((64,)), epsilon=1e-6)`.

    `operator` is a function from `opsmith.ops`, or an `Operator` or its class. A call gives the leading inputs.
    """

    def __init__(self, operator: Callable[..., Any], /, **arguments: Any) -> None:
        if isinstance(operator, Operator):
            arguments = {f.name: getattr(operator, f.name) for f in dataclasses.fields(operator)} | arguments
            operator = type(operator)
        if isinstance(operator, type) and issubclass(operator, Operator):
            operator = function_of(operator)
        if not callable(operator):
            raise Error(f"Layer takes an operator such as ops.rms_norm, not {operator!r}")
        signature = inspect.signature(operator)
        try:
            signature.bind_partial(**arguments)
        except TypeError as fault:
            raise Error(f"Layer: the call is {getattr(operator, '__name__', '')}{signature}, but it {fault}") from None
        self._function = operator
        self._weights = [name for name, item in arguments.items() if isinstance(item, Parameter)]
        self._settings = {name: item for name, item in arguments.items() if name not in self._weights}
        for name in self._weights:
            setattr(self, name, arguments[name])

    def forward(self, *inputs: Any) -> Any:
        return self._function(*inputs, **self._settings, **{name: getattr(self, name) for name in self._weights})
