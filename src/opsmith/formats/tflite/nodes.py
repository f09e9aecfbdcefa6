"""What a translation is given, and the three ways in which it can see quantized tensors.

| Registered by            | It sees                 |
| `means`, or `translates` | real values             |
| `moves`                  | the stored integers     |
| `computes`               | tensors of either kind  |

Where the file wants a quantized output, a real result is quantized, and an integer one is taken as it is.
"""

import math
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.formats.meanings import building, steps
from opsmith.formats.tflite.tensors import Tensor
from opsmith.formats.translating import Manners
from opsmith.ir import conditions
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, as_results, constant
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.registry import Translation
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, DType, float_limits, is_float
from opsmith.ops.activations import Clip, Relu, Tanh
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.quantized import Rounding, quantized, real, reinterpreted

_RANGES = {"RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}
_TAKE_COMPLEX = {
    "CONCATENATION", "COMPLEX_ABS", "EXPAND_DIMS", "GATHER", "IF", "IMAG", "PACK", "PAD", "REAL", "RESHAPE", "SHAPE",
    "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE", "UNPACK", "WHILE", "RFFT2D",
}  # fmt: skip


@dataclass(kw_only=True)
class Source(SourceNode):
    operands: Sequence[Tensor | None]  # what the file declares for the inputs
    results: Sequence[Tensor | None]  # and for the outputs
    intermediates: Sequence[Tensor]
    rounding: Rounding
    variables: MutableMapping[str, Value]  # what each holds at this point of a run
    variable_names: Mapping[Tensor, str]

    @property
    def result(self) -> Tensor:
        if not self.results or self.results[0] is None:
            raise Error("it has no output")
        return self.results[0]

    def dtype(self, position: int = 0) -> DType:
        """That of an output."""
        result = self.results[position] if position < len(self.results) else None
        return (result or self.result).dtype

    def zero(self) -> Value:
        """What the output stores for 0."""
        return constant(np.array(self.result.label.zero_point if self.result.label else 0, self.dtype()))

    def labelled(self, position: int) -> Value:
        """An input with its quantization, even if its integers are wide."""
        x, tensor = self.input(position), self.operands[position]
        return reinterpreted(x, tensor.quantization) if tensor and tensor.quantization and not tensor.label else x

    def bias(self, position: int, x: Value, weight: Value) -> list[Value]:
        """If there is one. Its integers are added to the sums, whatever scale the file gives them."""
        if self.optional(position) is None:
            return []
        bias = self.labelled(position)
        if is_float(bias.dtype) or not (x.type.quantization and weight.type.quantization):
            return [building.reshaped(real(bias), (-1,))]
        scales = steps.scale(x) * steps.quantization(weight).arrays(weight.rank)[0].ravel()
        quantization = Quantization(scales.clip(float_limits(FLOAT32).smallest_subnormal, None), 0, axis=0)
        return [reinterpreted(building.reshaped(steps.stored(bias), (-1,)), quantization)]

    def activated(self, y: Value) -> Value:
        """After the node's fused activation."""
        name = self.attribute("activation", "NONE")
        if name in _RANGES:
            low, high = _RANGES[name]
            return Clip(low=low, high=high)(y) if is_float(y.dtype) else Minimum()(Maximum()(y, low), high)
        if name not in ("NONE", "RELU", "TANH"):
            raise UnsupportedError(f"activation {name}")
        return y if name == "NONE" else Relu()(y) if name == "RELU" else Tanh()(y)

    def computed(self, op: Operator, *inputs: Value) -> Value:
        return self.activated(op(*map(real, inputs)))

    def finite(self, name: str) -> float:
        number = self.attribute(name)
        if not isinstance(number, int | float) or not math.isfinite(number):
            raise Error(f"{name} must be a finite number, not {number!r}")
        return float(number)

    def update(self, position: int, value: Value) -> None:
        """Give an input a new value, if it is a variable."""
        if (tensor := self.operands[position]) and tensor in self.variable_names:
            self.assign(self.variable_names[tensor], value)

    def assign(self, name: str, value: Value) -> None:
        self.variables[name] = _like(value, self.variables[name], name) if name in self.variables else value


def _like(new: Value, old: Value, name: str) -> Value:
    """The next value of a variable, at the very type that it has."""
    if (new.dtype, new.rank) != (old.dtype, old.rank):
        raise UnsupportedError(f"a variable, {name!r}, that changes from {old.type} to {new.type}")
    for sizes in zip(new.shape, old.shape, strict=True):
        conditions.require_equal(*sizes, f"the variable {name!r} is {old.type}, and cannot become {new.type}")
    return new if new.type == old.type else reinterpreted(building.reshaped(new, old.shape), old.type.quantization)


_SEEN_AS = Manners[Callable[[Value], Value]]("tflite")
means, moves, computes = map(_SEEN_AS.decorator, (real, steps.stored, lambda x: x))


def prepare(node: Source, translation: "Translation | None") -> None:
    """Give the node's inputs the form that its translation is to see."""
    seen_as, is_quantized = _SEEN_AS.get(translation), any(x is not None and x.type.quantization for x in node.inputs)
    node.inputs = [
        None if x is None else seen_as(x) if seen_as else real(node.labelled(position) if is_quantized else x)
        for position, x in enumerate(node.inputs)
    ]


def translated(translation: Translation, node: Source) -> list[Value]:
    """The node's results, as the file declares them."""
    if node.kind not in _TAKE_COMPLEX and any(it and it.kind == "complex64" for it in (*node.operands, *node.results)):
        raise UnsupportedError("complex numbers")
    prepare(node, translation)
    results = zip(as_results(translation(node)), node.results, strict=False)
    finished = []
    for y, tensor in results:
        if tensor and tensor.label and is_float(y.dtype):
            y = quantized(y, tensor.dtype, tensor.label, node.rounding)
        finished.append(declared(y, tensor) if tensor else y)
    return finished


def declared(x: Value, tensor: Tensor) -> Value:
    """`x` as this tensor of the file, whose quantization counts."""
    if x.dtype != tensor.dtype:
        raise Error(f"the tensor {tensor.name!r} is declared as {tensor.kind}, but would be {x.type}")
    return reinterpreted(x, tensor.label) if tensor.label or not tensor.quantization else x
