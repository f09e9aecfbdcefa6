"""The quantizer: from a float graph to a smaller one, with a report of what that cost."""

from opsmith.quantization.report import Report

__all__ = ["Report"]
