"""The arithmetic on sizes that is left for run time. With fixed shapes and no control flow, there is none."""

from opsmith.backends import plan
from opsmith.backends.cpu.assembly import TOO_LARGE, Arithmetic
from opsmith.backends.plan import Plan
from opsmith.codegen.step_loop.layout import ADD, DIVIDE, MAX, MIN, MULTIPLY
from opsmith.export.code import Function
from opsmith.export.interface import Status
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.lang.storage import WORKERS


class Sizes(Arithmetic):
    """Constants become literals. Other words have a place in `%sizes`, an array on the stack."""

    def __init__(self, source: Plan, threads: int) -> None:
        loaded = {step.name for step in source.steps if isinstance(step, plan.Load)}
        assigned = {name for step in source.steps if isinstance(step, plan.Assign) for name, _ in step.sizes}
        super().__init__(loaded | assigned)
        self.symbols[str(WORKERS)] = self.word(threads)
        self.ticket = self.symbols.get(str(dims.TICKET))
        self.places: dict[int, int] = {}

    def place(self, code: Function, word: int) -> str:
        return code.element("%sizes", self.places.setdefault(word, len(self.places)), "i64")

    def read(self, code: Function, word: int) -> str:
        """An i64, after whatever has yet to be computed for the steps so far."""
        pending, self.body = self.body, []
        for instruction in pending:
            self.compute(code, instruction)
        if word not in self.constants:
            return code.emit(f"load i64, ptr {self.place(code, word)}")
        if not -(2**63) <= self.constants[word] < 2**63:
            raise Error(TOO_LARGE)
        return str(self.constants[word])

    def of(self, code: Function, size: dims.Dim) -> str:
        return self.read(code, self.word(size))

    def write(self, code: Function, word: int, size: str) -> None:
        code.add(f"store i64 {size}, ptr {self.place(code, word)}")

    def compute(self, code: Function, instruction: list[int]) -> None:
        what, result, first, second = instruction
        a, b, divisor = self.read(code, first), self.read(code, second), self.constants.get(second, 0)
        if what in (ADD, MULTIPLY):
            pair = code.emit(
                f"call {{i64, i1}} @llvm.s{'add' if what == ADD else 'mul'}.with.overflow.i64(i64 {a}, i64 {b})"
            )
            code.fail_if(code.emit(f"extractvalue {{i64, i1}} {pair}, 1"), Status.TOO_LARGE)
            value = f"extractvalue {{i64, i1}} {pair}, 0"
        elif what in (MIN, MAX):
            value = f"call i64 @llvm.s{'min' if what == MIN else 'max'}.i64(i64 {a}, i64 {b})"
        elif what == DIVIDE and divisor > 0 and divisor.bit_count() == 1:
            value = f"ashr i64 {a}, {divisor.bit_length() - 1}"
        elif what == DIVIDE:
            value = f"call i64 @floor_divide(i64 {a}, i64 {b})"
        else:
            value = f"select i1 {code.emit(f'icmp eq i64 {a}, 1')}, i64 {b}, i64 {a}"
        self.write(code, result, code.emit(value))
