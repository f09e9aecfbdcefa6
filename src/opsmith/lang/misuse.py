"""Catches Python control flow and assignments that look as if they happen when the kernel runs.

The body of a traced loop or `when` executes once, while it is traced. So a `continue` in it, or a plain variable that
it updates, would give code that is valid and wrong. Only a kernel from outside opsmith is watched.
"""

import ast
import functools
import linecache
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from opsmith.ir.blame import Line, at
from opsmith.ir.errors import KernelError
from opsmith.ir.types import INT64
from opsmith.lang.indices import Index
from opsmith.lang.program import Instruction, Scope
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
        if self.is_branch and (jump := _jump_out_of_with(scope.line)):
            complaint = "`break`, `continue` and `return` cannot depend on `lang.when`; put the rest under a `when` too"
            raise KernelError(at(jump, complaint))

    def finish(self) -> None:
        for name, new in dict(self.frame.f_locals).items() if self.frame else ():
            old = self.before.get(name)
            if new is old:
                continue
            if self.is_branch and self._is_made_here(new):
                self._confine(new)
            elif _is_live(old) if self.is_branch else _is_carried(old, new):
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


def _is_live(value: Any) -> bool:
    return isinstance(value, Traced | Index) and all(part.scope.open for part in _instructions(value))


def _is_carried(old: Any, new: Any) -> bool:
    """Whether `new` was computed from `old`, as in `total = total + x[i]`."""
    if isinstance(new, Traced) and isinstance(old, Traced) and _is_live(old):
        return any(part is old.instruction for part in _sources(new.instruction))
    if isinstance(new, Traced) and type(old) in (int, float):
        return any(part.op == "constant" and part.detail == old for part in _sources(new.instruction))
    if isinstance(new, Index) and isinstance(old, Index) and _is_live(old):
        return bool(old.terms) and old.terms.items() <= new.terms.items()
    return False


def _instructions(value: Traced | Index) -> list[Instruction]:
    return [value.instruction] if isinstance(value, Traced) else list(value.terms)


def _sources(result: Instruction) -> Iterator[Instruction]:
    """What a value is computed from, leaving out the addresses that it is loaded from."""
    seen, stack = set(), [result]
    while stack:
        instruction = stack.pop()
        operands = () if instruction.op in ("load", "loop") else instruction.args
        for operand in operands[:1] if instruction.op == "shuffle" else operands:
            if operand not in seen:
                seen.add(operand)
                stack.append(operand)
                yield operand


def _jump_out_of_with(line: Line) -> Line | None:
    number = _jumps("".join(linecache.getlines(line.file))).get(line.number)
    return Line(line.file, number) if number else None


@functools.lru_cache(16)
def _jumps(source: str) -> dict[int, int]:
    """For each line that begins a `with` block, a line that jumps out of it."""

    def jumps(node: ast.AST, in_loop: bool) -> Iterator[int]:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
            yield node.lineno
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            for child in ast.iter_child_nodes(node):
                yield from jumps(child, in_loop or isinstance(node, ast.For | ast.While))

    try:
        blocks = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.With)]
    except SyntaxError:  # the file has changed since it was imported
        return {}
    return {block.lineno: number for block in blocks for number in jumps(block, False)}
