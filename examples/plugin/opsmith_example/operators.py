"""An operator that claims a name in a custom ONNX domain."""

import numpy as np

import opsmith
from opsmith import ops


class SoftCap(opsmith.Operator):
    """Squeeze values smoothly into the range from -limit to limit."""

    limit: float = 30.0

    dtypes = ("float32",)
    source_names = {"onnx": "com.example.SoftCap"}

    def infer(self, x):
        if self.limit <= 0:
            raise opsmith.Error(f"limit must be above zero, but is {self.limit}")
        return x

    def reference(self, x):
        return np.tanh(x / self.limit) * self.limit

    def compose(self, x):
        return ops.tanh(x / self.limit) * self.limit
