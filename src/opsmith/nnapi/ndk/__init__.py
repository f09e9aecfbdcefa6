"""The NDK's C API over the driver. `libneuralnetworks.so` imports this package, and passes every call to `call`."""

from opsmith.nnapi.ndk import compilations, devices, events, executions, memories, models  # noqa: F401
from opsmith.nnapi.ndk.table import call

__all__ = ["call"]
