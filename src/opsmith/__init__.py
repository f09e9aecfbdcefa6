"""opsmith compiles trained neural networks to native code, and runs them."""

import importlib
from typing import TYPE_CHECKING

from opsmith import backends, lang, nn, ops, trace
from opsmith.api import compile, load, save
from opsmith.api.plugins import load_plugin
from opsmith.backends.tuned import tuned
from opsmith.formats.limits import Limits
from opsmith.ir.builder import GraphBuilder
from opsmith.ir.conditions import require_at_least, require_equal
from opsmith.ir.errors import Error, FallbackWarning
from opsmith.ir.example import Example
from opsmith.ir.graph import Graph, Node, Origin, Value
from opsmith.ir.layout import Layout
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import TensorType
from opsmith.ir.visitor import Visitor
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.quantized import integer_form, quantized
from opsmith.quantization.quantizing import quantize
from opsmith.quantization.report import QuantizationWarning
from opsmith.runtime.model import Model, Session

__all__ = [
    "Elementwise",
    "Error",
    "Example",
    "FallbackWarning",
    "Graph",
    "GraphBuilder",
    "Layout",
    "Limits",
    "Model",
    "Node",
    "Operator",
    "Origin",
    "Quantization",
    "QuantizationWarning",
    "Session",
    "SourceNode",
    "TensorType",
    "Value",
    "Visitor",
    "__version__",
    "backends",
    "compile",
    "integer_form",
    "lang",
    "load",
    "load_plugin",
    "nn",
    "ops",
    "quantize",
    "quantized",
    "require_at_least",
    "require_equal",
    "save",
    "trace",
    "translates",
    "tuned",
]

# Type checkers do not see `__getattr__`, so that they know these names' types and refuse any other name.
if TYPE_CHECKING:
    from opsmith import export as export
    from opsmith import llm as llm
    from opsmith import nnapi as nnapi
    from opsmith import onnx_backend as onnx_backend
    from opsmith import quantization as quantization

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """What is slow to import waits until it is first used."""
        if name in ("export", "llm", "nnapi", "onnx_backend"):
            return importlib.import_module(f"opsmith.{name}")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("opsmith")
        raise AttributeError(f"module 'opsmith' has no attribute {name!r}")
