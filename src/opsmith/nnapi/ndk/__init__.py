"""The NDK's C API over the driver. `libneuralnetworks.so` imports this package, and passes every call to `call`.

Libraries that users have built rely on these names, and on `call` taking a function's name and its C arguments.
"""

import ctypes

from opsmith.nnapi import exiting
from opsmith.nnapi.exiting import begin_exit
from opsmith.nnapi.ndk import compilations, devices, events, executions, memories, models  # noqa: F401
from opsmith.nnapi.ndk.table import call

__all__ = ["begin_exit", "call", "call_after_compiling"]


def call_after_compiling(address: int) -> None:
    """`address` is that of a C function with no parameters."""
    exiting.after_compiling.append(ctypes.CFUNCTYPE(None)(address))
