"""opsmith compiles trained neural networks to native code, and runs them."""

import importlib
from types import ModuleType

from opsmith import lang, nn, ops, trace
from opsmith.api import compile, load, save
from opsmith.backends.tuned import tuned
from opsmith.formats.limits import Limits
from opsmith.ir.builder import GraphBuilder
from opsmith.ir.conditions import require_at_least, require_equal
from opsmith.ir.errors import Error, FallbackWarning
from opsmith.ir.example import Example
from opsmith.ir.graph import Graph
from opsmith.ir.operator import Operator
from opsmith.ir.quantization import Quantization
from opsmith.ir.registry import translates
from opsmith.ir.types import TensorType
from opsmith.ir.visitor import Visitor
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.quantized import integer_form, quantized
from opsmith.quantization import QuantizationWarning, quantize
from opsmith.runtime.model import Model

__all__ = [
    "Elementwise",
    "Error",
    "Example",
    "FallbackWarning",
    "Graph",
    "GraphBuilder",
    "Limits",
    "Model",
    "Operator",
    "Quantization",
    "QuantizationWarning",
    "TensorType",
    "Visitor",
    "compile",
    "integer_form",
    "lang",
    "load",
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


def __getattr__(name: str) -> ModuleType:
    """`opsmith.llm` and `opsmith.export` are imported when they are first used."""
    if name in ("llm", "export"):
        return importlib.import_module(f"opsmith.{name}")
    raise AttributeError(f"module 'opsmith' has no attribute {name!r}")
