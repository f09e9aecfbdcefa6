"""The native loop that runs a model's instructions, and the thread pool that shares each kernel's step out.

i32 opsmith_run(ptr frame, i64 first_instruction)      ptr opsmith_worker(ptr share)
"""

from string import Template

from opsmith.codegen.step_loop import interpreter, layout, machines, marks, pool


def with_layout(text: str) -> str:
    """Fills in the names of `layout.py` that follow a `$`."""
    return Template(text).substitute({name: value for name, value in vars(layout).items() if isinstance(value, int)})


def module(architecture: str, on_windows: bool) -> str:
    loop = with_layout(interpreter.IR + interpreter.FLOOR_DIVIDE + pool.IR)
    return "\n".join([loop, marks.IR, machines.helpers(architecture), pool.WINDOWS if on_windows else pool.POSIX, ""])
