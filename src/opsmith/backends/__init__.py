"""The backends, by name. Each is imported when it is first asked for."""

import importlib

from opsmith.backends.interface import Backend
from opsmith.ir.errors import Error

_BUILT_IN = {"cpu": ("cpu.backend", "CpuBackend"), "ref": ("ref", "RefBackend")}


def named(name: str) -> Backend:
    if name not in _BUILT_IN:
        raise Error(f"there is no backend {name!r}; the backends are {', '.join(_BUILT_IN)}")
    module, cls = _BUILT_IN[name]
    backend: Backend = getattr(importlib.import_module(f"{__name__}.{module}"), cls)()
    return backend
