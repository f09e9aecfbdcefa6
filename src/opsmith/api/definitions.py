"""Takes a user's code to another process: plug-in files, and what is registered onto the user's own operators.

Pickle names a class or a function, and importing its module registers it. But cloudpickle copies one from `__main__`,
which registers nothing. So the registrations are left among the attributes of that class or function. They travel
exactly when it is copied, and plain pickle never meets their lambdas.
"""

import dataclasses
import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from opsmith.api import plugins
from opsmith.backends import interface, tuned
from opsmith.ir import registry
from opsmith.ir.operator import Operator, attribute_types
from opsmith.ops.quantized.node import forms, integer_form

# An operator, a backend's name (None for an integer form), the function, and the other arguments of `tuned`.
Registration = tuple[type[Operator], str | None, Callable[..., Any], dict[str, Any]]

_CARRIED = "_opsmith_registrations"
_brought: dict[str, type[Operator]] = {}  # by name, the operators that pickles have registered


def needed(classes: Iterable[type]) -> dict[str, Any]:
    """What `register` needs in another process, for these classes to work there as they do here."""
    own = _users_classes(classes)
    homes = dict.fromkeys(map(registry.home, own))
    carriers: dict[Any, list[Registration]] = {}
    imports: dict[str, None] = {}
    for cls in (cls for cls in own if issubclass(cls, Operator)):
        if _is_scripted(cls):
            _resolve_annotations(cls)
        for registration in _registrations(cls):
            function = registration[2]
            homes[home := registry.home(function)] = None
            if _is_scripted(cls) or home == cls.__module__:
                carriers.setdefault(cls, []).append(registration)
            elif home == "__main__":
                carriers.setdefault(function, []).append(registration)
            else:
                imports[home] = None
    for carrier, registrations in carriers.items():
        setattr(carrier, _CARRIED, registrations)
    return {
        "files": [source for module, source in plugins.sources.items() if module in homes],
        "imports": list(imports),
        "carriers": list(carriers),
        "named": [cls for cls in own if cls in (*registry.operators.values(), *interface.defined.values())],
    }


def register(definitions: Mapping[str, Any]) -> None:
    """Only what this process lacks, so that any number of pickles may bring the same.

    A name that an earlier pickle brought goes to the latest one, since its sender may have defined the operator anew.
    """
    for module in definitions["imports"]:
        importlib.import_module(module)
    for cls in definitions["named"]:
        if issubclass(cls, Operator):
            holder = registry.operators.get(cls.function_name, Operator)
            if registry.is_built_in(holder) or holder is _brought.get(cls.function_name):
                registry.add_operator(cls)
                _brought[cls.function_name] = cls
        else:
            interface.defined.setdefault(cls.name, cls)
    carried = [it for carrier in definitions["carriers"] for it in vars(carrier).get(_CARRIED, ())]
    present = [_identity(it) for cls in {it[0] for it in carried} for it in _registrations(cls)]
    for cls, backend, function, options in (it for it in carried if _identity(it) not in present):
        (tuned.tuned(backend, cls, **options) if backend else integer_form(cls))(function)


def _users_classes(classes: Iterable[type]) -> list[type]:
    """With their bases, and the operators that their code may look up by name, as in `ops.my_norm(x)`."""
    found: dict[type, None] = {}
    waiting = list(dict.fromkeys(classes))
    while waiting:
        for cls in waiting.pop().__mro__:
            if cls not in found and not registry.is_built_in(cls):
                found[cls] = None
                if issubclass(cls, Operator):
                    names = _names([*vars(cls).values(), *(it[2] for it in _registrations(cls))])
                    waiting += [it for name, it in registry.operators.items() if name in names]
    return list(found)


def _names(members: Iterable[object]) -> set[str]:
    """Those that the functions among `members` mention, and the functions that they call in their own module."""
    names: set[str] = set()
    waiting = [(it.__code__, it.__globals__) for it in members if isinstance(it, FunctionType)]
    seen: set[CodeType] = set()
    while waiting:
        code, scope = waiting.pop()
        if code not in seen:
            seen.add(code)
            names.update(code.co_names)
            called = (it for it in map(scope.get, code.co_names) if isinstance(it, FunctionType))
            waiting += [(it.__code__, scope) for it in called if it.__module__ == scope.get("__name__")]
            waiting += [(it, scope) for it in code.co_consts if isinstance(it, CodeType)]
    return names


def _registrations(cls: type[Operator]) -> Iterator[Registration]:
    """The earliest first."""
    for (backend, owner), choices in list(tuned.registered.items()):
        for found in reversed(choices) if owner is cls else ():
            options = dict(vars(found))
            yield cls, backend, options.pop("kernel"), options
    for form in reversed(forms.get(cls, ())):
        yield cls, None, form, {}


def _identity(registration: Registration) -> tuple[object, ...]:
    """Each copy of a function is a new object, with equal code."""
    cls, backend, function, _ = registration
    return cls, backend, getattr(function, "__code__", type(function))


def _is_scripted(cls: type) -> bool:
    return cls.__module__ == "__main__" or "<locals>" in cls.__qualname__


def _resolve_annotations(cls: type[Operator]) -> None:
    """One that is a string names things in this script, which another process does not have."""
    types, declared = attribute_types(cls), vars(cls).get("__annotations__", {})
    for field in dataclasses.fields(cls):
        if field.name in declared:
            field.type = declared[field.name] = types[field.name]
