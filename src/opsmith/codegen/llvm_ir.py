"""Prints a traced kernel as LLVM IR: one function for each stage.

    i32 stage(ptr bases, ptr arguments, word first_task, word end_task, word worker)

Each parameter has two words in `arguments`. Memory lies at `bases[first word]` plus the second word, in bytes; a size
is the second word. So no address is part of the code. The result is 0, or the status of the check that failed.
A word is as wide as a pointer.

A vector is kept in a type with a power-of-two lane count. The spare lanes never reach memory or a result.
"""

import struct
from collections.abc import Callable, Sequence

import numpy as np

from opsmith.codegen import cortex_m, neon
from opsmith.codegen.intrinsics import dot_intrinsic
from opsmith.codegen.narrowing import narrowed
from opsmith.ir.types import BOOL, FLOAT32, FLOAT64, DType, working_type
from opsmith.lang.program import Instruction, Kernel, Stage
from opsmith.lang.targets import Target

ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "no-builtins"'

# For floats, signed integers, and the rest.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_FLOATS = {FLOAT32: "float", FLOAT64: "double"}  # shorter ones are held as their bits
_INTRINSICS = {"fma": "fmuladd", "abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "round": "rint"}


def stage_name(kernel: str, stage: int) -> str:
    return f"{kernel}_{stage}"


def word_type(target: Target) -> str:
    return "i32" if target.microcontroller else "i64"


def module(kernel: Kernel, name: str, target: Target) -> str:
    kernel = narrowed(kernel) if target.microcontroller else kernel
    declarations: dict[str, None] = {}
    functions = [
        _Function(target, declarations).define(stage_name(name, number), stage)
        for number, stage in enumerate(kernel.stages)
    ]
    return "\n".join([*functions, *declarations, ""])


def _width(lanes: int) -> int:
    return 1 << (lanes - 1).bit_length()


def _element(dtype: DType, in_memory: bool = False) -> str:
    if dtype in _FLOATS:
        return _FLOATS[dtype]
    return "i1" if dtype == BOOL and not in_memory else f"i{8 * dtype.itemsize}"


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _type(instruction: Instruction) -> str:
    return _vector(_element(instruction.dtype), _width(instruction.lanes)) if instruction.lanes else "ptr"


def _mangled(element: str, lanes: int) -> str:
    return ("" if lanes == 1 else f"v{lanes}") + {"float": "f32", "double": "f64"}.get(element, element)


def _literal(dtype: DType, lanes: int, number: float) -> str:
    if working_type(dtype) != dtype:
        number = np.array(number, dtype).view(f"u{dtype.itemsize}").item()
    text = f"0x{struct.pack('>d', number).hex().upper()}" if dtype in _FLOATS else str(int(number))
    return text if lanes == 1 else f"splat ({_element(dtype)} {text})"


def _lane_list(lanes: Sequence[int | None]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join('i32 poison' if n is None else f'i32 {n}' for n in lanes)}>"


class _Function:
    def __init__(self, target: Target, declarations: dict[str, None]) -> None:
        self.target, self.word = target, word_type(target)
        self.declarations = declarations
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.names: dict[Instruction, str] = {}
        self.statuses: set[int] = set()
        self.count = 0

    def define(self, name: str, stage: Stage) -> str:
        self._repeat(self.word, "%first", "%end", 1, "%task", stage.body, may_skip=True)
        self.lines.append("ret i32 0")
        for status in sorted(self.statuses):
            self.lines += [f"failed{status}:", f"ret i32 {status}"]
        body = "\n".join(line if line.endswith(":") else f"  {line}" for line in self.entry + self.lines)
        parameters = f"ptr %bases, ptr %arguments, {self.word} %first, {self.word} %end, {self.word} %worker"
        return f"define i32 @{name}({parameters}) {ATTRIBUTES} {{\n{body}\n}}"

    def _fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def _emit(self, text: str) -> str:
        name = self._fresh("%v")
        self.lines.append(f"{name} = {text}")
        return name

    def _name(self, instruction: Instruction) -> str:
        if instruction not in self.names:
            # Shared by the kernel's stages, and printed at the top of those that use it.
            lines, self.lines = self.lines, self.entry
            self._print(instruction)
            self.lines = lines
        return self.names[instruction]

    def _typed(self, instruction: Instruction) -> str:
        return f"{_type(instruction)} {self._name(instruction)}"

    def _print(self, instruction: Instruction) -> None:
        op, result = instruction.op, _type(instruction)
        if op in _BINARY:
            a, b = instruction.args
            mnemonic = _BINARY[op][{"f": 0, "i": 1}.get(a.dtype.kind, 2)]
            name: str | None = self._emit(f"{mnemonic} {self._typed(a)}, {self._name(b)}")
        elif op in _INTRINSICS:
            suffix = _mangled(_element(instruction.dtype), _width(instruction.lanes))
            name = self._call(
                result, f"{_INTRINSICS[op]}.{suffix}", *((result, self._name(a)) for a in instruction.args)
            )
        else:
            printer: Callable[..., str | None] = getattr(self, f"_print_{op}")
            name = printer(instruction, *instruction.args)
        if name:
            self.names[instruction] = name

    def _call(self, result: str, intrinsic: str, *arguments: tuple[str, str]) -> str:
        types = ", ".join(type.split(" align")[0] for type, _ in arguments)
        self.declarations[f"declare {result} @llvm.{intrinsic}({types})"] = None
        text = f"call {result} @llvm.{intrinsic}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self._emit(text)
        self.lines.append(text)
        return ""

    # Values

    def _print_constant(self, it: Instruction) -> str:
        return _literal(it.dtype, _width(it.lanes), it.detail)

    def _print_task(self, it: Instruction) -> str:
        return self._int64("%task")

    def _print_worker(self, it: Instruction) -> str:
        return self._int64("%worker")

    def _int64(self, word: str) -> str:
        return word if self.word == "i64" else self._emit(f"sext {self.word} {word} to i64")

    def _print_parameter(self, it: Instruction) -> str:
        def word(table: str, position: int | str, type: str = self.word) -> str:
            place = self._emit(f"getelementptr {self.word}, ptr {table}, {self.word} {position}")
            return self._emit(f"load {type}, ptr {place}")

        second = word("%arguments", 2 * it.detail + 1)
        if it.lanes:
            return self._int64(second)
        base = word("%bases", word("%arguments", 2 * it.detail), "ptr")
        return self._emit(f"getelementptr i8, ptr {base}, {self.word} {second}")

    def _print_neg(self, it: Instruction, a: Instruction) -> str:
        return self._emit(f"fneg {self._typed(a)}")

    def _print_call(self, it: Instruction, *args: Instruction) -> str:
        function = f"{_type(it)} @{it.detail}{'f' if it.dtype == FLOAT32 else ''}"
        self.declarations[f"declare {function}({', '.join(map(_type, args))}) nounwind willreturn memory(none)"] = None
        return self._emit(f"call {function}({', '.join(map(self._typed, args))})")

    def _print_select(self, it: Instruction, *args: Instruction) -> str:
        if self.target.microcontroller and (name := cortex_m.extremum(it)):
            operands = ((_type(it), self._name(x)) for x in args[1:])
            return self._call(_type(it), f"{name}.{_element(it.dtype)}", *operands)
        return self._emit(f"select {', '.join(map(self._typed, args))}")

    def _print_shl(self, it: Instruction, a: Instruction, b: Instruction) -> str:
        # Shifting by the width or more is undefined to LLVM, so the count wraps.
        count = self._emit(f"and {self._typed(b)}, {_literal(b.dtype, _width(b.lanes), 8 * b.dtype.itemsize - 1)}")
        mnemonic = "shl" if it.op == "shl" else "ashr" if it.dtype.kind == "i" else "lshr"
        return self._emit(f"{mnemonic} {self._typed(a)}, {count}")

    _print_shr = _print_shl

    def _print_div(self, it: Instruction, a: Instruction, b: Instruction) -> str:
        type, dividend, divisor = _type(it), self._name(a), self._name(b)
        if it.dtype.kind == "f":
            return self._emit(f"fdiv {type} {dividend}, {divisor}")
        signed = it.dtype.kind == "i" and it.op != "udiv"
        mnemonic = ("s" if signed else "u") + it.op.removeprefix("u")
        if b.op == "constant" and b.detail > 0:
            return self._emit(f"{mnemonic} {type} {dividend}, {divisor}")
        # x86 traps on a zero divisor, and on the lowest integer over -1. Spare lanes may hold either.
        zero, one, minus_one = (_literal(it.dtype, _width(it.lanes), n) for n in (0, 1, -1))
        dividend, divisor = self._emit(f"freeze {type} {dividend}"), self._emit(f"freeze {type} {divisor}")
        special = {zero: zero}
        if signed:
            special[minus_one] = zero if it.op == "rem" else self._emit(f"sub {type} {zero}, {dividend}")
        tests = [f"{_vector('i1', _width(it.lanes))} {self._emit(f'icmp eq {type} {divisor}, {n}')}" for n in special]
        for test in tests:
            divisor = self._emit(f"select {test}, {type} {one}, {type} {divisor}")
        result = self._emit(f"{mnemonic} {type} {dividend}, {divisor}")
        for test, answer in zip(tests, special.values(), strict=True):
            result = self._emit(f"select {test}, {type} {answer}, {type} {result}")
        return result

    _print_rem = _print_udiv = _print_div

    def _print_convert(self, it: Instruction, a: Instruction) -> str:
        source, result = a.dtype, it.dtype
        half = _vector("half", _width(it.lanes))
        if source == np.float16:
            return self._emit(f"fpext {half} {self._emit(f'bitcast {self._typed(a)} to {half}')} to {_type(it)}")
        if result == np.float16:
            return self._emit(f"bitcast {half} {self._emit(f'fptrunc {self._typed(a)} to {half}')} to {_type(it)}")
        if source.kind == result.kind == "f":
            return self._emit(f"{'fpext' if result == FLOAT64 else 'fptrunc'} {self._typed(a)} to {_type(it)}")
        if source.kind == "f":
            # Out of range, the result is arbitrary but stays an ordinary value.
            converted = self._emit(f"fpto{'s' if result.kind == 'i' else 'u'}i {self._typed(a)} to {_type(it)}")
            return self._emit(f"freeze {_type(it)} {converted}")
        if result.kind == "f":
            mnemonic = "sitofp" if source.kind == "i" else "uitofp"
        elif source == BOOL or source.itemsize < result.itemsize:
            mnemonic = "sext" if source.kind == "i" else "zext"
        else:
            mnemonic = "trunc" if source.itemsize > result.itemsize else "bitcast"
        return self._emit(f"{mnemonic} {self._typed(a)} to {_type(it)}")

    def _print_bitcast(self, it: Instruction, a: Instruction) -> str:
        return self._name(a) if _type(a) == _type(it) else self._emit(f"bitcast {self._typed(a)} to {_type(it)}")

    def _print_pack(self, it: Instruction, *lanes: Instruction) -> str:
        vector = "zeroinitializer"
        for number, lane in enumerate(lanes):
            vector = self._emit(f"insertelement {_type(it)} {vector}, {self._typed(lane)}, i32 {number}")
        return vector

    def _print_shuffle(self, it: Instruction, a: Instruction, fill: Instruction) -> str:
        element, width = _element(a.dtype), _width(a.lanes)
        picks = [width + lane - a.lanes if lane >= a.lanes else lane for lane in it.detail]
        if it.lanes == 1:
            if picks == [width]:
                return _literal(a.dtype, 1, fill.detail)
            return self._emit(f"extractelement {self._typed(a)}, i32 {picks[0]}")
        if width == 1:
            first, second = (
                f"<1 x {element}> {self._emit(f'insertelement <1 x {element}> poison, {self._typed(scalar)}, i32 0')}"
                for scalar in (a, fill)
            )
        else:
            first, second = self._typed(a), self._typed(fill)
        spare = picks[:1] if len(set(picks)) == 1 else [None]
        return self._emit(
            f"shufflevector {first}, {second}, {_lane_list(picks + spare * (_width(it.lanes) - it.lanes))}"
        )

    def _print_dot(self, it: Instruction, a: Instruction, b: Instruction, total: Instruction) -> str:
        if self.target.scalar_dot and it.lanes == 1 and a.dtype == b.dtype == np.int8:
            names = (self._name(x) for x in (a, b, total))
            if selected := cortex_m.byte_dot(self.target, self._emit, self._call, a.lanes, *names):
                return selected
        result, group = _type(it), a.lanes // it.lanes
        operands = [(_type(x), self._name(x)) for x in (a, b)]
        form = (a.dtype.name, b.dtype.name, it.dtype.name, group, _width(it.lanes))
        intrinsic, accumulates = dot_intrinsic(self.target, *form) or ("", False)
        if accumulates:
            return self._call(result, intrinsic, (result, self._name(total)), *operands)
        if self.target.architecture == "aarch64" and form in neon.WIDENING_DOTS:
            return neon.widening_dot(neon.Writer(self._emit, self._call), [*map(self._name, it.args)], form)

        def share(x: Instruction, first: int) -> str:
            own, picked = _vector(_element(x.dtype), _width(it.lanes)), self._name(x)
            if it.lanes == 1 < group:
                picked = self._emit(f"extractelement {self._typed(x)}, i32 {first}")
            elif group > 1:
                lanes = _lane_list(range(first, _width(x.lanes), group))
                picked = self._emit(f"shufflevector {self._typed(x)}, {_type(x)} poison, {lanes}")
            return self._emit(f"{'sext' if x.dtype.kind == 'i' else 'zext'} {own} {picked} to {result}")

        terms = (self._emit(f"mul {result} {share(a, n)}, {share(b, n)}") for n in range(group))
        name = self._name(total)
        for term in [self._call(result, intrinsic, *operands)] if intrinsic else terms:
            name = self._emit(f"add {result} {name}, {term}")
        return name

    def _print_matrix_dot(self, it: Instruction, *args: Instruction) -> str:
        return neon.matrix_dot(neon.Writer(self._emit, self._call), [*map(self._name, args)])

    def _print_float16_fma(self, it: Instruction, *args: Instruction) -> str:
        widths = _width(args[0].lanes), _width(it.lanes)
        return neon.float16_fma(neon.Writer(self._emit, self._call), [*map(self._name, args)], it.detail, *widths)

    # Memory

    def _print_address(self, it: Instruction, memory: Instruction, offset: Instruction) -> str:
        return self._emit(f"getelementptr {_element(it.dtype, True)}, {self._typed(memory)}, {self._typed(offset)}")

    def _print_or_zeros(self, it: Instruction, memory: Instruction, valid: Instruction) -> str:
        size, line = it.detail * it.dtype.itemsize, self.target.alignment
        self.declarations[f"@zeros{size} = private constant [{size} x i8] zeroinitializer, align {line}"] = None
        return self._emit(f"select {self._typed(valid)}, {self._typed(memory)}, ptr @zeros{size}")

    def _print_local(self, it: Instruction) -> str:
        return self._slot(f"[{it.detail} x {_element(it.dtype, True)}], align {self.target.alignment}")

    def _slot(self, type: str) -> str:
        name = self._fresh("%slot")
        self.entry.append(f"{name} = alloca {type}")
        return name

    def _pointer(self, it: Instruction) -> str:
        memory = self._name(it.args[0])
        if not it.detail:
            return memory
        return self._emit(f"getelementptr {_element(it.dtype, True)}, ptr {memory}, i64 {it.detail}")

    def _alignment(self, it: Instruction) -> int:
        """What an access may assume. A microcontroller's float and vector loads exist only for aligned elements."""
        return min(it.dtype.itemsize, 4) if self.target.microcontroller else 1

    def _mask(self, lanes: int) -> tuple[str, str]:
        return f"<{_width(lanes)} x i1>", f"<{', '.join(f'i1 {int(n < lanes)}' for n in range(_width(lanes)))}>"

    def _print_load(self, it: Instruction, memory: Instruction) -> str:
        element, width, pointer = _element(it.dtype, True), _width(it.lanes), self._pointer(it)
        whole, exact = _vector(element, width), _vector(element, it.lanes)
        if width > it.lanes and self.target.masked_memory:
            arguments = ("ptr align 1", pointer), self._mask(it.lanes), (whole, "zeroinitializer")
            value = self._call(whole, f"masked.load.{_mangled(element, width)}.p0", *arguments)
        else:
            # A low alignment also stops LLVM from reading past a partial vector.
            value = self._emit(f"load {exact}, ptr {pointer}, align {self._alignment(it)}")
            if width > it.lanes:
                lanes = _lane_list([min(lane, it.lanes) for lane in range(width)])
                value = self._emit(f"shufflevector {exact} {value}, {exact} zeroinitializer, {lanes}")
        return self._emit(f"icmp ne {whole} {value}, zeroinitializer") if it.dtype == BOOL else value

    def _print_store(self, it: Instruction, memory: Instruction, stored: Instruction) -> None:
        element, width, pointer = _element(it.dtype, True), _width(it.lanes), self._pointer(it)
        whole = _vector(element, width)
        value = self._emit(f"zext {self._typed(stored)} to {whole}") if it.dtype == BOOL else self._name(stored)
        if width > it.lanes and self.target.masked_memory:
            arguments = (whole, value), ("ptr align 1", pointer), self._mask(it.lanes)
            self._call("void", f"masked.store.{_mangled(element, width)}.p0", *arguments)
            return
        if width > it.lanes:
            value = self._emit(f"shufflevector {whole} {value}, {whole} poison, {_lane_list(range(it.lanes))}")
        self.lines.append(f"store {_vector(element, it.lanes)} {value}, ptr {pointer}, align {self._alignment(it)}")

    def _print_prefetch(self, it: Instruction, memory: Instruction) -> None:
        if not self.target.microcontroller:
            self._call("void", "prefetch.p0", ("ptr", self._pointer(it)), ("i32", "0"), ("i32", "2"), ("i32", "1"))

    def _print_keep_order(self, it: Instruction) -> None:
        self.lines.append('fence syncscope("singlethread") seq_cst')  # binds the compiler, and is no instruction

    def _print_variable(self, it: Instruction) -> str:
        return self._slot(_type(it))

    def _print_read(self, it: Instruction, variable: Instruction) -> str:
        return self._emit(f"load {_type(it)}, ptr {self._name(variable)}")

    def _print_write(self, it: Instruction, variable: Instruction, value: Instruction) -> None:
        self.lines.append(f"store {self._typed(value)}, ptr {self._name(variable)}")

    # Control

    def _block(self, body: Sequence[Instruction] | None) -> None:
        for instruction in body or ():
            self._print(instruction)

    def _print_check(self, it: Instruction, condition: Instruction) -> None:
        passed = self._fresh("passed")
        self.statuses.add(it.detail)
        self.lines += [f"br {self._typed(condition)}, label %{passed}, label %failed{it.detail}", f"{passed}:"]

    def _print_if(self, it: Instruction, condition: Instruction) -> None:
        then = self._fresh("then")
        self.lines += [f"br {self._typed(condition)}, label %{then}, label %{then}.end", f"{then}:"]
        self._block(it.body)
        self.lines += [f"br label %{then}.end", f"{then}.end:"]

    def _print_loop(self, it: Instruction, start: Instruction, stop: Instruction) -> None:
        self.names[it] = self._fresh("%i")
        may_skip = not (start.op == stop.op == "constant" and start.detail < stop.detail)
        self._repeat(_type(it), self._name(start), self._name(stop), it.detail, self.names[it], it.body, may_skip)

    def _repeat(
        self,
        type: str,
        start: str,
        stop: str,
        step: int,
        counter: str,
        body: Sequence[Instruction] | None,
        may_skip: bool,
    ) -> None:
        top, slot = self._fresh("loop"), self._slot(type)
        enter = self._emit(f"icmp slt {type} {start}, {stop}") if may_skip else "true"
        self.lines += [f"store {type} {start}, ptr {slot}", f"br i1 {enter}, label %{top}, label %{top}.end", f"{top}:"]
        self.lines.append(f"{counter} = load {type}, ptr {slot}")
        self._block(body)
        following = self._emit(f"add nsw {type} {counter}, {step}")
        again = self._emit(f"icmp slt {type} {following}, {stop}")
        self.lines += [f"store {type} {following}, ptr {slot}", f"br i1 {again}, label %{top}, label %{top}.end"]
        self.lines.append(f"{top}.end:")
