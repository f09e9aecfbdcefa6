"""The deepest that a microcontroller's stack gets during a run, from the unwinding directives in the assembly."""

import functools
import re

_FUNCTION = re.compile(r"^([\w.]+):[^\n]*\n\s*\.fnstart\n(.*?)\.fnend", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"^\s*b\w*(?:\.w)?\s+(?!lr\b)([A-Za-z_][\w.]*)\s*$", re.MULTILINE)
_ELSEWHERE = 64  # bytes allowed for memcpy, or a routine of the compiler's own library


def deepest(assembly: str, entry: str) -> int:
    bodies = dict(_FUNCTION.findall(assembly))

    @functools.cache
    def depth(function: str) -> int:
        if function not in bodies:
            return _ELSEWHERE
        return _frame(bodies[function]) + max(map(depth, _CALL.findall(bodies[function])), default=0)

    return depth(entry)


def _frame(body: str) -> int:
    saved = (it for group in re.findall(r"\.v?save\s+\{(.*?)\}", body) for it in re.findall(r"\w+", group))
    nbytes = sum(8 if register[0] == "d" else 4 for register in saved)
    nbytes += sum(map(int, re.findall(r"\.pad\s+#(\d+)", body)))
    realigned = re.search(r"bfc\s+r4, #0, #(\d+)\s+mov\s+sp, r4", body)
    return nbytes + (1 << int(realigned[1]) if realigned else 0)
