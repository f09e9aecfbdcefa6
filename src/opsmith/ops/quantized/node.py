"""An operator applied to quantized tensors."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from opsmith.ir import registry
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Origin, Value, ancestors, constant, originating
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, STORABLE, Array, TensorType, is_float
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.quantized.conversion import Dequantize, Quantize, Rounding, Unfolded, relabelled, require_quantization

Form = TypeVar("Form", bound=Callable[..., Value | None])

forms: defaultdict[type[Operator], list[Callable[..., Value | None]]] = defaultdict(list)


def integer_form(*operators: type[Operator] | Callable[..., object]) -> Callable[[Form], Form]:
    """Register `form(op, node, *inputs)` onto operators, given by their classes or their functions in `opsmith.ops`.

    It composes the output's integers from those of the inputs, or gives None for a case that it does not cover.
    `node` is the `Quantized`. The form registered last is asked first.
    """
    classes: list[Any] = [getattr(operator, "operator", operator) for operator in operators]
    if not classes or not all(isinstance(cls, type) and issubclass(cls, Operator) for cls in classes):
        raise Error(f"an integer form is for operators' classes or functions, such as ops.relu, not {operators!r}")

    def register(form: Form) -> Form:
        for cls in classes:
            forms[cls].insert(0, form)
        return form

    return register


def forms_of(op: Operator) -> list[Callable[..., Value | None]]:
    """Its own, then those of its families, such as `Elementwise`. An ancestor with a meaning of its own lends none."""
    classes = [cls for cls in type(op).__mro__ if cls is type(op) or not hasattr(cls, "reference")]
    return [form for cls in classes for form in forms.get(cls, ())]


class Quantized(Unfolded, register=False):
    """`op` on the real values of its inputs, clipped to `low` and `high` and rounded to `dtype` and `output`.

    An integer form of `op` says exactly how. Without one, `op` runs in float32.
    """

    op: Operator
    inputs: tuple[Quantization | None, ...]
    dtype: str
    output: Quantization | None  # None where `op` gives positions or truths, or floats that are not rounded
    rounding: Rounding = "litert"
    low: float = -math.inf
    high: float = math.inf

    dtypes = STORABLE
    takes_quantized = True

    def infer(self, *inputs: TensorType) -> TensorType:
        if len(inputs) != len(self.inputs):
            raise Error(f"it states the quantization of {len(self.inputs)} inputs, but has {len(inputs)}")
        for x, quantization in zip(inputs, self.inputs, strict=True):
            require_quantization(x, quantization)
        y, *others = self.op.output_types(self._real_types(inputs))
        if others or not (is_float(y.dtype) if self.output else y.dtype == self.dtype):
            raise Error(f"{self.op.kind} gives {y}, which cannot be stated as {self.dtype} with {self.output}")
        return TensorType(self.dtype, y.shape, self.output)

    def reference(self, *inputs: Array) -> Array:
        return evaluated(self.compose, *inputs)

    def compose(self, *inputs: Value) -> Value:
        integers = [relabelled(x, None) for x in inputs]
        for form in forms_of(self.op):
            if (y := form(self.op, self, *integers)) is None:
                continue
            if not isinstance(y, Value) or y.dtype != self.dtype:
                raise Error(f"an integer form of {self.op.kind} must give a graph value of {self.dtype}, not {y!r}")
            return relabelled(y, self.output)
        return relabelled(self.in_floats(*integers), self.output)

    def in_floats(self, *inputs: Value) -> Value:
        """The output's integers, by way of real values."""
        y = self.op(*(Dequantize(quantization=q)(x) if q else x for x, q in zip(inputs, self.inputs, strict=True)))
        return y if self.output is None else self.rounded(y)

    def rounded(self, y: Value) -> Value:
        """Real values as the output's integers."""
        assert self.output
        rounded = Quantize(dtype=self.dtype, quantization=self.output, rounding=self.rounding)(y)
        return self.clamped(relabelled(rounded, None))

    @functools.cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest integer of the output."""
        if (self.low, self.high) == (-math.inf, math.inf) or self.output is None:
            return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)
        rounder = Quantize(dtype=self.dtype, quantization=self.output, rounding=self.rounding)
        with np.errstate(over="ignore"):
            low, high = rounder.reference(np.array([self.low, self.high])).tolist()
        return low, high

    @property
    def scales_in_floats(self) -> bool:
        """Whether its rounding is that of real values, and not of TFLite's fixed point."""
        return self.rounding in ("onnx", "armnn")

    @property
    def is_per_tensor(self) -> bool:
        """Whether every input and the output are quantized, each with one scale."""
        return all(q is not None and q.axis is None for q in (*self.inputs, self.output))

    def is_like_output(self, x: Value, quantization: Quantization | None) -> bool:
        """Whether these integers, under this quantization, mean what the output's do."""
        return (x.dtype.name, quantization) == (self.dtype, self.output)

    def clamped(self, y: Value) -> Value:
        """Integers of any type as the output's, kept within `bounds`."""
        (low, high), own = self.bounds, np.iinfo(y.dtype)
        y = Maximum()(y, low) if low > own.min else y
        y = Minimum()(y, high) if high < own.max else y
        return y if y.dtype == self.dtype else y.astype(self.dtype)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.op.flops(inputs, outputs)

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        return self.op._touched(inputs, outputs)

    @property
    def kind(self) -> str:
        return f"Quantized{self.op.kind}" if isinstance(self.op, Operator) else "Quantized"

    @property
    def symbols(self) -> frozenset[str]:
        return self.op.symbols

    def sized(self, sizes: Mapping[str, int]) -> Self:
        return self.replace(op=self.op.sized(sizes)) if self.op.symbols else self

    def _real_types(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return [TensorType(FLOAT32, x.shape) if q else x for x, q in zip(inputs, self.inputs, strict=True)]


def evaluated(function: Callable[..., Value], *arrays: Array) -> Array:
    """What a function of graph values gives for these arrays, by its operators' references."""
    with originating(Origin("", "Quantized")):
        result = function(*map(constant, arrays))
    known: dict[Value, Array] = {}

    def array(value: Value) -> Array:
        return known[value] if value.data is None else value.data

    for node in ancestors([result], (), {}):
        results = node.op.evaluate(list(map(array, node.inputs)), [value.type for value in node.outputs])
        known |= zip(node.outputs, results, strict=True)
    return array(result)


def operator_of(node: Node) -> Operator:
    """What it does, whether to floats or to quantized tensors."""
    return node.op.op if isinstance(node.op, Quantized) else node.op


def is_all_built_in(graph: Graph) -> bool:
    """Whether it holds no user's operator, not even in a subgraph or a quantized node."""
    return all(registry.is_built_in(type(operator_of(node))) for part in graph.nested() for node in part.nodes)
