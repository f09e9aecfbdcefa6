"""The native loop that runs a model's instructions, and the thread pool that shares each kernel's step out.

i32 opsmith_run(ptr frame, i64 first_instruction)      ptr opsmith_worker(ptr share)
"""

from string import Template

from opsmith.codegen.step_loop import interpreter, layout, machines, marks, pool


def module(architecture: str, threads: bool) -> str:
    numbers = {name: value for name, value in vars(layout).items() if isinstance(value, int)}
    loop = Template(interpreter.IR + pool.IR).substitute(numbers)
    return "\n".join([loop, marks.IR, machines.helpers(architecture), pool.POSIX if threads else pool.NO_THREADS, ""])
