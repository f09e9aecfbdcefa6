"""Resize, and Upsample, which it replaced."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.formats import shapes
from opsmith.formats.onnx.operands import choice
from opsmith.formats.ratios import Ratio
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import normalize_axes
from opsmith.ops.resize import Resize

_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# tf_half_pixel_for_nn samples half a cell further on than half_pixel, which another rounding makes up for.
_HALF_A_CELL_ON = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


@translates("onnx", "Resize", "Upsample")
def resize(node: SourceNode) -> Value:
    if node.kind == "Upsample" or node.version < 11:
        return _before_opset_11(node)
    x, sampling = node.input(0), _sampling(node)
    policy = choice(node, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    axes = normalize_axes(node.attribute("axes", range(x.rank)), x.rank)
    scales, sizes = (None if value is None or value.type.size == 0 else value for value in map(node.optional, (2, 3)))
    if scales is not None and sizes is None:
        return _scaled(x, _by_axis(axes, shapes.ratios(scales, "scales"), "scales"), sampling)
    if sizes is None or scales is not None:
        raise Error("exactly one of scales and sizes must be given")
    wanted = _by_axis(axes, shapes.sizes(sizes, "sizes"), "sizes")
    if policy == "stretch":
        return _resized(x, [wanted.get(axis, size) for axis, size in enumerate(x.shape)], [], sampling)
    ratios = [Ratio(size) / Ratio(x.shape[axis]) for axis, size in wanted.items()]
    if not all(ratio.is_constant for ratio in ratios):
        raise shapes.DataDependentError(f"keep_aspect_ratio_policy={policy!r} on a free dimension")
    scale = (min if policy == "not_larger" else max)(ratios, key=float)
    shape = [(scale * Ratio(n) + Ratio(1, 2)).floor() if axis in axes else n for axis, n in enumerate(x.shape)]
    return _resized(x, shape, [float(scale) if axis in axes else 1.0 for axis in range(x.rank)], sampling)


def _before_opset_11(node: SourceNode) -> Value:
    x, mode = node.input(0), choice(node, "mode", ("nearest", "linear", "bilinear")).removeprefix("bi")
    given = constant(np.array(node.attribute("scales"), np.float32)) if "scales" in node.attributes else node.input(1)
    scales = _by_axis(range(x.rank), shapes.ratios(given, "scales"), "scales")
    sampling = {"mode": mode, "coordinates": "asymmetric", "rounding": "floor"}
    if mode == "nearest" and node.kind == "Resize":
        if not all(scale.is_constant for scale in scales.values()):
            raise shapes.DataDependentError("opset 10's nearest mode and scales computed from a free dimension")
        # The nearest cell is found by rounding up along axes that shrink, and down along the others.
        shrinking = {axis: scales.pop(axis) for axis in range(x.rank) if float(scales[axis]) < 1}
        x = _scaled(x, shrinking, {**sampling, "rounding": "ceil"})
    return _scaled(x, scales, sampling)


def _sampling(node: SourceNode) -> dict[str, Any]:
    mode, rounding = choice(node, "mode", ("nearest", "linear", "cubic")), choice(node, "nearest_mode", _ROUNDINGS)
    shifted = ["tf_half_pixel_for_nn"] if mode == "nearest" and rounding in _HALF_A_CELL_ON else []
    coordinates = choice(node, "coordinate_transformation_mode", (*_COORDINATES, *shifted))
    if coordinates in shifted:
        coordinates, rounding = "half_pixel", _HALF_A_CELL_ON[rounding]
    if node.attribute("antialias", 0) and mode != "nearest":
        raise UnsupportedError("antialias=1")
    node.attribute("extrapolation_value", None)  # like the input `roi`, it only concerns tf_crop_and_resize
    return {
        "mode": mode,
        "coordinates": coordinates,
        "rounding": rounding,
        "cubic_coefficient": node.attribute("cubic_coeff_a", -0.75),
        "exclude_outside": node.attribute("exclude_outside", 0),
    }


def _by_axis(axes: Sequence[int], values: Sequence[Any], name: str) -> dict[int, Any]:
    if len(values) != len(axes):
        raise Error(f"{name} must have {len(axes)} values, but has {len(values)}")
    return dict(zip(axes, values, strict=True))


def _scaled(x: Value, by_axis: dict[int, Ratio], sampling: dict[str, Any]) -> Value:
    scales = [by_axis.get(axis, Ratio(1)) for axis in range(x.rank)]
    shape = [_scaled_size(size, scale) for size, scale in zip(x.shape, scales, strict=True)]
    if all(scale.is_constant for scale in scales):
        if not all(float(scale) > 0 for scale in scales):
            raise Error(f"scales must be positive, not {[float(scale) for scale in scales]}")
        return _resized(x, shape, [float(np.float32(scale)) for scale in scales], sampling)
    # Old exporters state a size as the scale `size / shape`.
    if any(new * s.denominator != old * s.numerator for old, new, s in zip(x.shape, shape, scales, strict=True)):
        raise UnsupportedError("scales computed from a free dimension")
    return _resized(x, shape, [], sampling)


def _scaled_size(size: Dim, scale: Ratio) -> Dim:
    if isinstance(size, int) and scale.is_constant:
        return math.floor(np.float32(size) * np.float32(scale))  # the rounding that other runtimes have
    return (Ratio(size) * scale).floor()


def _resized(x: Value, shape: Sequence[Dim], scales: Sequence[float], sampling: dict[str, Any]) -> Value:
    if tuple(shape) == x.shape and all(scale == 1 for scale in scales):
        return x
    return Resize(shape=tuple(shape), scales=tuple(scales), **sampling)(x)
