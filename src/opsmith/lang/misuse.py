"""Catches Python control flow and assignments that look as if they happen when the kernel runs.

The body of a traced loop or `when` executes once, while it is traced. So a `continue` in it, or a plain variable that
it updates, would give code that is valid and wrong. Only a kernel from outside opsmith is watched.
"""

import sys
from types import FrameType
from typing import Any

from opsmith.ir.blame import Line, at
from opsmith.ir.errors import KernelError
from opsmith.ir.types import INT64
from opsmith.lang.indices import Index
from opsmith.lang.program import Instruction, Scope
from opsmith.lang.syntax import block_at
from opsmith.lang.values import Traced


class Watch:
    """Made as a scope opens, and finished once it has closed."""

    def __init__(self, scope: Scope, is_branch: bool) -> None:
        self.scope = scope
        self.frame, is_direct = _authors_frame()
        self.is_branch = is_branch and is_direct  # to the author, the `when` around a tail is one more turn of a loop
        if self.frame is None:
            return
        self.before = dict(self.frame.f_locals)
        scope.line = Line(self.frame.f_code.co_filename, self.frame.f_lineno)
        self.block = block_at(scope.line)
        if self.block.jump:
            complaint = "`break`, `continue` and `return` cannot depend on `lang.when`; put the rest under a `when` too"
            raise KernelError(at(Line(scope.line.file, self.block.jump), complaint))
        if self.block.wrapper:
            raise KernelError(at(scope.line, f"Python sees one turn of a traced loop, so `{self.block.wrapper}` fails"))

    def finish(self) -> None:
        for name, new in dict(self.frame.f_locals).items() if self.frame else ():
            if name in self.before and new is self.before[name]:
                continue
            if self.is_branch and self._is_made_here(new):
                self._confine(new)
            elif name in self.before and name in self.block.lasting:
                complaint = f"`{name}` is assigned in a traced loop or `when`, which Python runs once; use a `lang.var`"
                raise KernelError(at(self.scope.line, complaint))

    def _is_made_here(self, value: Any) -> bool:
        return isinstance(value, Traced | Index) and not any(value is other for other in self.before.values())

    def _confine(self, value: Traced | Index) -> None:
        """The tracer may have moved it out of the scope, where using it would pass unnoticed."""
        if isinstance(value, Traced):
            value.instruction = Instruction("escaped", value.dtype, value.lanes, (), None, 0, self.scope)
        else:
            value.terms = {Instruction("escaped", INT64, 1, (), None, 0, self.scope): 1}


def _authors_frame() -> tuple[FrameType | None, bool]:
    """The frame that is using the language, unless that is opsmith's own; and whether it opened the scope itself."""
    frame: FrameType | None = sys._getframe()
    is_direct = True
    while frame and (module := frame.f_globals.get("__name__", "")).startswith(("opsmith.lang.", "contextlib")):
        frame, is_direct = frame.f_back, is_direct and module != "opsmith.lang.loops"
    return None if module.startswith("opsmith.") else frame, is_direct
