"""Finds the OpenCL devices, and asks each what it can do."""

import functools
import os
import re
import sys
import threading
from dataclasses import dataclass
from typing import Any

from opsmith.backends.opencl import driver
from opsmith.ir.errors import Error, UnsupportedError, warn
from opsmith.lang.devices import Device as Facts

VARIABLE = "OPSMITH_OPENCL_DEVICE"
_KINDS = ("gpu", "accelerator", "cpu")  # in order of preference
_NO_PLATFORM, _NO_DEVICE = -1001, -1  # the driver's codes
_starting = threading.Lock()  # Threads that compile at once must agree on each device, and on its context.


@dataclass(frozen=True)
class Limits:
    """What the host's side needs to know. Kernels get `Facts`."""

    buffer_bytes: int
    memory_bytes: int
    argument_bytes: int  # of all of a kernel's arguments
    pointer_bytes: int
    local_bytes: int  # even if that memory is only emulated
    shares_memory: bool  # with the host


class Device:
    """There is one for each device, whose context all models share."""

    _context: Any = None

    def __init__(self, number: int, handle: Any) -> None:
        cl = driver.library()
        self.number, self.handle = number, handle
        self.name, self.platform = _name(handle), handle.platform.name.strip()
        self.driver = handle.driver_version.strip()
        self.kind = next((kind for kind in _KINDS if handle.type & getattr(cl.device_type, kind.upper())), "custom")
        self.identity = "\n".join([self.platform, handle.platform.version, self.name, handle.version, self.driver])
        self.flaw = _flaw(handle)
        self.limits = Limits(
            buffer_bytes=handle.max_mem_alloc_size,
            memory_bytes=handle.global_mem_size,
            argument_bytes=handle.max_parameter_size,
            pointer_bytes=handle.address_bits // 8,
            local_bytes=handle.local_mem_size,
            shares_memory=_shares_memory(handle),
        )
        extensions, floats = handle.extensions.split(), handle.single_fp_config
        self.facts = Facts(
            is_processor=self.kind == "cpu",
            vector_lanes=max(handle.native_vector_width_float, 1),
            units=handle.max_compute_units,
            group_size=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            local_bytes=handle.local_mem_size if handle.local_mem_type == cl.device_local_mem_type.LOCAL else 0,
            doubles="cl_khr_fp64" in extensions,
            halves="cl_khr_fp16" in extensions,
            fused_multiply=bool(floats & cl.device_fp_config.FMA),
            exact_division=bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        )

    def __str__(self) -> str:
        kind = self.kind.upper() if self.kind in ("cpu", "gpu") else self.kind
        return f"{self.name} ({kind}; {self.platform} {self.driver})"

    @property
    def context(self) -> Any:
        if self._context is None:
            with _starting:
                self._context = self._context or driver.library().Context([self.handle])
        return self._context

    def queue(self, is_timed: bool = False) -> Any:
        cl = driver.library()
        properties = cl.command_queue_properties.PROFILING_ENABLE if is_timed else 0
        return cl.CommandQueue(self.context, properties=properties)


def are_turned_off() -> bool:
    return os.environ.get(VARIABLE, "").strip().lower() == "none"


def devices() -> list[Device]:
    if are_turned_off():
        raise UnsupportedError(f"it is turned off by {VARIABLE}=none")
    with driver.calling("list its devices"), _starting:
        return _found()


def choose(wanted: int | str | None) -> Device:
    """By number, kind or a part of its name. By default, the environment's choice, or else the first GPU."""
    if isinstance(wanted, bool) or not isinstance(wanted, int | str | None):
        raise Error(f"an OpenCL device is given by its number, its kind or a part of its name, not by {wanted!r}")
    text = (os.environ.get(VARIABLE, "") if wanted is None else str(wanted)).strip()
    try:
        found = devices()
        matching = [device for device in found if _matches(device, text.lower())]
        if not matching:
            asked = f"{VARIABLE}={text}" if wanted is None else repr(wanted)
            listing = "; ".join(f"opencl:{device.number}, {device}" for device in found)
            raise Error(f"no OpenCL device matches {asked}; there {'is' if len(found) == 1 else 'are'} {listing}")
        best = min(matching, key=lambda device: (bool(device.flaw), (*_KINDS, "custom").index(device.kind)))
        if best.flaw:
            raise Error(f"{best} cannot be used: {best.flaw}")
        with driver.calling(f"open {best.name}"):
            _ = best.context
    except Error as error:
        raise UnsupportedError(str(error)) from None
    return best


@functools.cache
def _found() -> list[Device]:
    cl = driver.library()

    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        if error.code != _NO_PLATFORM:
            raise
        platforms = []
    if not platforms:
        raise UnsupportedError("no OpenCL driver is installed")
    found: list[Device] = []
    faults = []
    for platform in platforms:  # A stale driver, or one too old for these questions, must not hide the others.
        try:
            found += [Device(number, handle) for number, handle in enumerate(platform.get_devices(), len(found))]
        except cl.Error as error:
            faults += [] if error.code == _NO_DEVICE else [f"the driver {platform.name!r} failed: {error}"]
    if not found:
        names = ", ".join(platform.name for platform in platforms)
        raise UnsupportedError("; ".join([f"the OpenCL drivers found no device: {names}", *faults]))
    for fault in faults:
        warn(f"some OpenCL devices may be missing, since {fault}")
    return found


def _matches(device: Device, text: str) -> bool:
    if re.fullmatch(r"-?\d{1,2}", text):  # A longer number is a part of a name, such as 4090.
        return text == str(device.number)
    return text == device.kind if text in _KINDS else text in f"{device.name}\n{device.platform}".lower()


def _name(handle: Any) -> str:
    """Every Adreno is called "QUALCOMM Adreno(TM)", and only its version goes on: "OpenCL 2.0 Adreno(TM) 640"."""
    words, version = handle.name.split(), handle.version.split()
    return " ".join(words + version[3:] if words[-1:] == version[2:3] else words)


def _flaw(handle: Any) -> str | None:
    version = re.match(r"OpenCL (\d+)\.(\d+)", handle.version)
    if not version or tuple(map(int, version.groups())) < (1, 2):
        return f"it has {handle.version.strip()}, and 1.2 is needed"
    if not handle.available or not handle.compiler_available:
        return "it has no compiler" if handle.available else "its driver says that it is not available"
    if handle.profile == "EMBEDDED_PROFILE" and "cles_khr_int64" not in handle.extensions.split():
        return "it has no 64-bit integers"
    if bool(handle.endian_little) != (sys.byteorder == "little"):
        return "its byte order is not the host's"
    return None


def _shares_memory(handle: Any) -> bool:
    try:
        return bool(handle.host_unified_memory)
    except driver.library().Error:  # OpenCL 2 deprecated the question
        return False
