"""Quantized tensors: converting them, the node that applies an operator to them, and operators' integer forms."""

from opsmith.ops.quantized import movement  # noqa: F401  (the forms register themselves)
from opsmith.ops.quantized.conversion import Dequantize, Quantize, Rounding, real, reinterpreted
from opsmith.ops.quantized.folding import quantized
from opsmith.ops.quantized.node import Quantized, integer_form

__all__ = ["Dequantize", "Quantize", "Quantized", "Rounding", "integer_form", "quantized", "real", "reinterpreted"]
