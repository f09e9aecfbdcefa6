"""The NDK's C API over the driver. `libneuralnetworks.so` imports this package, and passes every call to `call`.

Libraries that users have built rely on these two names, and on `call` taking a function's name and its C arguments.
"""

import opsmith.codegen.llvm  # noqa: F401 (LLVM's destructors must be registered before the library's exit handler)
from opsmith.nnapi.exiting import begin_exit
from opsmith.nnapi.ndk import compilations, devices, events, executions, memories, models  # noqa: F401
from opsmith.nnapi.ndk.table import call

__all__ = ["begin_exit", "call"]
