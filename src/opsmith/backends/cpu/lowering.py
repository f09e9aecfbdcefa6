"""From an optimised graph to a plan, the LLVM IR of its kernels, and the recipe for its weights."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from opsmith import lang
from opsmith.backends import tuned
from opsmith.backends.cpu.cache import digest
from opsmith.backends.cpu.plan import ARENA, FIRST_INPUT, NO_BASE, WEIGHTS, Argument, Launch, Plan
from opsmith.codegen import llvm_ir
from opsmith.ir import dims
from opsmith.ir.blame import Line, at, blamed
from opsmith.ir.dims import Dim
from opsmith.ir.errors import KernelError, located
from opsmith.ir.graph import Graph, Node, listed
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, DType, TensorType
from opsmith.lang import program, storage
from opsmith.lang.targets import Target
from opsmith.lang.tracer import tracing
from opsmith.lang.values import DTYPES
from opsmith.passes.buffers import Call, Placed, Storage, schedule
from opsmith.passes.fusion import Fused
from opsmith.passes.memory import Block, aligned, plan_arena

_BYTES_PER_CYCLE = 8


@dataclass(frozen=True)
class Weight:
    offset: int
    type: TensorType
    source: Array
    fill: Callable[[Array, Array], object]


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    modules: dict[str, str]  # LLVM IR, by kernel name
    weights: list[Weight]


def lower(graph: Graph, target: Target, checked: bool) -> Lowered:
    def wants_rows(node: Node) -> tuple[int, ...]:
        found, op, count = _implementation(node, target)
        return found.rows(op, *node.inputs[:count])

    def is_in_place(node: Node) -> bool:
        return _implementation(node, target)[0].in_place

    state = _Lowering(target, checked, FIRST_INPUT + len(graph.inputs))
    for call in schedule(graph, wants_rows, is_in_place):
        state.add(call)
    slots = plan_arena(state.blocks, lambda size: dims.evaluate(size, _planning_size))
    return Lowered(
        Plan(tuple(state.launches), tuple(slots), state.weight_bytes), state.modules, list(state.weights.values())
    )


def _planning_size(name: str) -> int:
    return 2 if name == storage.WORKERS.name else dims.typical(dims.symbol(name))


def _implementation(node: Node | None, target: Target) -> tuple[tuned.Implementation, Operator | None, int]:
    """The kernel that runs a node, the operator to give it, and how many of the node's inputs are its own."""
    if node is None:
        return tuned.Implementation(_copy), None, 1
    op, count = node.op, len(node.inputs)
    if isinstance(op, Fused):
        if op.head is None:
            return tuned.Implementation(_elementwise), op, count
        count, op = op.head_inputs, op.head
    found = tuned.implementation("cpu", target, op, node.inputs[:count])
    assert found, "the backend accepted this node"
    return found, op, count


def _copy(_: None, y: lang.Buffer, x: lang.Buffer) -> None:
    lang.copy(y, x)


def _elementwise(op: Fused, y: lang.Buffer, *inputs: lang.Buffer) -> None:
    lang.apply(op.formula, y, *inputs)


@dataclass
class _Lowering:
    target: Target
    checked: bool
    first_output: int
    launches: list[Launch] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)
    traces: dict[object, tuple[str, program.Kernel]] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    block_numbers: dict[Storage, int] = field(default_factory=dict)
    weights: dict[Hashable, Weight] = field(default_factory=dict)
    weight_bytes: int = 0

    def add(self, call: Call) -> None:
        operands = (*call.inputs, *call.outputs)
        # Equal layers share one trace. Offsets are arguments, so they are no part of it.
        layouts = tuple((p.dtype, p.layout.shape, p.layout.strides, p.data is not None) for p in operands)
        node = call.node
        key = (layouts, None if node is None else (node.op, node.op._key, _implementation(node, self.target)[0]))
        if key not in self.traces:
            with located(listed(call.origins)), blamed():
                self.traces[key] = self._trace(call)
        name, kernel = self.traces[key]
        arguments = tuple(self._argument(parameter, operands) for parameter in kernel.parameters)
        tasks = tuple(stage.tasks for stage in kernel.stages)
        self.launches.append(Launch(name, tasks, arguments, self._cycles(call), tuple(kernel.complaints), call.origins))

    def _trace(self, call: Call) -> tuple[str, program.Kernel]:
        def dtype(placed: Placed) -> DType:
            # A copy only moves bits, so it serves types that kernels cannot compute with.
            return placed.dtype if placed.dtype.name in DTYPES else np.dtype(f"u{placed.dtype.itemsize}")

        found, op, count = _implementation(call.node, self.target)
        with tracing(self.target, self.checked) as kernel:
            buffers = [
                storage.operand(
                    position,
                    dtype(placed),
                    placed.layout,
                    constant=placed.data is not None,
                    writable=position >= len(call.inputs),
                )
                for position, placed in enumerate((*call.inputs, *call.outputs))
            ]
            inputs, outputs = buffers[: len(call.inputs)], buffers[len(call.inputs) :]
            if call.node and isinstance(call.node.op, Fused) and call.node.op.head:
                outputs = [call.node.op.attach(outputs[0], inputs[count:])]
            returned = found.kernel(op, outputs[0] if len(outputs) == 1 else tuple(outputs), *inputs[:count])
        _require_stores(call, kernel, found.kernel, returned)
        kind = type(op).__name__ if found.kernel.__name__ == "kernel" else found.kernel.__name__
        text = llvm_ir.module(kernel, "{name}", self.target)
        name = f"{re.sub('[^a-z_]', '', kind.lower()).strip('_') or 'kernel'}_{digest(text)[:16]}"
        self.modules[name] = text.replace("{name}", name)
        return name, replace(kernel, stages=[replace(stage, body=[]) for stage in kernel.stages])

    def _argument(self, parameter: program.Parameter, operands: tuple[Placed, ...]) -> Argument:
        now = len(self.launches)
        match parameter:
            case program.Size(size):
                return Argument(NO_BASE, size)
            case program.Scratch(nbytes):
                self.blocks.append(Block(nbytes, now, now))
                return Argument(ARENA, 0, len(self.blocks) - 1)
            case program.Packed(position, type, fill):
                placed = operands[position]
                assert placed.data is not None
                return Argument(WEIGHTS, self._weight((placed.storage, parameter), type, placed.data, fill))
        placed = operands[parameter.position]
        memory, offset = placed.storage, placed.layout.offset * placed.dtype.itemsize
        if memory.data is not None:
            return Argument(WEIGHTS, self._weight(memory, TensorType.of(memory.data), memory.data, _unchanged) + offset)
        if memory.kind != "arena":
            return Argument((FIRST_INPUT if memory.kind == "input" else self.first_output) + memory.position, offset)
        number = self.block_numbers.setdefault(memory, len(self.blocks))
        if number == len(self.blocks):
            self.blocks.append(Block(memory.nbytes, now, now))
        self.blocks[number] = replace(self.blocks[number], last=now)
        return Argument(ARENA, offset, number)

    def _weight(self, key: Hashable, type: TensorType, source: Array, fill: Callable[[Array, Array], object]) -> int:
        if key not in self.weights:
            self.weights[key] = Weight(self.weight_bytes, type, source, fill)
            self.weight_bytes += aligned(dims.evaluate(type.nbytes, {}))
        return self.weights[key].offset

    def _cycles(self, call: Call) -> Dim:
        traffic = sum(dims.product(p.layout.shape) * p.dtype.itemsize for p in (*call.inputs, *call.outputs))
        return traffic // _BYTES_PER_CYCLE + (call.node.flops if call.node else 0) // (2 * self.target.lanes)


def _require_stores(call: Call, kernel: program.Kernel, function: Callable[..., object], returned: object) -> None:
    outputs = enumerate(call.outputs, len(call.inputs))
    untouched = any(program.Operand(n) not in kernel.parameters and 0 not in y.layout.shape for n, y in outputs)
    if untouched or returned is not None:
        code = getattr(function, "__code__", None)
        line = code and Line(code.co_filename, code.co_firstlineno)
        fault = "an output is never written" if untouched else "a kernel returns nothing"
        raise KernelError(at(line, f"{fault}; it stores into each output: `y[place] = value`"))


def _unchanged(source: Array, destination: Array) -> None:
    np.copyto(destination, source)
