"""The body of one stage.

OpenCL's vectors come in few lengths, so a value is a list of lanes, each of which lies in some scalar or vector.
Shuffles only rearrange that list. An address is an array and an offset, since no pointer can span address spaces.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opsmith.codegen.opencl_c.formulas import Dialect, mask_of, suffix
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.types import BOOL
from opsmith.lang.program import Instruction, Stage
from opsmith.lang.targets import Target


class _Lane(NamedTuple):
    holder: str
    width: int = 1  # of the holder
    number: int = 0


@dataclass(frozen=True)
class _Memory:
    array: str
    offset: str = "0"
    valid: tuple[str, ...] = ()  # unless all of these hold, it reads as zeros


class Function:
    def __init__(self, stage: Stage, target: Target) -> None:
        # The last bit of a quotient matters only where it may be rounded to an integer, as in quantizing.
        rounds = any(it.op == "convert" and it.args[0].dtype.kind == "f" != it.dtype.kind for it in _walk(stage.body))
        self.dialect = Dialect(target, rounds and target.device is not None and not target.device.exact_division)
        self.stage = stage
        self.lines: list[str] = []
        self.values: dict[Instruction, list[_Lane]] = {}
        self.memories: dict[Instruction, _Memory] = {}
        # Members that returned would leave the others waiting at a barrier. So after a failed check they go on, but
        # touch no memory. Without checks nothing changes the status, and a group returns as one.
        self.guards = ("ok",) if {"barrier", "check"} <= {it.op for it in _walk(stage.body)} else ()
        beyond = "" if stage.group else "(long)get_global_id(0) >= tasks || "
        self.entry = ["bool ok = !*status;" if self.guards else f"if ({beyond}*status) return;"]

    def body(self) -> str:
        for instruction in self.stage.body:
            self._print(instruction)
        if any(it.op == "barrier" for it in _walk(self.stage.body)):
            # Without this, PoCL 3.1 takes a branch after a loop with barriers the first member's way for all members.
            self.lines.append("barrier(CLK_LOCAL_MEM_FENCE);")
        return "\n".join(f"  {line}" for line in self.entry + self.lines)

    def _print(self, it: Instruction) -> None:
        for argument in it.args:
            if argument not in self.values and argument not in self.memories:
                # Shared by the kernel's stages, and printed at the top of those that use it.
                lines, self.lines = self.lines, self.entry
                self._print(argument)
                self.lines = lines
        printer: Callable[..., None] | None = getattr(self, f"_print_{it.op}", None)
        if printer:
            printer(it, *it.args)
        else:
            self._define(it, lambda start, width: self._elementwise(it, start, width))

    def _elementwise(self, it: Instruction, start: int, width: int) -> str:
        if (formula := self.dialect.formula(it, width)) is None:
            raise UnsupportedError(f"the instruction `{it.op}` on {it.dtype} cannot be printed as OpenCL C")
        return formula.format(*(self._cut(argument, start, width) for argument in it.args))

    def _pieces(self, it: Instruction) -> Iterator[tuple[int, int]]:
        widths = self.dialect.widths(it)
        return zip(itertools.accumulate(widths, initial=0), widths, strict=False)

    def _define(self, it: Instruction, piece: Callable[[int, int], str]) -> None:
        """`piece(start, width)` is an expression for those lanes."""
        self.values[it] = []
        for start, width in self._pieces(it):
            name, text = f"v{it.number}_{start}", piece(start, width)
            self.lines.append(f"{self.dialect.type(it.dtype, width)} {name} = {text};")
            self.values[it] += [_Lane(name, width, number) for number in range(width)]

    def _cut(self, value: Instruction, start: int = 0, width: int = 1, step: int = 1) -> str:
        """Some lanes of a value, as one scalar or vector."""
        lanes = self.values[value][start : start + width * step : step]
        if width > 1 and len(set(lanes)) == 1:
            return f"(({self.dialect.type(value.dtype, width)})({_swizzle(lanes[:1])}))"
        parts = []
        for _, group in itertools.groupby(lanes, key=lambda lane: lane.holder):
            run = list(group)
            is_vector = run[0].width > 1 and len(run).bit_count() == 1
            parts += [_swizzle(run)] if is_vector else [_swizzle([lane]) for lane in run]
        return parts[0] if len(parts) == 1 else f"(({self.dialect.type(value.dtype, width)})({', '.join(parts)}))"

    # Values

    def _print_constant(self, it: Instruction) -> None:
        self.values[it] = [_Lane(self.dialect.literal(it.dtype, it.detail))] * it.lanes

    def _print_task(self, it: Instruction) -> None:
        self._define(it, lambda *_: "get_global_id(0)")

    _print_worker = _print_task

    def _print_group(self, it: Instruction) -> None:
        self._define(it, lambda *_: "get_group_id(0)")

    def _print_member(self, it: Instruction) -> None:
        self._define(it, lambda *_: "get_local_id(0)")

    def _print_parameter(self, it: Instruction) -> None:
        if it.lanes:
            self.values[it] = [_Lane(f"argument{it.detail}")]
            return
        pointer = f"__global {self.dialect.stored_type(it.dtype)} *"
        self.lines.append(f"{pointer}m{it.number} = ({pointer})(buffer{it.detail} + argument{it.detail});")
        self.memories[it] = _Memory(f"m{it.number}")

    def _print_pack(self, it: Instruction, *lanes: Instruction) -> None:
        self.values[it] = [self.values[lane][0] for lane in lanes]

    def _print_shuffle(self, it: Instruction, a: Instruction, b: Instruction) -> None:
        both = self.values[a] + self.values[b]
        self.values[it] = [both[lane] for lane in it.detail]

    def _print_convert(self, it: Instruction, x: Instruction) -> None:
        """Every device converts float16, but only on the way to or from memory; so its bits pass through a variable."""

        def piece(start: int, width: int) -> str:
            if np.float16 not in (it.dtype, x.dtype):
                return self._elementwise(it, start, width)
            name, n, value = f"h{it.number}_{start}", suffix(width), self._cut(x, start, width)
            if x.dtype == np.float16:
                self.lines.append(f"ushort{n} {name} = {value};")
                return f"vload_half{n}(0, (const half *)&{name})"
            self.lines.append(f"ushort{n} {name}; vstore_half{n}_rte({value}, 0, (half *)&{name});")
            return name

        self._define(it, piece)

    def _print_dot(self, it: Instruction, a: Instruction, b: Instruction, total: Instruction) -> None:
        group = a.lanes // it.lanes

        def piece(start: int, width: int) -> str:
            n, type = suffix(width), self.dialect.type(it.dtype, width)
            terms = [f"convert_uint{n}({self._cut(total, start, width)})"]
            for first in range(start * group, start * group + group):
                terms.append(" * ".join(f"convert_uint{n}({self._cut(x, first, width, group)})" for x in (a, b)))
            return f"as_{type}(convert_u{type}({' + '.join(terms)}))"

        self._define(it, piece)

    # Memory

    def _print_address(self, it: Instruction, memory: Instruction, offset: Instruction) -> None:
        self.lines.append(f"long at{it.number} = {self.memories[memory].offset} + {self._cut(offset)};")
        self.memories[it] = replace(self.memories[memory], offset=f"at{it.number}")

    def _print_or_zeros(self, it: Instruction, memory: Instruction, valid: Instruction) -> None:
        self.memories[it] = replace(self.memories[memory], valid=(*self.memories[memory].valid, self._cut(valid)))

    def _print_local(self, it: Instruction) -> None:
        self.lines.append(self._array(it))

    def _print_shared(self, it: Instruction) -> None:
        self.entry.insert(0, f"__local {self._array(it)}")  # only a kernel's outermost block may declare it

    def _array(self, it: Instruction) -> str:
        self.memories[it] = _Memory(f"m{it.number}")
        return f"{self.dialect.stored_type(it.dtype)} m{it.number}[{max(it.detail, 1)}] __attribute__((aligned(16)));"

    def _pointer(self, memory: Instruction, offset: int) -> str:
        return f"{self.memories[memory].array} + ({self.memories[memory].offset} + {offset})"

    def _print_load(self, it: Instruction, memory: Instruction) -> None:
        valid = " && ".join((*self.guards, *self.memories[memory].valid))

        def piece(start: int, width: int) -> str:
            pointer = self._pointer(memory, it.detail + start)
            text = f"*({pointer})" if width == 1 else f"vload{width}(0, {pointer})"
            text = mask_of(f"{text} != (uchar)0", width) if it.dtype == BOOL else text
            return f"{valid} ? {text} : ({self.dialect.type(it.dtype, width)})(0)" if valid else text

        self._define(it, piece)

    def _print_store(self, it: Instruction, memory: Instruction, value: Instruction) -> None:
        for start, width in self._pieces(it):
            pointer, text = self._pointer(memory, it.detail + start), self._cut(value, start, width)
            text = f"convert_uchar{suffix(width)}(-{text})" if it.dtype == BOOL else text
            store = f"*({pointer}) = {text};" if width == 1 else f"vstore{width}({text}, 0, {pointer});"
            self.lines.append(f"if (ok) {store}" if self.guards else store)

    def _print_prefetch(self, it: Instruction, *_: Instruction) -> None:
        """A hint for processors; a device has no use for it."""

    _print_keep_order = _print_prefetch

    def _print_variable(self, it: Instruction) -> None:
        self._define(it, lambda *_: "0")

    def _print_read(self, it: Instruction, variable: Instruction) -> None:
        self._define(it, lambda start, width: self._cut(variable, start, width))

    def _print_write(self, it: Instruction, variable: Instruction, value: Instruction) -> None:
        for start, width in self._pieces(variable):
            self.lines.append(f"{self._cut(variable, start, width)} = {self._cut(value, start, width)};")

    # Control

    def _print_barrier(self, it: Instruction) -> None:
        self.lines.append(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' if it.detail else ''});")

    def _print_check(self, it: Instruction, condition: Instruction) -> None:
        failed = " && ".join((*self.guards, f"!{self._cut(condition)}"))
        leave = "ok = false" if self.guards else "return"
        self.lines.append(f"if ({failed}) {{ atomic_cmpxchg(status, 0, {it.detail}); {leave}; }}")

    def _print_if(self, it: Instruction, condition: Instruction) -> None:
        self._block(f"if ({self._cut(condition)})", it)

    def _print_loop(self, it: Instruction, start: Instruction, stop: Instruction) -> None:
        i = f"i{it.number}"
        self.values[it] = [_Lane(i)]
        self._block(f"for (long {i} = {self._cut(start)}; {i} < {self._cut(stop)}; {i} += {it.detail})", it)

    def _block(self, head: str, it: Instruction) -> None:
        outer, self.lines = self.lines, []
        for instruction in it.body or ():
            self._print(instruction)
        self.lines = [*outer, f"{head} {{", *(f"  {line}" for line in self.lines), "}"]


def _swizzle(lanes: Sequence[_Lane]) -> str:
    """Lanes of one holder."""
    holder, width, _ = lanes[0]
    numbers = [lane.number for lane in lanes]
    return holder if numbers == list(range(width)) else f"{holder}.s{''.join(f'{number:x}' for number in numbers)}"


def _walk(body: Sequence[Instruction]) -> Iterator[Instruction]:
    for it in body:
        yield it
        yield from _walk(it.body or ())
