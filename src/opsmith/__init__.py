"""opsmith compiles trained neural networks to native code, and runs them."""

from opsmith.api import compile, load
from opsmith.ir.errors import Error, FallbackWarning
from opsmith.ir.graph import Graph
from opsmith.ir.types import TensorType
from opsmith.runtime.model import Model

__all__ = ["Error", "FallbackWarning", "Graph", "Model", "TensorType", "compile", "load"]
