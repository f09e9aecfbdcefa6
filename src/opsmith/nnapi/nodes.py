"""What a translation is given, and the three ways in which it can see tensors.

| Registered by            | It sees                                    |
| `means`, or `translates` | real values: floats of any type as float32 |
| `moves`                  | the stored elements                        |
| `computes`               | tensors as they are, quantized or not      |

Scalar parameters are its attributes, under the names in its form, and the other operands are its inputs. Images are
channels-last. The fused activation is applied to its result, which is then rounded to the output's type.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.formats.meanings import building
from opsmith.formats.meanings.steps import stored
from opsmith.formats.translating import Manners
from opsmith.ir import conditions, dims
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, as_results
from opsmith.ir.quantization import Quantization
from opsmith.ir.registry import Translation
from opsmith.ir.source import SourceNode
from opsmith.ir.types import is_float
from opsmith.nnapi.forms import Slot
from opsmith.nnapi.model import Operand
from opsmith.ops.activations import Clip, Relu
from opsmith.ops.quantized import quantized, real, reinterpreted

_FUSED = {1: Relu(), 2: Clip(low=-1, high=1), 3: Clip(low=0, high=6)}
_BIAS_SCALE_TOLERANCE = 1e-3


@dataclass(kw_only=True)
class Source(SourceNode):
    slots: Sequence[Slot]  # of the inputs
    operands: Sequence[Operand]  # what the model declares for them
    results: Sequence[Operand]  # and for the outputs
    fused: int = 0
    is_nchw: bool = False

    def finite(self, name: str) -> float:
        if not math.isfinite(number := self.attribute(name)):
            raise Error(f"{name} must be finite, not {number}")
        return float(number)

    def at_least(self, least: int, *names: str) -> tuple[int, ...]:
        """Integer attributes. One that the form may leave out is `least`."""
        for name in names:
            if (number := self.attribute(name, least)) < least:
                raise Error(f"{name} must be at least {least}, not {number}")
        return tuple(self.attribute(name, least) for name in names)

    def require_kept_quantization(self, *positions: int) -> None:
        """For a result that is made of these inputs' own integers."""
        wanted = quantization_of(self.results[0])
        for position in positions:
            if (own := quantization_of(self.operands[position])) != wanted:
                raise Error(f"the output ({wanted}) must be quantized as {self.slots[position].name} is ({own})")


def quantization_of(operand: Operand) -> Quantization | None:
    if operand.channel_scales:
        return Quantization(operand.channel_scales, 0, operand.channel_dim)
    return Quantization(operand.scale, operand.zero_point) if operand.type.is_quantized else None


def _as_real(x: Value) -> Value:
    return building.widened(real(x))


_SEEN_AS = Manners[Callable[[Value], Value]]("nnapi")
means, moves, computes = map(_SEEN_AS.decorator, (_as_real, stored, lambda x: x))


def translated(translation: Translation, node: Source) -> list[Value]:
    """The node's results, as the model declares them."""
    seen_as = _SEEN_AS.get(translation, _as_real)
    node.inputs = [None if x is None else _prepared(node, n, x, seen_as) for n, x in enumerate(node.inputs)]
    finished = []
    for position, (y, operand) in enumerate(zip(as_results(translation(node)), node.results, strict=False)):
        y, dtype, quantization = _activated(y, node.fused), operand.type.dtype, quantization_of(operand)
        if is_float(y.dtype) and quantization:
            y = quantized(y, dtype, quantization)
        elif is_float(y.dtype) and is_float(dtype):
            y = building.cast(y, dtype)
        y = building.channels_first(y) if node.is_nchw and y.rank == 4 else y
        finished.append(declared(y, operand, f"output {position}"))
    return finished


def declared(x: Value, operand: Operand, place: str) -> Value:
    """`x` as this operand. NNAPI has no tensor of rank 0, and puts a vector of one element in its place."""
    x = building.reshaped(x, (1,)) if operand.type.is_tensor and not x.rank else x
    sizes = operand.dimensions or (0,) * x.rank
    shown = dims.show([size or dims.symbol("any") for size in sizes])
    complaint = f"{place} is declared as {operand.type.name} {shown}, but is {x.type}"
    if x.dtype != operand.type.dtype or len(sizes) != x.rank:
        raise Error(complaint)
    for size, own in zip(sizes, x.shape, strict=True):
        conditions.require_equal(own, size or own, complaint)
    if (shape := tuple(size or own for size, own in zip(sizes, x.shape, strict=True))) != x.shape:
        x = building.reshaped(stored(x), shape)
    return reinterpreted(x, quantization_of(operand))


def _prepared(node: Source, position: int, x: Value, seen_as: Callable[[Value], Value]) -> Value:
    slot = node.slots[position]
    slot.check_rank(x.rank)
    if slot.kind == "bias" and not is_float(x.dtype):
        x = reinterpreted(x, _bias_quantization(node.operands[0], node.operands[1], node.operands[position]))
    x = seen_as(x)
    return building.channels_last(x) if node.is_nchw and slot.kind == "T" and x.rank == 4 else x


def _bias_quantization(x: Operand, weight: Operand, bias: Operand) -> Quantization:
    """Its integers are added to the sums of products."""
    scales = np.float32(x.scale) * np.array(weight.channel_scales or [weight.scale], np.float32)
    if bias.scale and not np.allclose(bias.scale, scales, rtol=_BIAS_SCALE_TOLERANCE, atol=0):
        raise Error(f"the bias's scale must be the input's times the weights', {scales[0]:g}, not {bias.scale:g}")
    return Quantization(scales, 0, axis=0)


def _activated(y: Value, code: int) -> Value:
    if code and (code not in _FUSED or not is_float(y.dtype)):
        raise Error(f"the fused activation of {y.type} cannot be {code}")
    return _FUSED[code](y) if code else y
