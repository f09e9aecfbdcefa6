"""Finds a backend by its name. Each is imported when it is first asked for."""

import importlib
from collections.abc import Callable

from opsmith.backends.guard import GuardedBackend, guarding
from opsmith.backends.interface import ARM_NN_NAMES, BUILT_IN, Backend, Program, defined
from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph, Node

_CLASSES = {"cpu": ("cpu.backend", "CpuBackend"), "ref": ("ref", "RefBackend")}

installed: dict[str, Callable[[], type[Backend]]] = {}  # what imports each entry point, or raises why it cannot


class Unavailable(Backend):
    """Stands in for a backend that cannot work here. It refuses every node, so its reason goes where refusals go."""

    def __init__(self, name: str, reason: str, deserves_warning: bool = False) -> None:
        vars(self)["name"] = name
        self.reason, self.deserves_warning = reason, deserves_warning

    def refusal(self, node: Node) -> str:
        return f"it is unavailable: {self.reason.splitlines()[0]}"

    def prepare(self, graph: Graph, threads: int) -> Program:
        raise Error(f"the backend {self.name!r} is unavailable: {self.reason}")


def names() -> list[str]:
    """Every known backend, available or not."""
    registry.discover()
    return list(dict.fromkeys([*BUILT_IN, *sorted({*defined, *installed})]))


def named(name: str) -> Backend:
    """The backend of this name or Arm NN name. One that is known but unavailable refuses every node.

    `opencl:` may be followed by a device.
    """
    family, _, device = name.partition(":")
    if ARM_NN_NAMES.get(family, family) == "opencl":
        return _opencl(device or None)
    name = ARM_NN_NAMES.get(name, name)
    if name not in (known := names()):
        raise Error(f"there is no backend {name!r}; the backends are {', '.join(known)}")
    if name in _CLASSES:
        module, attribute = _CLASSES[name]
        backend: Backend = getattr(importlib.import_module(f"opsmith.backends.{module}"), attribute)()
        return backend
    try:
        cls = defined.get(name) or installed[name]()
        with guarding(""):
            return GuardedBackend(cls())
    except Error as error:
        return Unavailable(name, str(error) or "it gave no reason")


def _opencl(device: str | None) -> Backend:
    from opsmith.backends.opencl import OpenCLBackend, devices

    try:
        return OpenCLBackend(device)
    except UnsupportedError as error:
        return Unavailable("opencl", str(error), deserves_warning=not devices.are_turned_off())
