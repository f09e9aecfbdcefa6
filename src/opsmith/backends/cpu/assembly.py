"""Turns a plan into instructions for the step loop, so that even a change of shape is worked out natively.

The first part of the code computes all that follows from the inputs' shapes, and runs when those change. The second
is the run itself, and computes what depends on run-time sizes where that is needed.
"""

import functools
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.backends import plan
from opsmith.backends.plan import Argument, Plan
from opsmith.codegen.step_loop.layout import (
    ADD,
    CALL,
    COPY,
    DIVIDE,
    END,
    JUMP,
    LOAD,
    MAX,
    MIN,
    MULTIPLY,
    REQUIRE,
    UNLESS_ONE,
)
from opsmith.ir import dims
from opsmith.ir.dims import Atom, Dim, Expr, Shape
from opsmith.ir.errors import Error
from opsmith.ir.types import Array
from opsmith.lang.storage import ALIGNMENT
from opsmith.passes.memory import Slot

TOO_LARGE = "the tensors are too large to address"
CYCLES_PER_PIECE = 4000  # less work than this is not worth handing to another thread
_CODES = {"+": ADD, "*": MULTIPLY, "//": DIVIDE, "min": MIN, "max": MAX, "broadcast": UNLESS_ONE}
_FOLDS: dict[str, Callable[[int, int], int]] = {"+": int.__add__, "*": int.__mul__, **dims.FUNCTIONS}


@dataclass(frozen=True)
class Assembled:
    """Apart from `code`, `words` and `start`, its numbers are positions among the words."""

    code: Array
    words: Array  # as they are at first; each runner has its own
    start: int  # the second part's first instruction
    steps: list[plan.Step | None]  # for each instruction, what it belongs to
    free: dict[str, int]  # the sizes to fill in before the first part
    symbols: dict[str, int]  # those, and the sizes that a run measures
    ticket: int
    arena_bytes: int
    most_pieces: int
    shapes: list[list[int]]  # of the outputs
    capacities: list[int]  # of the heaps


def assemble(source: Plan, shapes: Sequence[Shape], first_heap: int, function: Callable[[str, int], int]) -> Assembled:
    """`shapes` are the outputs', and `function` gives the address of a kernel's stage."""
    return _Assembler(source, first_heap, function).assembled(shapes)


class Arithmetic:
    """Gives each size a word, and the instructions that fill it in."""

    def __init__(self, changing: set[str]) -> None:
        self.words: list[int] = []
        self.setup: list[list[int]] = []
        self.body: list[list[int]] = []
        self.symbols = {name: self.new() for name in sorted(changing)}
        self.changing = set(self.symbols.values())  # the words that a run writes
        self.constants: dict[int, int] = {}
        # What has been computed: for good, and since run-time sizes last changed.
        self.settled: dict[object, int] = {}
        self.recent: dict[object, int] = {}
        self.known = ChainMap(self.settled, self.recent)

    def new(self, *values: int) -> int:
        self.words += values or (0,)
        return len(self.words) - max(len(values), 1)

    def word(self, size: Dim) -> int:
        if (known := self.known.get(size)) is not None:
            return known
        if not isinstance(size, Expr):
            self.constants[position := self.new(size)] = size
            return self._remember(size, position)
        for part in dims.inner_first(size, self.known):
            self._polynomial(part)
        return self.word(size)

    def apply(self, function: str, a: int, b: int) -> int:
        if a in self.constants and b in self.constants:
            return self.word(_FOLDS[function](self.constants[a], self.constants[b]))
        neutral = {"+": 0, "*": 1, "//": 1}.get(function)
        if neutral is not None and self.constants.get(b) == neutral:
            return a
        if (known := self.known.get((function, a, b))) is not None:
            return known
        result = self.new()
        if a in self.changing or b in self.changing:
            self.changing.add(result)
        (self.body if result in self.changing else self.setup).append([_CODES[function], result, a, b])
        return self._remember((function, a, b), result)

    def record(self, fields: Sequence[int]) -> int:
        """Neighbouring words that hold the same as these."""
        start = self.new(*(self.constants.get(field, 0) for field in fields))
        for position, field in enumerate(fields, start):
            if field not in self.constants:
                (self.body if field in self.changing else self.setup).append([ADD, position, field, self.word(0)])
        return start

    def room(self, nbytes: Dim) -> int:
        """What a block takes of the arena. In a branch that will not be taken, a size may be negative."""
        padded = self.apply("+", self.apply("max", self.word(nbytes), self.word(0)), self.word(ALIGNMENT - 1))
        return self.apply("*", self.apply("//", padded, self.word(ALIGNMENT)), self.word(ALIGNMENT))

    def locate(self, slots: Sequence[Slot]) -> tuple[dict[int, int], int]:
        """As `passes.memory.locate`."""
        offsets: dict[int, int] = {}
        ends: dict[int, int] = {}
        for slot in slots:
            offsets[slot.block] = self.highest([ends[lower] for lower in slot.above])
            ends[slot.block] = self.apply("+", self.room(slot.nbytes), offsets[slot.block])
        covered = {lower for slot in slots for lower in slot.above}
        return offsets, self.highest([end for block, end in ends.items() if block not in covered])

    def highest(self, positions: Sequence[int]) -> int:
        distinct = list(dict.fromkeys(positions)) or [self.word(0)]
        return functools.reduce(functools.partial(self.apply, "max"), distinct)

    def _polynomial(self, size: Expr) -> None:
        terms = (
            functools.reduce(functools.partial(self.apply, "*"), [*map(self._atom, monomial), self.word(coefficient)])
            for monomial, coefficient in size.terms
        )
        self._remember(size, functools.reduce(functools.partial(self.apply, "+"), terms))

    def _atom(self, atom: Atom) -> int:
        if not isinstance(atom, str):
            return self.apply(atom[0], self.word(atom[1]), self.word(atom[2]))
        if atom not in self.symbols:
            self.symbols[atom] = self.new()
        return self.symbols[atom]

    def _remember(self, key: object, position: int) -> int:
        (self.recent if position in self.changing else self.settled)[key] = position
        return position


class _Assembler(Arithmetic):
    def __init__(self, source: Plan, first_heap: int, function: Callable[[str, int], int]) -> None:
        loaded = {step.name for step in source.steps if isinstance(step, plan.Load)}
        assigned = {name for step in source.steps if isinstance(step, plan.Assign) for name, _ in step.sizes}
        super().__init__({*loaded, *assigned, str(dims.TICKET)})
        self.source, self.first_heap, self.function = source, first_heap, function
        self.heaps = dict(source.heaps)
        self.capacities = [self.new() for _ in set(self.heaps.values())]
        self.offsets: dict[int, int] = {}
        self.most_pieces = self.word(1)
        self.labels: dict[int, int] = {}

    def assembled(self, shapes: Sequence[Shape]) -> Assembled:
        self.offsets, arena_bytes = self.locate(self.source.slots)
        owners: list[plan.Step | None] = []
        for step in self.source.steps:
            self._add(step)
            owners += [step] * (len(self.body) - len(owners))
        results = [list(map(self.word, shape)) for shape in shapes]
        start = len(self.setup) + 1
        for instruction in self.body:
            if instruction[0] == JUMP:
                instruction[1] = start + self.labels[instruction[1]]
        try:
            words = np.array(self.words, np.int64)
        except OverflowError:
            raise Error(TOO_LARGE) from None
        return Assembled(
            code=np.array([*self.setup, [END, 0, 0, 0], *self.body, [END, 0, 0, 0]], np.int32),
            words=words,
            start=start,
            steps=[*[None] * start, *owners, *[None] * (len(self.body) - len(owners))],
            free={name: position for name, position in self.symbols.items() if position not in self.changing},
            symbols=self.symbols,
            ticket=self.symbols[str(dims.TICKET)],
            arena_bytes=arena_bytes,
            most_pieces=self.most_pieces,
            shapes=results,
            capacities=self.capacities,
        )

    def _add(self, step: plan.Step) -> None:
        match step:
            case plan.Launch():
                self._launch(step)
            case plan.Load(name, source):
                self.body.append([LOAD, self.symbols[name], self.record(self._address(source)), 0])
                self.body.append([REQUIRE, 0, self.symbols[name], self.word(0)])
            case plan.Assign(sizes):
                # Through a record, so that no new value is computed from another.
                staged = self.record([self.word(size) for _, size in sizes])
                for position, (name, _) in enumerate(sizes, staged):
                    self.body.append([ADD, self.symbols[name], position, self.word(0)])
                self.recent.clear()
            case plan.Require(_, condition):
                left, right = self.word(condition.left), self.word(condition.right)
                self.body.append([REQUIRE, int(condition.exact), left, right])
            case plan.Reserve(block, nbytes):
                self.body.append([REQUIRE, 0, self.capacities[self.heaps[block]], self.word(nbytes)])
            case plan.Copy(destination, source, nbytes):
                ends = (self.record(self._address(argument)) for argument in (destination, source))
                self.body.append([COPY, *ends, self.word(nbytes)])
            case plan.Label(number):
                self.labels[number] = len(self.body)
                self.recent.clear()
            case plan.Jump(label, left, right):
                self.body.append([JUMP, label, self.word(left), self.word(right)])

    def _launch(self, launch: plan.Launch) -> None:
        arguments = self.record([field for argument in launch.arguments for field in self._address(argument)])
        cycles = self.apply("//", self.word(launch.cycles), self.word(len(launch.tasks)))
        for stage, count in enumerate(launch.tasks):
            pieces = self.apply("min", self.word(count), self.apply("//", cycles, self.word(CYCLES_PER_PIECE)))
            likely = min(dims.typical(count), dims.typical(launch.cycles) // len(launch.tasks) // CYCLES_PER_PIECE)
            self.most_pieces = self.highest(
                [self.most_pieces, self.word(likely) if pieces in self.changing else pieces]
            )
            fields = [self.word(self.function(launch.kernel, stage)), self.word(0), self.word(count), pieces, cycles]
            call = self.record(fields)
            self.words[call + 1] = arguments - call
            self.body.append([CALL, call, 0, 0])

    def _address(self, argument: Argument) -> list[int]:
        offset = self.word(argument.offset)
        if argument.block in self.heaps:
            return [self.word(self.first_heap + self.heaps[argument.block]), offset]
        start = self.word(0) if argument.block is None else self.offsets[argument.block]
        return [self.word(argument.base), self.apply("+", start, offset)]
