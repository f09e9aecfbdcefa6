"""The quantizer: from a float graph to a smaller one, with a report of what that cost."""

from opsmith.quantization.quantizing import quantize
from opsmith.quantization.report import QuantizationWarning, Report

__all__ = ["QuantizationWarning", "Report", "quantize"]
