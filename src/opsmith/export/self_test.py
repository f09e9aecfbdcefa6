"""A stored input, with the outputs that this machine computed from it, and the function that compares a run with them.

Each element has a lowest and a highest value. They are compared as integers that order as the floats do, so the test
needs no arithmetic of the kind that it is testing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith.api.compiling import choose_backends, compile_graph
from opsmith.export.arena import Arena
from opsmith.export.code import Function
from opsmith.export.data import Data
from opsmith.export.interface import ALIGNMENT, Interface, Port, Status, plausible_sizes
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, float_limits, is_float
from opsmith.lang.targets import Target
from opsmith.ops.blocks.products import EncodedExperts, EncodedLinear
from opsmith.ops.kv_cache import AppendToCache
from opsmith.passes.memory import aligned
from opsmith.runtime.signature import Signature

_OUTSIDE = """
define internal i1 @outside.{type}(ptr %values, ptr %lowest, ptr %highest, i32 %count, {type} %mask, {type} %bias)
    nounwind {section} {{
entry:
  br label %test
test:
  %at = phi i32 [0, %entry], [%following, %compare]
  %more = icmp ult i32 %at, %count
  br i1 %more, label %compare, label %leave
compare:
  {loads}
  %under = icmp slt {type} %values.rank, %lowest.rank
  %over = icmp sgt {type} %values.rank, %highest.rank
  %stray = or i1 %under, %over
  %following = add i32 %at, 1
  br i1 %stray, label %leave, label %test
leave:
  ret i1 %more
}}"""
# The mask turns a negative float's magnitude over, and the bias an unsigned integer's top bit.
_RANK = """%{it}.at = getelementptr {type}, ptr %{it}, i32 %at
  %{it}.bits = load {type}, ptr %{it}.at, align 1
  %{it}.sign = ashr {type} %{it}.bits, {top}
  %{it}.turn = and {type} %{it}.sign, %mask
  %{it}.turned = xor {type} %{it}.bits, %{it}.turn
  %{it}.rank = xor {type} %{it}.turned, %bias"""


@dataclass(frozen=True)
class Vector:
    sizes: dict[str, int]
    inputs: list[Array]
    bounds: list[tuple[Array, Array]]  # for each output


def usual_tolerance(graph: Graph, target: Target) -> float:
    """A few times what sound processors differ by. The desktop always sums in float32."""
    tolerances = (_tolerance(node.op) for part in graph.nested() for node in part.nodes)
    return max([0.03 if target.in_float16 else 0.001, *tolerances])


def _tolerance(op: Operator) -> float:
    """Rounding may turn a difference in a float's last bit into a whole step, which later layers magnify."""
    if isinstance(op, AppendToCache):
        return {"float32": 0, "float16": 0.003, "int8": 0.03}[op.dtype]
    return 0.1 if isinstance(op, EncodedLinear | EncodedExperts) and op.rounds_input else 0


def desktop_run(graph: Graph, signature: Signature, given: Mapping[str, Any] | None, tolerance: float) -> Vector:
    """`tolerance` is a share of a float output's largest magnitude."""
    nodes = [node for part in graph.nested() for node in part.nodes]
    inputs = signature.arrays(signature.ordered(_made_up(signature) if given is None else given))
    sizes = signature.sizes([x.shape for x in inputs])
    with compile_graph(lambda: graph, choose_backends(["cpu"]), threads=1) as model:
        outputs = model.run(dict(zip(signature.inputs, inputs, strict=True)))
        again = model.run(dict(zip(signature.inputs, inputs, strict=True)))
    if unsteady := [name for name, y in outputs.items() if y.tobytes() != again[name].tobytes()]:
        raise Error(f"the output {unsteady[0]!r} is random, so no self-test can know it")
    has_floats = any(is_float(value.dtype) for node in nodes for value in (*node.inputs, *node.outputs))
    bounds = []
    for y, type in zip(outputs.values(), signature.outputs.values(), strict=True):
        if is_float(y.dtype):
            bounds.append(_around(y, tolerance))
        else:  # A float that differs in its last bit may round to the next integer.
            bounds.append(_beside(y) if has_floats and type.quantization else (y, y))
    return Vector(sizes, inputs, bounds)


class SelfTest:
    def __init__(self, vector: Vector, interface: Interface, arena: Arena, data: Data) -> None:
        self.vector, self.interface, self.data = vector, interface, data
        self.name, self.section = f"{interface.name}_self_test", f'section ".text.{interface.name}_self_test"'
        # Outputs with no place in the arena get one before it.
        self.offsets, nbytes = arena.located(vector.sizes)
        self.skipped = 0
        for port, (y, _) in zip(interface.outputs, vector.bounds, strict=True):
            if port.base not in self.offsets and not port.is_late:
                self.offsets[port.base] = self.skipped
                self.skipped += aligned(y.nbytes)
        self.arena_bytes = self.skipped + nbytes

    def module(self) -> str:
        """The test runs on a copy of the context, so that the caller's sizes stay."""
        interface = self.interface
        code = Function(interface, self.name, "ptr %given")
        code.slots.append(f"%context = alloca [{interface.context_words} x ptr]")
        code.require_pointer("%given", 1)
        reset = f"call i32 @{interface.name}_reset(ptr %given)"
        if interface.state:
            code.pass_on(code.emit(reset))
        code.move("%context", "%given", interface.context_words * int(code.word[1:]) // 8)
        start, room = code.read_pointer("arena"), code.read_size("arena_bytes")
        self._tell_need(code, str(self.arena_bytes))
        code.fail_if(code.emit(f"icmp ult i64 {room}, {self.arena_bytes}"), Status.ARENA_TOO_SMALL)
        code.require_pointer(start, ALIGNMENT)
        code.add(f"store ptr {code.offset(start, self.skipped)}, ptr {code.field('arena')}")
        code.write_size("arena_bytes", code.emit(f"sub i64 {room}, {self.skipped}"))
        for key, field in interface.free.items():
            code.write_size(field, str(self.vector.sizes[key]))
        inputs = [self.data.add("self_test", x) for x in self.vector.inputs]
        outputs = [
            code.slot("ptr") if it.is_late else code.offset(start, self.offsets[it.base]) for it in interface.outputs
        ]
        arguments = ", ".join(f"ptr {it}" for it in ("%context", *inputs, *outputs))
        status = code.emit(f"call i32 @{interface.name}_run({arguments})")
        if interface.has_heaps:
            self._tell_need(code, code.emit(f"add i64 {code.read_size('arena_needed')}, {self.skipped}"))
        code.pass_on(status)
        if interface.state:
            code.pass_on(code.emit(reset))
        for port, place, (low, high) in zip(interface.outputs, outputs, self.vector.bounds, strict=True):
            self._compare(code, port, code.emit(f"load ptr, ptr {place}") if port.is_late else place, low, high)
        widths = {8 * port.type.dtype.itemsize for port in interface.outputs}
        return "\n".join([code.text(attributes=self.section), *map(self._outside, sorted(widths))])

    def _tell_need(self, code: Function, nbytes: str) -> None:
        """Only where sizes depend on data, since the header cannot then say how large an arena the test needs."""
        if self.interface.has_heaps:
            code.add(f"store {code.word} {code.narrowed(nbytes)}, ptr {code.field('arena_needed', context='%given')}")

    def _compare(self, code: Function, port: Port, values: str, low: Array, high: Array) -> None:
        for axis, size in enumerate(low.shape if port.is_late else ()):
            found = code.emit(f"load {code.word}, ptr {code.field(f'{port.label}_shape', axis)}")
            code.fail_if(code.emit(f"icmp ne {code.word} {found}, {size}"), Status.SELF_TEST_FAILED)
        lowest = self.data.add("self_test", low)
        highest = lowest if high is low else self.data.add("self_test", high)
        bits = 8 * low.itemsize
        turned, unsigned = (2 ** (bits - 1) - 1) * is_float(low.dtype), -(2 ** (bits - 1)) * (low.dtype.kind == "u")
        arguments = f"ptr {values}, ptr {lowest}, ptr {highest}, i32 {low.size}, i{bits} {turned}, i{bits} {unsigned}"
        code.fail_if(code.emit(f"call i1 @outside.i{bits}({arguments})"), Status.SELF_TEST_FAILED)

    def _outside(self, bits: int) -> str:
        loads = (_RANK.format(it=it, type=f"i{bits}", top=bits - 1) for it in ("values", "lowest", "highest"))
        return _OUTSIDE.format(type=f"i{bits}", section=self.section, loads="\n  ".join(loads))


def _made_up(signature: Signature) -> dict[str, Array]:
    random, inputs = np.random.default_rng(0), {}
    for name, type in signature.inputs.items():
        shape = type.sized(plausible_sizes(signature))
        if is_float(type.dtype):
            inputs[name] = random.random(shape).astype(type.dtype)
        elif type.quantization or (type.dtype.itemsize == 1 and type.dtype.kind != "b"):
            limits = np.iinfo(type.dtype)
            inputs[name] = random.integers(limits.min, limits.max, shape, type.dtype, endpoint=True)
        else:  # They may be indices.
            inputs[name] = random.integers(0, 2, shape).astype(type.dtype)
    return inputs


def _around(y: Array, tolerance: float) -> tuple[Array, Array]:
    wide = y.astype(np.float64)
    if np.isnan(wide).any():
        raise Error("the self-test's input gives NaN, which would prove nothing; give it another")
    # The last place of a 16-bit float is coarser than the usual tolerance.
    share = max(tolerance, 2 * float(float_limits(y.dtype).eps))
    margin = share * np.abs(wide[np.isfinite(wide)]).max(initial=0)
    with np.errstate(over="ignore"):
        return (-(margin - wide)).astype(y.dtype), (wide + margin).astype(y.dtype)  # so that -0 <= 0 <= +0


def _beside(y: Array) -> tuple[Array, Array]:
    limits = np.iinfo(y.dtype)
    return y - (y > limits.min).astype(y.dtype), y + (y < limits.max).astype(y.dtype)
