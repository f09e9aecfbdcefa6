"""Quantized tensors: converting them, the node that applies an operator to them, and operators' integer forms."""

from opsmith.ops.quantized import arithmetic, movement, products, rows, tables, windows  # noqa: F401  (they register)
from opsmith.ops.quantized.conversion import Dequantize, Quantize, Rounding, real, reinterpreted
from opsmith.ops.quantized.folding import quantized
from opsmith.ops.quantized.node import Quantized, integer_form
from opsmith.ops.quantized.operations import FullyConnected, L2Normalize, SquaredDifference, TemperedSoftmax

__all__ = [
    "Dequantize",
    "FullyConnected",
    "L2Normalize",
    "Quantize",
    "Quantized",
    "Rounding",
    "SquaredDifference",
    "TemperedSoftmax",
    "integer_form",
    "quantized",
    "real",
    "reinterpreted",
]
