"""Which values may differ between backends by rounding, and by how much.

A backend is right if it gives what `ref` would with every rounding operator's operands and result a little off. So the
bound is measured: `ref` runs with such noise, and cancellation or a steep function widen the bound only as they must.
"""

import numpy as np

import opsmith
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, float_limits, is_float, is_half
from opsmith.passes.rewriting import rewrite, within_subgraphs

WHOLE = "whole"  # names the nodes that sum and multiply small whole numbers, which no order of operations rounds
JUMPS = {"Floor", "Ceil", "Round", "Sign", "Mod", "TopK"}  # besides all that makes integers or Booleans of floats
_EXACT = JUMPS | {
    *("Reshape", "Transpose", "Slice", "Expand", "Concat", "Pad", "Gather", "GatherElements", "Where", "Dequantize"),
    *("Neg", "Abs", "Relu", "Clip", "Maximum", "Minimum", "Max", "Min", "MaxPool", "Cast"),
}

_ULPS = 32  # of float32 and float64, for long sums, polynomials and Winograd. Halves are summed in float32, and get 1.
_MARGIN = 4  # times the largest deviation that the noise causes
_TRIALS = 24


def is_exact(value):
    """Whether every backend must give the same number."""
    node = value.node
    return not node or not is_float(value.dtype) or (not _rounds(node) and all(map(is_exact, node.inputs)))


def _rounds(node):
    return node.op.kind not in _EXACT and node.name != WHOLE


def bounds(graph, inputs, expected):
    """Ever wider bounds on each float output's error, up to the final one. NaN where an infinity leaves none."""
    noise = np.random.RandomState(0)

    class Shake(Operator, register=False):
        def infer(self, x):
            return x

        def reference(self, x):
            wide, limits = x.astype(np.float64), float_limits(x.dtype)
            if is_half(x.dtype) and trial % 2:  # between halves `cpu` keeps float32, so it may not have overflowed
                wide = np.where(np.isinf(wide), np.copysign(float(limits.max) / 2, wide), wide)
            floor = _ULPS * float(float_limits(FLOAT32 if is_half(x.dtype) else x.dtype).eps)
            own = float(limits.eps) * np.abs(wide) + float(limits.smallest_subnormal)
            return wide + noise.uniform(-1, 1, x.shape) * (own + floor * np.abs(wide).max(initial=0))

    def shake(value):
        return Shake()(value) if is_float(value.dtype) else value

    def rule(node, _):
        if node.op.graphs or not is_float(node.outputs[0].dtype):
            return None
        if _rounds(node):
            return list(map(shake, node.with_inputs(map(shake, node.inputs)).outputs))
        return shake(node.outputs[0]) if node.op.kind == "Cast" and not is_exact(node.inputs[0]) else None

    def shaken(part):
        return rewrite(within_subgraphs(part, shaken), rule)

    widest = {name: 0.0 for name, y in expected.items() if is_float(y.dtype)}
    with opsmith.compile(shaken(graph), backends=["ref"]) as model:
        for trial in range(_TRIALS):  # noqa: B007 (`Shake` reads it)
            results = model.run(inputs)
            widest = {
                name: np.maximum(most, _MARGIN * distance(results[name], expected[name]))
                for name, most in widest.items()
            }
            yield {name: most if np.isfinite(most) else np.nan for name, most in widest.items()}


def distance(a, b):
    """The largest difference of two float arrays. It is infinite where only one has a NaN."""
    with np.errstate(all="ignore"):
        a, b = a.astype(np.float64), b.astype(np.float64)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)).max(initial=0)
