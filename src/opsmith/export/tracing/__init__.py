"""Trace events built into an exported model."""

from opsmith.export.tracing.marks import FORMATS, Tracing

__all__ = ["FORMATS", "Tracing"]
