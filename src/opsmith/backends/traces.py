"""Traces the kernel of each call, and has the backend print it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from opsmith import lang
from opsmith.backends import tuned
from opsmith.backends.cache import digest
from opsmith.ir.blame import Line, at, blamed
from opsmith.ir.errors import KernelError, located
from opsmith.ir.graph import Node, listed
from opsmith.ir.operator import Operator
from opsmith.ir.types import DType
from opsmith.lang import program, storage
from opsmith.lang.targets import Target
from opsmith.lang.tracer import tracing
from opsmith.lang.values import DTYPES
from opsmith.passes.buffers import Call, Placed
from opsmith.passes.fusion import Fused

_UNNAMED = "opsmith_unnamed"  # A kernel is named after its text.


@dataclass
class Traces:
    backend: str
    target: Target
    checked: bool
    source: Callable[[program.Kernel, str, Target], str]  # prints a kernel under a name
    modules: dict[str, str] = field(default_factory=dict)  # what it printed, by kernel name
    _known: dict[object, tuple[str, program.Kernel]] = field(default_factory=dict)

    def of(self, call: Call) -> tuple[str, program.Kernel]:
        """The kernel's name, and its trace without the instructions."""
        # Equal layers share one trace. Offsets are arguments, so they are no part of it.
        node, operands = call.node, (*call.inputs, *call.outputs)
        layouts = tuple(
            (p.dtype, p.layout.shape, p.layout.strides, p.data is not None, self._immediate(p)) for p in operands
        )
        key = (layouts, None if node is None else (node.op, node.op._key, self.implementation(node)[0]))
        if key not in self._known:
            with located(listed(call.origins)), blamed():
                self._known[key] = self._trace(call)
        return self._known[key]

    def implementation(self, node: Node | None) -> tuple[tuned.Implementation, Operator | None, int]:
        """The kernel that runs a node, the operator to give it, and how many of the node's inputs are its own."""
        if node is None:
            return tuned.Implementation(_copy), None, 1
        op, count = node.op, len(node.inputs)
        if isinstance(op, Fused):
            if op.head is None:
                return tuned.Implementation(_elementwise), op, count
            count, op = op.head_inputs, op.head
        found = tuned.implementation(self.backend, self.target, op, node.inputs[:count])
        assert found, "the backend accepted this node"
        return found, op, count

    def _immediate(self, placed: Placed) -> int | None:
        """A constant of one integer joins a microcontroller's code, where its address would take a scarce register."""
        data = placed.storage.data
        is_single = data is not None and data.size == 1 and data.dtype.kind in "iu" and data.dtype.name in DTYPES
        return int(data.item()) if data is not None and is_single and self.target.microcontroller else None

    def _chosen(self, call: Call) -> Mapping[str, int | str]:
        """What a tuner has settled of the kernel's choices."""
        return {}

    def _trace(self, call: Call) -> tuple[str, program.Kernel]:
        def dtype(placed: Placed) -> DType:
            # A copy only moves bits, so it serves types that kernels cannot compute with.
            return placed.dtype if placed.dtype.name in DTYPES else np.dtype(f"u{placed.dtype.itemsize}")

        found, op, count = self.implementation(call.node)
        with tracing(self.target, self.checked, self._chosen(call)) as kernel:
            buffers = [
                storage.operand(
                    position,
                    dtype(placed),
                    placed.layout,
                    constant=placed.data is not None,
                    writable=position >= len(call.inputs),
                    immediate=self._immediate(placed),
                )
                for position, placed in enumerate((*call.inputs, *call.outputs))
            ]
            inputs, outputs = buffers[: len(call.inputs)], buffers[len(call.inputs) :]
            if call.node and isinstance(call.node.op, Fused) and call.node.op.head:
                outputs = [call.node.op.attach(outputs[0], inputs[count:])]
            returned = found.kernel(op, outputs[0] if len(outputs) == 1 else tuple(outputs), *inputs[:count])
        _require_stores(call, kernel, found.kernel, returned)
        kind = type(op).__name__ if found.kernel.__name__ == "kernel" else found.kernel.__name__
        text = self.source(kernel, _UNNAMED, self.target)
        name = f"{re.sub('[^a-z_]', '', kind.lower()).strip('_') or 'kernel'}_{digest(text)[:16]}"
        self.modules[name] = text.replace(_UNNAMED, name)
        return name, replace(kernel, stages=[replace(stage, body=[]) for stage in kernel.stages])


def _copy(_: None, y: lang.Buffer, x: lang.Buffer) -> None:
    lang.copy(y, x)


def _elementwise(op: Fused, y: lang.Buffer, *inputs: lang.Buffer) -> None:
    lang.apply(op.formula, y, *inputs)


def _require_stores(call: Call, kernel: program.Kernel, function: Callable[..., object], returned: object) -> None:
    outputs = enumerate(call.outputs, len(call.inputs))
    untouched = any(program.Operand(n) not in kernel.parameters and 0 not in y.layout.shape for n, y in outputs)
    if untouched or returned is not None:
        code = getattr(function, "__code__", None)
        line = code and Line(code.co_filename, code.co_firstlineno)
        fault = "an output is never written" if untouched else "a kernel returns nothing"
        raise KernelError(at(line, f"{fault}; it stores into each output: `y[place] = value`"))
