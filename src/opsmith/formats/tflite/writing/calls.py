"""How an operator is spelt in TFLite.

A spelling is `spelling(op, call, *inputs)`. It builds the results from builtin operators and from simpler ones of
opsmith's, which are spelt in their turn, or raises `UnsupportedError` with the variant that it lacks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from opsmith.formats.spelling import rewrites, rewritings
from opsmith.formats.tflite.writing.builtins import Option, builtin
from opsmith.formats.tflite.writing.sizes import SizeTensors
from opsmith.ir.graph import Graph, Results, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType

S = TypeVar("S", bound=Callable[..., Results])

in_integers: dict[type[Operator], Callable[..., Results]] = {}


def spells(*operators: type[Operator], quantized: bool = False) -> Callable[[S], S]:
    """With `quantized`, it also serves quantized nodes. It may then give any quantization: a QUANTIZE will follow."""

    def register(spelling: S) -> S:
        in_integers.update(dict.fromkeys(operators if quantized else (), spelling))
        return rewrites("tflite", *operators)(spelling)

    return register


def spelling_of(op: Operator) -> Callable[..., Any] | None:
    return rewritings.get(("tflite", type(op)))


@dataclass(frozen=True)
class Call:
    types: Sequence[TensorType]  # of the results
    sizes: SizeTensors
    spelt: Callable[[Graph, Sequence[Value], SizeTensors], list[Value]]  # a subgraph's outputs, from these inputs
    rounds_as_tflite: bool = False  # of a quantized node

    @property
    def type(self) -> TensorType:
        return self.types[0]

    def computed(self, kind: str, *inputs: Value, **options: Option) -> Value:
        """The result, by one builtin operator."""
        return builtin(kind, inputs, self.type, **options)

    def moved(self, kind: str, *inputs: Value, **options: Option) -> Value:
        """The same, by an operator whose output must be quantized as its first input is."""
        return builtin(kind, inputs, inputs[0].type.with_shape(self.type.shape), **options)
