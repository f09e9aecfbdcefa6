"""What a translation is given, and the three ways in which it can see quantized tensors.

| Registered by            | It sees                | Its result                                                    |
| `means`, or `translates` | real values            | is rounded to the output                                      |
| `moves`                  | the stored integers    | has the first input's quantization, and is rounded from that  |
| `copies`                 | the stored integers    | is the output's integers                                      |
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np

from opsmith.formats.armnn.tensors import Tensor
from opsmith.formats.meanings import building
from opsmith.formats.translating import Manners
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, as_results
from opsmith.ir.quantization import Quantization
from opsmith.ir.registry import Translation
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, is_float
from opsmith.ops.quantized import Rounding, quantized, real, reinterpreted

# The Switch layers that a tensor lies behind: for each one's condition, whether it is on the true side.
Branches: TypeAlias = Mapping[Value, bool]


@dataclass(kw_only=True)
class Source(SourceNode):
    given: Sequence[Value]  # the inputs, with their quantization
    operands: Sequence[Tensor]  # what the file declares for them
    results: Sequence[Tensor]
    constants: Mapping[str, Tensor]
    branches: Sequence[Branches]
    has_old_depthwise_weights: bool
    rounding: Rounding

    @property
    def settings(self) -> SimpleNamespace:
        """All its attributes. A descriptor has fields that mean nothing to some of its uses."""
        settings = {name: self.attribute(name) for name in self.attributes}
        for name, value in settings.items():
            if isinstance(value, str) and value.startswith("number "):
                raise UnsupportedError(f"{name} {value}")
            if isinstance(value, float) and math.isnan(value):
                raise Error(f"its {name} is not a number")
        return SimpleNamespace(**settings)

    @property
    def result(self) -> Tensor:
        if not self.results:
            raise Error("it has no output")
        return self.results[0]

    def image(self, *ranks: int) -> Value:
        """The first input, with its channels last."""
        x = self.ranked(0, *ranks or (4,))
        return building.channels_last(x) if self.is_channels_first else x

    def laid_out(self, y: Value) -> Value:
        """Undoes `image`."""
        return building.channels_first(y) if self.is_channels_first else y

    @property
    def is_channels_first(self) -> bool:
        return self.settings.layout.startswith("NC")

    def parameter(self, name: str, position: int | None = None) -> tuple[Value, Tensor]:
        """Its stored elements and its declaration. Old files have it in the layer, and new ones as an input."""
        if name in self.constants:
            return self.constants[name].stored(), self.constants[name]
        if position is None or position >= len(self.given):
            raise Error(f"its {name} is missing")
        return reinterpreted(self.given[position], None), self.operands[position]

    def constant(self, name: str) -> Value:
        """The real values of one that is in the layer."""
        x, tensor = self.parameter(name)
        return self.like_input(reinterpreted(x, tensor.quantization()))

    def like_input(self, x: Value) -> Value:
        """Its real values, as floats of the first input's kind."""
        return building.cast(real(x), self.input(0).dtype if is_float(self.input(0).dtype) else FLOAT32)


_MANNERS = Manners[str]("armnn")
means, moves, copies = map(_MANNERS.decorator, ("means", "moves", "copies"))


def translated(translation: Translation, node: Source) -> list[Value]:
    """The node's results, with the element types that the file declares."""
    manner = _MANNERS.get(translation, "means")
    node.inputs = [real(x) if manner == "means" else reinterpreted(x, None) for x in node.given]
    finished = []
    for y, tensor in zip(as_results(translation(node)), node.results, strict=False):
        if manner != "means" and y.dtype == tensor.dtype and node.given:
            own = node.given[0].type.quantization
            y = reinterpreted(y, own if manner == "moves" and _is_whole(own) and tensor.label else tensor.label)
        finished.append(_converted(y, tensor, node.rounding))
    return finished


def _is_whole(quantization: Quantization | None) -> bool:
    return quantization is not None and quantization.axis is None


def _converted(y: Value, tensor: Tensor, rounding: Rounding) -> Value:
    if (y.dtype, y.type.quantization) == (tensor.dtype, tensor.label):
        return y
    y = real(y)
    if tensor.label and is_float(y.dtype):
        return quantized(y, tensor.dtype, tensor.label, rounding)
    if is_float(y.dtype) != is_float(tensor.dtype) or tensor.label or np.bool_ in (y.dtype, tensor.dtype):
        raise Error(f"its output is declared as {tensor.info.type}, but would be {y.type}")
    return building.cast(y, tensor.dtype)
