"""Prints a traced kernel as OpenCL C 1.2: one `__kernel` for each stage, with a work-item for each task.

    __kernel void stage(__global int *status, long tasks, parameters...)

A size is one `long`; memory is a buffer and then a `long` offset in bytes. Work-items past `tasks` do nothing, so the
global size may be rounded up. `status` starts as 0 and takes the status of a check that fails, after which later
stages do nothing. Each work-item is its own worker: `WORKERS` must be the most tasks that any stage has.

Each lane is a scalar of its own, since OpenCL's vectors come in only five lengths. No pointer is ever computed, since
one cannot span address spaces. Flushing denormals, and rounding division and square roots correctly, are build options.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from opsmith.codegen.llvm_ir import stage_name
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import BOOL, FLOAT32, FLOAT64, DType
from opsmith.lang.program import Instruction, Kernel, Size, Stage

# These mean in C what they mean in a kernel, but for the integer arithmetic that `_formula` makes wrap.
_FORMULAS = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "neg": "-{0}",
    "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}",
    "lt": "{0} < {1}", "le": "{0} <= {1}", "eq": "{0} == {1}", "ne": "{0} != {1}",
    "abs": "fabs({0})", "sqrt": "sqrt({0})", "floor": "floor({0})", "ceil": "ceil({0})", "round": "rint({0})",
    "fma": "fma({0}, {1}, {2})", "select": "{0} ? {1} : {2}",
}  # fmt: skip
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def module(kernel: Kernel, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise Error(f"an OpenCL kernel's name is a letter and then letters, digits or underscores, not {name!r}")
    parameters = ["volatile __global int *status", "long tasks"]
    for number, parameter in enumerate(kernel.parameters):
        parameters += [] if isinstance(parameter, Size) else [f"__global uchar *buffer{number}"]
        parameters.append(f"long argument{number}")
    functions = (
        f"__kernel void {stage_name(name, number)}({', '.join(parameters)}) {{\n{_Function().body(stage)}\n}}"
        for number, stage in enumerate(kernel.stages)
    )
    return "\n\n".join(["#pragma OPENCL FP_CONTRACT OFF", *functions]) + "\n"


def _type(dtype: DType, in_memory: bool = False) -> str:
    if dtype == BOOL:
        return "uchar" if in_memory else "bool"
    if dtype.kind in "iu":
        return ("u" if dtype.kind == "u" else "") + _INTEGERS[dtype.itemsize]
    if dtype in (FLOAT32, FLOAT64):
        return "float" if dtype == FLOAT32 else "double"
    raise UnsupportedError(f"{dtype} cannot be printed as OpenCL C")


def _literal(dtype: DType, number: float) -> str:
    if dtype.kind != "f":
        return "LONG_MIN" if number == -(2**63) else f"{int(number)}{'UL' if number >= 2**63 else ''}"
    if not math.isfinite(number):
        return repr(number).replace("inf", "INFINITY").replace("nan", "NAN")
    return f"{number!r}{'f' if dtype == FLOAT32 else ''}"


def _formula(it: Instruction) -> str | None:
    """One lane of the result, with {n} for that lane of each argument. None if lanes do not map one to one."""
    if it.op == "bitcast":
        return f"as_{_type(it.dtype)}({{0}})"
    if it.op == "call":
        return f"{it.detail}({', '.join(f'{{{n}}}' for n in range(len(it.args)))})"
    if it.dtype.kind not in "iu":
        return f"({_type(it.dtype)}){{0}}" if it.op == "convert" else _FORMULAS.get(it.op)

    # Signed overflow is undefined in C, and narrow operands are promoted to `int`. So the work is done unsigned.
    type, wide = _type(it.dtype), "ulong" if it.dtype.itemsize == 8 else "uint"
    a, b, count = f"({wide}){{0}}", f"({wide}){{1}}", f"({{1}} & {8 * it.dtype.itemsize - 1})"

    def wrapped(text: str) -> str:
        return f"as_{type}((u{_INTEGERS[it.dtype.itemsize]})({text}))"

    match it.op, it.dtype.kind:
        case "add" | "sub" | "mul", _:
            return wrapped(_FORMULAS[it.op].format(a, b))
        case "shl", _:
            return wrapped(f"{a} << {count}")
        case "shr", _:
            return f"{{0}} >> {count}"
        case "div", "i":
            return f"{{1}} == 0 ? 0 : {{1}} == -1 ? {wrapped(f'-{a}')} : {{0}} / {{1}}"
        case "div" | "udiv", _:
            return f"{{1}} == 0 ? 0 : {wrapped(f'{a} / {b}')}"
        case "rem", "i":
            return "{1} == 0 ? 0 : {1} == -1 ? 0 : {0} % {1}"
        case "rem", _:
            return "{1} == 0 ? 0 : {0} % {1}"
        case "convert", _:
            # A float that is out of range must still give an ordinary value.
            return f"convert_{type}_sat({{0}})" if it.args[0].dtype.kind == "f" else wrapped("{0}")
    return _FORMULAS.get(it.op)


@dataclass(frozen=True)
class _Memory:
    array: str
    offset: str = "0"
    valid: tuple[str, ...] = ()  # unless all of these hold, it reads as zeros

    def elements(self, access: Instruction) -> list[str]:
        return [f"{self.array}[{self.offset} + {access.detail + lane}]" for lane in range(access.lanes)]


class _Function:
    def __init__(self) -> None:
        self.entry = ["const long task = get_global_id(0);", "if (task >= tasks || *status) return;"]
        self.lines: list[str] = []
        self.values: dict[Instruction, list[str]] = {}  # a name for each lane
        self.memories: dict[Instruction, _Memory] = {}

    def body(self, stage: Stage) -> str:
        for instruction in stage.body:
            self._print(instruction)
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
        elif formula := _formula(it):
            self._define(it, map(formula.format, *(self.values[argument] for argument in it.args)))
        else:
            raise UnsupportedError(f"the instruction `{it.op}` on {it.dtype} cannot be printed as OpenCL C")

    def _define(self, it: Instruction, lanes: Iterable[str]) -> None:
        self.values[it] = [f"v{it.number}_{lane}" for lane in range(it.lanes)]
        definitions = (f"{name} = {text}" for name, text in zip(self.values[it], lanes, strict=True))
        self.lines.append(f"{_type(it.dtype)} {', '.join(definitions)};")

    def _scalar(self, instruction: Instruction) -> str:
        return self.values[instruction][0]

    # Values

    def _print_constant(self, it: Instruction) -> None:
        self.values[it] = [f"({_type(it.dtype)}){_literal(it.dtype, it.detail)}"] * it.lanes

    def _print_task(self, it: Instruction) -> None:
        self.values[it] = ["task"]

    _print_worker = _print_task

    def _print_parameter(self, it: Instruction) -> None:
        if it.lanes:
            self.values[it] = [f"argument{it.detail}"]
            return
        pointer = f"__global {_type(it.dtype, True)} *"
        self.lines.append(f"{pointer}m{it.number} = ({pointer})(buffer{it.detail} + argument{it.detail});")
        self.memories[it] = _Memory(f"m{it.number}")

    def _print_pack(self, it: Instruction, *lanes: Instruction) -> None:
        self.values[it] = list(map(self._scalar, lanes))

    def _print_shuffle(self, it: Instruction, a: Instruction, b: Instruction) -> None:
        both = self.values[a] + self.values[b]
        self.values[it] = [both[lane] for lane in it.detail]

    def _print_dot(self, it: Instruction, a: Instruction, b: Instruction, total: Instruction) -> None:
        products = [f"(uint){x} * (uint){y}" for x, y in zip(self.values[a], self.values[b], strict=True)]
        group = a.lanes // it.lanes
        sums = (" + ".join(products[lane * group : (lane + 1) * group]) for lane in range(it.lanes))
        self._define(it, map("as_int((uint){} + {})".format, self.values[total], sums))

    # Memory

    def _print_address(self, it: Instruction, memory: Instruction, offset: Instruction) -> None:
        self.lines.append(f"long at{it.number} = {self.memories[memory].offset} + {self._scalar(offset)};")
        self.memories[it] = replace(self.memories[memory], offset=f"at{it.number}")

    def _print_or_zeros(self, it: Instruction, memory: Instruction, valid: Instruction) -> None:
        self.memories[it] = replace(self.memories[memory], valid=(*self.memories[memory].valid, self._scalar(valid)))

    def _print_local(self, it: Instruction) -> None:
        self.lines.append(f"{_type(it.dtype, True)} m{it.number}[{max(it.detail, 1)}];")
        self.memories[it] = _Memory(f"m{it.number}")

    def _print_load(self, it: Instruction, memory: Instruction) -> None:
        elements, valid = self.memories[memory].elements(it), " && ".join(self.memories[memory].valid)
        self._define(it, (f"{valid} ? {element} : 0" if valid else element for element in elements))

    def _print_store(self, it: Instruction, memory: Instruction, value: Instruction) -> None:
        self._assign(self.memories[memory].elements(it), value)

    def _print_prefetch(self, it: Instruction, *_: Instruction) -> None:
        """A hint for processors; a device has no use for it."""

    _print_keep_order = _print_prefetch

    def _print_variable(self, it: Instruction) -> None:
        self._define(it, ["0"] * it.lanes)

    def _print_read(self, it: Instruction, variable: Instruction) -> None:
        self._define(it, self.values[variable])

    def _print_write(self, it: Instruction, variable: Instruction, value: Instruction) -> None:
        self._assign(self.values[variable], value)

    def _assign(self, places: Sequence[str], value: Instruction) -> None:
        self.lines += [f"{place} = {lane};" for place, lane in zip(places, self.values[value], strict=True)]

    # Control

    def _print_check(self, it: Instruction, condition: Instruction) -> None:
        self.lines.append(f"if (!{self._scalar(condition)}) {{ atomic_cmpxchg(status, 0, {it.detail}); return; }}")

    def _print_if(self, it: Instruction, condition: Instruction) -> None:
        self._block(f"if ({self._scalar(condition)})", it)

    def _print_loop(self, it: Instruction, start: Instruction, stop: Instruction) -> None:
        (i,) = self.values[it] = [f"i{it.number}"]
        self._block(f"for (long {i} = {self._scalar(start)}; {i} < {self._scalar(stop)}; {i} += {it.detail})", it)

    def _block(self, head: str, it: Instruction) -> None:
        outer, self.lines = self.lines, []
        for instruction in it.body or ():
            self._print(instruction)
        self.lines = [*outer, f"{head} {{", *(f"  {line}" for line in self.lines), "}"]
