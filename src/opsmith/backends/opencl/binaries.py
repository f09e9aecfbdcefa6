"""Builds kernels, many to a program, since a build costs more than a kernel. The cache keeps the binaries."""

import contextlib
import os
import warnings
from collections.abc import Mapping
from typing import Any

from opsmith.backends.cache import Cache, digest
from opsmith.backends.opencl import driver
from opsmith.backends.opencl.devices import Device
from opsmith.ir.errors import Error

_LONGEST_LOG = 300


class Library:
    """The kernels that one backend has built so far."""

    def __init__(self, device: Device, exact_division: bool) -> None:
        self.device = device
        self.options = ["-cl-std=CL1.2", "-w", "-cl-denorms-are-zero"]  # `cpu` flushes them too
        self.options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * exact_division
        self.programs: dict[str, Any] = {}  # by the name of a kernel in them
        self.failures: dict[str, str] = {}  # likewise, the reasons

    def add(self, modules: Mapping[str, str], cache: Cache) -> None:
        """Each name ends up among the programs or among the failures."""
        names = [name for name in modules if name not in self.programs and name not in self.failures]
        if not names or (failure := self._build(names, modules, cache)) is None:
            return
        if len(names) > 1 and self._compiler_works():
            for half in names[: len(names) // 2], names[len(names) // 2 :]:
                self.add({name: modules[name] for name in half}, cache)
        else:
            self.failures |= dict.fromkeys(names, failure)

    def _build(self, names: list[str], modules: Mapping[str, str], cache: Cache) -> str | None:
        source = "\n".join(modules[name] for name in names)
        forced = os.environ.get("PYOPENCL_BUILD_OPTIONS", "")  # pyopencl adds them to ours
        key, program = digest(source, self.device.identity, forced, *self.options), None
        if binary := cache.read(key):
            with contextlib.suppress(Error):  # a driver may change without saying so
                program = self._program([self.device.handle], [binary])
        if program is None:
            try:
                program = self._program(source)
            except Error as error:
                return _gist(str(error))
            if cache.folder:
                with contextlib.suppress(Error), driver.calling("give a binary"):
                    cache.write(key, program.binaries[0])
                cache.trim()
        self.programs |= dict.fromkeys(names, program)
        return None

    def _compiler_works(self) -> bool:
        """If not, there is no use in looking for the kernel at fault."""
        try:
            self._program("__kernel void nothing(void) {}")
        except Error:
            return False
        return True

    def _program(self, *content: Any) -> Any:
        cl = driver.library()
        with driver.calling("build its kernel"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Program(self.device.context, *content).build(self.options, cache_dir=False)


def _gist(log: str) -> str:
    """The driver's verdict, and the compiler's first complaint."""
    verdict, *lines = log.splitlines()
    complaint = next((line.strip() for line in lines if "error" in line.lower()), "")
    return f"{verdict.partition(' - ')[0]}{'; ' * bool(complaint)}{complaint[:_LONGEST_LOG]}"
