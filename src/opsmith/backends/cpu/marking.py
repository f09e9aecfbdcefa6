"""A second copy of a program's instructions, with marks that record events. An untraced run never meets one."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from opsmith.backends import plan
from opsmith.backends.cpu.assembly import Arithmetic, Assembled
from opsmith.backends.cpu.pages import address
from opsmith.backends.plan import Plan
from opsmith.codegen.llvm_ir import stage_name
from opsmith.codegen.step_loop.layout import CALL, CONTEXT_WORDS, COPY, JUMP, MARK
from opsmith.trace.recording.buffer import EXIT, FUNCTION, INFERENCE, OPERATOR
from opsmith.trace.recording.hooks import function_address


@dataclass(frozen=True)
class Marked:
    assembled: Assembled  # Its words begin with the plain program's, so a runner keeps its sizes and its memory.
    address: int  # of its instructions
    context: int  # the words to fill in with the buffer, the clock, the model and the thread


def marked(source: Plan, plain: Assembled, first: int, is_whole: bool, functions: bool) -> Marked:
    """Marks each operator, numbered from `first`, and the inference if it `is_whole`; or else each function."""
    marker = _Marker(source, plain)
    if functions:
        marker.mark_functions()
    else:
        marker.mark_operators(first, is_whole)
    return marker.spliced()


class _Marker(Arithmetic):
    def __init__(self, source: Plan, plain: Assembled) -> None:
        super().__init__(set())
        self.source, self.plain = source, plain
        self.words, self.symbols = plain.words.tolist(), dict(plain.free)
        self.changing.update(plain.capacities)
        self.context = self.new(*[0] * CONTEXT_WORDS)
        self.head: list[list[int]] = []
        # By the plain instruction that they go with.
        self.before: defaultdict[int, list[list[int]]] = defaultdict(list)
        self.after: defaultdict[int, list[list[int]]] = defaultdict(list)
        self.work: defaultdict[int, list[int]] = defaultdict(list)  # the calls and copies of each step, by its id
        for at, what in enumerate(plain.code[:, 0].tolist()):
            if what in (CALL, COPY):
                self.work[id(plain.steps[at])].append(at)

    def mark_operators(self, first: int, is_whole: bool) -> None:
        positions, lifetimes = self.source.notes.usage()
        alive = defaultdict(list)
        for block, (start, end) in enumerate(lifetimes):
            for position in range(start, end + 1):
                alive[position].append(block)
        room = self._rooms()
        for number, (position, scratch) in enumerate(positions, first):
            if work := self.work[id(self.source.steps[position])]:
                self.recent.clear()  # A heap may have grown.
                used, tail = (self._sum([*map(room, blocks)]) for blocks in (alive[position], scratch))
                self._around(work[0], work[-1], OPERATOR, number, used, tail)
        if is_whole:
            self._around_all(INFERENCE, 0)

    def mark_functions(self) -> None:
        loop = function_address("opsmith_run")
        for launch in self.source.launches:
            for stage, at in enumerate(self.work[id(launch)]):
                callee = function_address(stage_name(launch.kernel, stage))
                self._around(at, at, FUNCTION, callee, self.word(loop), self.word(0))
        self._around_all(FUNCTION, loop)

    def spliced(self) -> Marked:
        plain, start = self.plain, self.plain.start
        instructions = plain.code.tolist()
        code = [*instructions[:start], *self.setup, *self.head]
        steps: list[plan.Step | None] = [None] * len(code)
        targets = {}
        for at, step in itertools.zip_longest(range(start, len(instructions)), plain.steps[start:]):
            targets[at] = len(code)
            code += [*self.before[at], instructions[at], *self.after[at]]
            steps += [step] * (len(code) - len(steps))
        for instruction in code:
            if instruction[0] == JUMP:
                instruction[1] = targets[instruction[1]]
        assembled = replace(plain, code=np.array(code, np.int32), words=np.array(self.words, np.int64), steps=steps)
        return Marked(assembled, address(assembled.code), self.context)

    def _rooms(self) -> Callable[[int], int]:
        """Gives the word that holds a block's bytes. One that lies in a heap has all of that."""
        heaps, sizes = dict(self.source.heaps), {slot.block: slot.nbytes for slot in self.source.slots}
        return lambda block: self.plain.capacities[heaps[block]] if block in heaps else self.room(sizes[block])

    def _sum(self, positions: list[int]) -> int:
        total = self.word(0)
        for position in positions:
            total = self.apply("+", position, total)
        return total

    def _around(self, first: int, last: int, kind: int, number: int, used: int, tail: int) -> None:
        enter, leave = (self.record([self.word(it), self.word(number), used, tail]) for it in (kind, kind + EXIT))
        self.before[first] += [*self.body, [MARK, enter, self.context, 0]]
        self.after[last].append([MARK, leave, self.context, 0])
        self.body.clear()

    def _around_all(self, kind: int, number: int) -> None:
        enter, leave = self.new(kind, number, 0, 0), self.new(kind + EXIT, number, 0, 0)
        self.head.append([MARK, enter, self.context, 0])
        self.before[len(self.plain.code) - 1].append([MARK, leave, self.context, 0])
