"""Every operator as a function, such as `ops.softmax(x, axis=-1)`: eager on arrays, and a new node on graph values.

Every module in this folder is imported, so a new file needs no mention anywhere. Users' operators appear here too.
"""

import importlib as _importlib
import pkgutil as _pkgutil
from collections.abc import Callable as _Callable
from typing import Any as _Any

from opsmith.ir import registry as _registry
from opsmith.ir.functions import function_of as _function_of

_modules = [module.name for module in _pkgutil.iter_modules(__path__)]
for _name in _modules:
    _importlib.import_module(f"{__name__}.{_name}")
for _name in _modules:
    del globals()[_name]  # `ops.softmax` is the function, not the module that defines it


def __getattr__(name: str) -> _Callable[..., _Any]:
    if (cls := _registry.find(name)) is None:
        raise AttributeError(f"there is no operator {name!r}{_registry.suggestion(name)}")
    return _function_of(cls)


def __dir__() -> list[str]:
    _registry.discover()
    return sorted(_registry.operators)
