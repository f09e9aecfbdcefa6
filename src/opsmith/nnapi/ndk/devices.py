"""The one device, which the environment configures."""

import ctypes
import os
import threading
from importlib import metadata

from opsmith.api.compiling import DEFAULT_BACKENDS
from opsmith.api.plugins import load_plugin
from opsmith.backends.catalogue import Unavailable
from opsmith.ir.errors import Error
from opsmith.nnapi.codes import Version
from opsmith.nnapi.driver import Driver
from opsmith.nnapi.ndk.results import Code, CodedError
from opsmith.nnapi.ndk.table import exported, find_all, handle_for

FEATURE_LEVELS = {Version.V1_0: 27, Version.V1_1: 28, Version.V1_2: 29, Version.V1_3: 30, Version.AIDL: 1000007}
_CPU, _GPU = 2, 3
_VARIABLES = (
    "OPSMITH_NNAPI_HAL",
    "OPSMITH_NNAPI_BACKENDS",
    "OPSMITH_NNAPI_THREADS",
    "OPSMITH_NNAPI_FLOAT16",
    "OPSMITH_NNAPI_PLUGINS",
)


class Device:
    def __init__(self) -> None:
        version, backends, threads, float16, plugins = (os.environ.get(name, "") for name in _VARIABLES)
        if threads and not threads.isdecimal():
            raise Error(f"OPSMITH_NNAPI_THREADS must be a whole number, not {threads!r}")
        if float16 not in ("", "0", "1"):
            raise Error(f"OPSMITH_NNAPI_FLOAT16 must be 0 or 1, not {float16!r}")
        for path in filter(None, plugins.split(os.pathsep)):
            load_plugin(path)
        names = [name.strip() for name in backends.split(",")] if backends else DEFAULT_BACKENDS
        count, is_half = int(threads) if threads else None, float16 == "1"
        self.driver = Driver(version or Version.V1_3, backends=names, threads=count, float16=is_half)
        # Where a client names no device, Android's runtime also runs the operations that came after the driver.
        self.fallback = Driver(version or Version.AIDL, backends=self.driver._backends, threads=count, float16=is_half)
        self.name = ctypes.create_string_buffer(b"opsmith")
        self.version = ctypes.create_string_buffer(_version().encode())
        self.handle = handle_for(self)


_made: list[Device] = []
_lock = threading.Lock()


def _version() -> str:
    try:
        return metadata.version("opsmith")
    except metadata.PackageNotFoundError:  # it was found through PYTHONPATH
        return "unknown"


def the_device() -> Device:
    with _lock:
        if not _made:
            try:
                _made.append(Device())
            except Error as error:
                raise CodedError(Code.UNAVAILABLE_DEVICE, f"with these OPSMITH_NNAPI_ variables, {error}") from error
    return _made[0]


def chosen_device(devices: int, count: int) -> Device:
    if len(found := find_all(devices, count, "Device")) != 1:
        raise Error(f"the list must hold the one device once, but has {count} items")
    return found[0]


@exported("_getDeviceCount() -> uint32_t numDevices")
def count() -> int:
    return 1


@exported("_getDevice(uint32_t devIndex) -> Device* device")
def get(index: int) -> int:
    if index:
        raise Error(f"there is no device {index}: there is only device 0")
    return the_device().handle


@exported("Device_getName(const Device* device) -> const char* name")
def name(device: Device) -> int:
    return ctypes.addressof(device.name)


@exported("Device_getVersion(const Device* device) -> const char* version")
def version(device: Device) -> int:
    return ctypes.addressof(device.version)


@exported("Device_getType(const Device* device) -> int32_t type")
def kind(device: Device) -> int:
    first = next(backend for backend in device.driver._backends if not isinstance(backend, Unavailable))
    return _GPU if first.name == "opencl" else _CPU


@exported("Device_getFeatureLevel(const Device* device) -> int64_t featureLevel")
def feature_level(device: Device) -> int:
    return FEATURE_LEVELS[device.driver.version]


@exported("Device_wait(const Device* device)")
def wait(device: Device) -> None:
    """It lives in this process, so it is always ready."""
