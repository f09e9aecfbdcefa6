"""Compilations, and the bursts that belong to one."""

import ctypes
import math
import os
import threading
import time
from dataclasses import replace

from opsmith.ir.errors import Error
from opsmith.nnapi import model as plain
from opsmith.nnapi.caching import TOKEN_BYTES
from opsmith.nnapi.codes import Version
from opsmith.nnapi.driver import Driver, Preference, Priority
from opsmith.nnapi.ends import End
from opsmith.nnapi.ndk.devices import chosen_device, the_device
from opsmith.nnapi.ndk.models import Model
from opsmith.nnapi.ndk.results import bad_state
from opsmith.nnapi.ndk.table import exported, freed
from opsmith.nnapi.prepared import PreparedModel
from opsmith.nnapi.status import DriverError

PRIORITIES = {90: Priority.LOW, 100: Priority.MEDIUM, 110: Priority.HIGH}
_CACHE_LINE = 64


class Compilation:
    def __init__(self, model: plain.Model, driver: Driver, names_device: bool) -> None:
        # Relaxing is only a permission, so Android's runtime keeps it from a driver that is too old to know of it.
        self.model = replace(model, relaxed=False) if driver.version < Version.V1_1 else model
        self.driver, self.names_device = driver, names_device
        self.preference, self.priority, self.timeout = Preference.FAST_SINGLE_ANSWER, Priority.MEDIUM, math.inf
        self.cache: str | None = None
        self.token: bytes | None = None
        self.is_open = True
        self.prepared: PreparedModel | None = None

    def check_open(self) -> None:
        if not self.is_open:
            raise bad_state("the compilation is finished, so it cannot change")

    def check_names_device(self) -> None:
        if not self.names_device:
            raise Error("timing and timeouts need a compilation from ANeuralNetworksCompilation_createForDevices")

    def finished(self) -> PreparedModel:
        if self.prepared is None:
            raise bad_state(f"the compilation {'is not finished' if self.is_open else 'failed'}")
        return self.prepared


class Burst:
    def __init__(self, compilation: Compilation) -> None:
        self.prepared, self.lock = compilation.finished(), threading.Lock()


def timeout_seconds(nanoseconds: int) -> float:
    return nanoseconds / 1e9 or math.inf


def end_at(ends: list[End], index: int) -> End:
    if not 0 <= index < len(ends):
        raise Error(f"there is no {'output' if ends[0].is_output else 'input'} {index}: the model has {len(ends)}")
    return ends[index]


@exported("Compilation_create(Model* model) -> Compilation* compilation")
def create(model: Model) -> Compilation:
    return Compilation(model.finished(), the_device().fallback, names_device=False)


@exported(
    "Compilation_createForDevices(Model* model, const Device* const* devices, uint32_t numDevices)"
    " -> Compilation* compilation"
)
def create_for_devices(model: Model, devices: int, count: int) -> Compilation:
    device = chosen_device(devices, count)
    return Compilation(model.finished(), device.driver, names_device=True)


@exported("Compilation_setPreference(Compilation* compilation, int32_t preference)")
def set_preference(compilation: Compilation, preference: int) -> None:
    compilation.check_open()
    if preference not in list(Preference):
        raise Error(f"the preference must be 0, 1 or 2, but is {preference}")
    compilation.preference = Preference(preference)


@exported("Compilation_setPriority(Compilation* compilation, int priority)")
def set_priority(compilation: Compilation, priority: int) -> None:
    compilation.check_open()
    if priority not in PRIORITIES:
        raise Error(f"the priority must be 90, 100 or 110, but is {priority}")
    compilation.priority = PRIORITIES[priority]


@exported("Compilation_setCaching(Compilation* compilation, const char* cacheDir, const uint8_t* token)")
def set_caching(compilation: Compilation, folder: int, token: int) -> None:
    compilation.check_open()
    compilation.cache, compilation.token = os.fsdecode(ctypes.string_at(folder)), ctypes.string_at(token, TOKEN_BYTES)


@exported("Compilation_setTimeout(Compilation* compilation, uint64_t duration)")
def set_timeout(compilation: Compilation, duration: int) -> None:
    compilation.check_open()
    compilation.check_names_device()
    compilation.timeout = timeout_seconds(duration)


@exported("Compilation_finish(Compilation* compilation)")
def finish(it: Compilation) -> None:
    """The model is at hand, so the cache is checked against it, and a token that is used again does no harm."""
    it.check_open()
    it.is_open, deadline = False, time.monotonic() + it.timeout
    try:
        it.prepared = it.driver.prepare(
            it.model, preference=it.preference, priority=it.priority, deadline=deadline, cache=it.cache, token=it.token
        )
    except DriverError as error:
        if error.is_unsupported and it.names_device:
            raise Error(str(error)) from error  # Android blames the choice of devices
        raise


def _export_preference(side: str, quality: str, preferred: int) -> None:
    @exported(
        f"Compilation_getPreferredMemory{quality}For{side}(const Compilation* compilation, uint32_t index)"
        f" -> uint32_t {quality.lower()}"
    )
    def preference(compilation: Compilation, index: int) -> int:
        prepared = compilation.finished()
        end_at(prepared._inputs if side == "Input" else prepared._outputs, index)
        return preferred


for _side in "Input", "Output":
    _export_preference(_side, "Alignment", _CACHE_LINE)
    _export_preference(_side, "Padding", 1)  # no kernel passes the end of a buffer
freed("Compilation", "compilation")
exported("Burst_create(Compilation* compilation) -> Burst* burst")(Burst)
freed("Burst", "burst")
