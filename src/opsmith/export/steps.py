"""Turns a plan's steps into calls. Arguments that are constant lie in read-only tables, so they cost no RAM."""

from collections.abc import Sequence

from opsmith.backends import plan
from opsmith.backends.cpu.assembly import CYCLES_PER_PIECE
from opsmith.backends.plan import NO_BASE, Argument, Plan
from opsmith.codegen.llvm_ir import stage_name
from opsmith.export.arena import Arena
from opsmith.export.code import Function
from opsmith.export.interface import Interface, Status
from opsmith.export.marks import Marks
from opsmith.export.sizes import Sizes
from opsmith.ir.conditions import Rule
from opsmith.ir.graph import listed
from opsmith.ir.measures import NEGATIVE

SHARED = "ptr %context, ptr %bases, ptr %sizes"  # the parameters of every function that a run calls
POOL = NO_BASE  # no memory is found through this base, so it holds the pool while a run has that
_LINES = 400  # in a function, roughly: LLVM's time grows faster than a function's length


class Steps:
    def __init__(self, source: Plan, interface: Interface, arena: Arena, marks: Marks) -> None:
        self.source, self.interface, self.marks = source, interface, marks
        self.sizes = Sizes(source, interface.threads)
        self.offsets, self.planned = self.sizes.locate(arena.slots)
        self.heaps = dict(source.heaps)
        self.capacities = [self.sizes.new() for _ in arena.capacities]
        self.top = self.sizes.new()  # where the heaps end
        self.parts: list[str] = []  # functions and tables
        self.complaints: list[str] = []  # from Status.FIRST_NODE_ERROR on
        self._tables: dict[str, str] = {}

    def function(self, name: str | None = None) -> Function:
        return Function(self.interface, name or f"part.{len(self.parts)}", SHARED)

    def write_steps(self) -> None:
        """Defines `@all.steps`. Jumps stay there, and the steps between them go into functions of their own."""
        whole, code = self.function("all.steps"), self.function()
        for position, step in enumerate(self.source.steps):
            if isinstance(step, plan.Label | plan.Jump) or len(code.lines) > _LINES:
                code = self._close(code, whole)
            if isinstance(step, plan.Label):
                whole.add(f"br label %label{step.number}", f"label{step.number}:")
                self.sizes.recent.clear()
            elif isinstance(step, plan.Jump):
                left, right = self.sizes.of(whole, step.left), self.sizes.of(whole, step.right)
                whole.leave_if(whole.emit(f"icmp sge i64 {left}, {right}"), f"label{step.label}")
            else:
                self._add(code, position, step)
        self._close(code, whole)
        self.parts.append(whole.text())

    def write_setup(self) -> None:
        """Defines `@all.setup`, which computes what follows from the free dimensions. No size can be added later."""
        whole, code = self.function("all.setup"), self.function()
        for instruction in self.sizes.setup:
            self.sizes.compute(code, instruction)
            if len(code.lines) > _LINES:
                code = self._close(code, whole)
        self._close(code, whole)
        self.parts.append(whole.text())

    def require(self, code: Function, rule: Rule) -> None:
        label, condition = rule
        left, right = self.sizes.of(code, condition.left), self.sizes.of(code, condition.right)
        unmet = code.emit(f"icmp {'ne' if condition.exact else 'slt'} i64 {left}, {right}")
        code.fail_if(unmet, self._status(label, [condition.complaint]))

    def base(self, code: Function, number: int) -> str:
        return code.emit(f"load ptr, ptr {code.element('%bases', number)}")

    def _close(self, code: Function, whole: Function) -> Function:
        if code.lines:
            self.parts.append(code.text())
            whole.pass_on(whole.emit(f"call i32 @{code.name}({SHARED})"))
        return self.function()

    def _status(self, label: str, complaints: Sequence[str]) -> int:
        """That of the first complaint. The others follow it."""
        self.complaints += [f"{label}: {complaint}" for complaint in complaints]
        return Status.FIRST_NODE_ERROR + len(self.complaints) - len(complaints)

    def _add(self, code: Function, position: int, step: plan.Step) -> None:
        sizes = self.sizes
        match step:
            case plan.Launch():
                self._launch(code, position, step)
            case plan.Load(name, source, label):
                size = code.emit(f"load i64, ptr {self._pointer(code, source)}, align 4")
                code.fail_if(code.emit(f"icmp slt i64 {size}, 0"), self._status(label, [NEGATIVE]))
                sizes.write(code, sizes.symbols[name], size)
            case plan.Assign(assigned):
                for name, size in [(name, sizes.of(code, size)) for name, size in assigned]:
                    sizes.write(code, sizes.symbols[name], size)
                sizes.recent.clear()
            case plan.Require(label, condition):
                self.require(code, Rule(label, condition))
            case plan.Reserve(block, nbytes):
                heap, wanted = self.heaps[block], sizes.read(code, sizes.room(nbytes))
                places = (
                    code.element("%bases", self.interface.first_heap + heap),
                    sizes.place(code, self.capacities[heap]),
                )
                arguments = f"ptr {places[0]}, ptr {places[1]}, ptr {sizes.place(code, self.top)}, i64 {wanted}"
                code.pass_on(code.emit(f"call i32 @grow.heap(ptr %context, {arguments})"))
            case plan.Copy(destination, source, nbytes):
                to, origin, count = (
                    self._pointer(code, destination),
                    self._pointer(code, source),
                    sizes.of(code, nbytes),
                )
                with self.marks.step(code, position), code.when(code.emit(f"icmp ne ptr {to}, {origin}")):
                    code.move(to, origin, count)

    def _launch(self, code: Function, position: int, launch: plan.Launch) -> None:
        arguments = self._record(code, [word for argument in launch.arguments for word in self._address(argument)])
        calls = [self._call(code, launch, stage, arguments) for stage in range(len(launch.tasks))]
        status = code.slot("i32")
        code.add(f"store i32 0, ptr {status}")
        with self.marks.step(code, position):
            for stage, call in enumerate(calls):
                is_fine = code.emit(f"icmp eq i32 {code.emit(f'load i32, ptr {status}')}, 0")
                with code.when(is_fine if launch.complaints and stage else "true"):
                    with self.marks.stage(code, stage_name(launch.kernel, stage)):
                        result = code.emit(call)
                    code.add(f"store i32 {result}, ptr {status}")
        if launch.complaints:
            first, own = self._status(listed(launch.origins), launch.complaints), code.emit(f"load i32, ptr {status}")
            with code.when(code.emit(f"icmp ne i32 {own}, 0")):
                code.pass_on(code.emit(f"add i32 {own}, {first - 1}"))

    def _call(self, code: Function, launch: plan.Launch, stage: int, arguments: str) -> str:
        sizes, word, function = self.sizes, code.word, stage_name(launch.kernel, stage)
        tasks = code.narrowed(sizes.of(code, launch.tasks[stage]))
        if self.interface.threads == 1:
            return f"call i32 @{function}(ptr %bases, ptr {arguments}, {word} 0, {word} {tasks}, {word} 0)"
        cycles = sizes.of(code, launch.cycles)
        each = CYCLES_PER_PIECE * len(launch.tasks)
        work = f"ptr @{function}, ptr {arguments}, i64 {tasks}, i64 {cycles}, i64 {each}"
        return f"call i32 @share.stage(ptr %bases, {work})"

    def _record(self, code: Function, words: Sequence[int]) -> str:
        """An array of these words."""
        type, values = f"[{len(words)} x {code.word}]", [self.sizes.read(code, word) for word in words]
        if all(word in self.sizes.constants for word in words):
            table = f"{type} [{', '.join(f'{code.word} {value}' for value in values)}]"
            return self._tables.setdefault(table, f"@table.{len(self._tables)}")
        record = code.slot(type)
        for index, value in enumerate(values):
            code.add(f"store {code.word} {code.narrowed(value)}, ptr {code.element(record, index)}")
        return record

    def _address(self, argument: Argument) -> tuple[int, int]:
        sizes = self.sizes
        if argument.block in self.heaps:
            return sizes.word(self.interface.first_heap + self.heaps[argument.block]), sizes.word(argument.offset)
        start = sizes.word(0) if argument.block is None else self.offsets[argument.block]
        return sizes.word(argument.base), sizes.apply("+", start, sizes.word(argument.offset))

    def _pointer(self, code: Function, argument: Argument) -> str:
        base, offset = self._address(argument)
        return code.offset(self.base(code, self.sizes.constants[base]), self.sizes.read(code, offset))

    def module(self) -> str:
        alignment = 4 if self.interface.target.microcontroller else 8
        tables = (f"{name} = private constant {table}, align {alignment}" for table, name in self._tables.items())
        return "\n".join([*self.parts, *tables])
