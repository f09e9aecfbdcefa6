"""A model as one object file and one C header, for programs that have no Python."""

from opsmith.export.exporting import export
from opsmith.export.report import Report

__all__ = ["Report", "export"]
