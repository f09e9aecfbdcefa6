"""Resize, and Upsample, which it replaced."""

import contextlib
import math
import typing
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.ratios import Ratio
from opsmith.formats.onnx.operands import choice
from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.measures import measured
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, FLOAT64, INT64, normalize_axes
from opsmith.ops.activations import Clip
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.functions import Floor, Round
from opsmith.ops.gather import Gather
from opsmith.ops.reduce import Max, Min
from opsmith.ops.resize import Coordinates, Resize
from opsmith.ops.sizes import Sizes
from opsmith.ops.views import Expand

_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@translates("onnx", "Resize", "Upsample")
def resize(node: SourceNode) -> Value:
    if node.kind == "Upsample" or node.version < 11:
        return _before_opset_11(node)
    x = node.input(0)
    coordinates = choice(node, "coordinate_transformation_mode", (*typing.get_args(Coordinates), "tf_crop_and_resize"))
    sampling = {
        "mode": choice(node, "mode", ("nearest", "linear", "cubic")),
        "rounding": choice(node, "nearest_mode", _ROUNDINGS),
        "cubic_coefficient": node.attribute("cubic_coeff_a", -0.75),
        "exclude_outside": node.attribute("exclude_outside", 0),
        "antialias": node.attribute("antialias", 0),
        "fill": node.attribute("extrapolation_value", 0.0),
    }
    policy = choice(node, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    axes = normalize_axes(node.attribute("axes", range(x.rank)), x.rank)
    scales, sizes = (None if value is None or value.type.size == 0 else value for value in map(node.optional, (2, 3)))
    if scales is not None and sizes is None:
        target = _scaled(x, axes, scales)
    elif sizes is not None and scales is None:
        target = _sized(x, _by_axis(axes, shapes.sizes(sizes, "sizes"), "sizes"), policy)
    else:
        raise Error("exactly one of scales and sizes must be given")
    if coordinates == "tf_crop_and_resize":
        return _resized(x, _cropped(x, target, node.input(1)), sampling)
    return _resized(x, target, {**sampling, "coordinates": coordinates})


class _Target(typing.NamedTuple):
    sizes: dict[int, Dim]  # by axis
    scales: Sequence[float] | Value = ()  # for the same axes; none where they are the ratios of the sizes
    region: Value | None = None


def _before_opset_11(node: SourceNode) -> Value:
    x, mode = node.input(0), choice(node, "mode", ("nearest", "linear", "bilinear")).removeprefix("bi")
    scales = constant(np.array(node.attribute("scales"), np.float32)) if "scales" in node.attributes else node.input(1)
    target, sampling = _scaled(x, range(x.rank), scales), {"mode": mode, "coordinates": "asymmetric"}
    if mode == "nearest" and node.kind == "Resize":
        # The nearest cell is found by rounding up along axes that shrink, and down along the others.
        smaller = {axis: dims.minimum(size, x.shape[axis]) for axis, size in target.sizes.items()}
        if isinstance(target.scales, Value):
            shrinking, growing = Minimum()(target.scales, 1), Maximum()(target.scales, 1)
        else:
            shrinking, growing = ([limit(scale, 1) for scale in target.scales] for limit in (min, max))
            for axis, scale in enumerate(target.scales):
                smaller[axis] = target.sizes[axis] if scale < 1 else x.shape[axis]
        x = _resized(x, _Target(smaller, shrinking), {**sampling, "rounding": "ceil"})
        target = target._replace(scales=growing)
    return _resized(x, target, {**sampling, "rounding": "floor"})


def _by_axis(axes: Sequence[int], values: Sequence[Any], name: str) -> dict[int, Any]:
    if len(values) != len(axes):
        raise Error(f"{name} must have {len(axes)} values, but has {len(values)}")
    return dict(zip(axes, values, strict=True))


def _scaled(x: Value, axes: Sequence[int], given: Value) -> _Target:
    with contextlib.suppress(shapes.DataDependentError):
        scales = _by_axis(axes, shapes.ratios(given, "scales"), "scales")
        sizes = {axis: _scaled_size(x.shape[axis], scale) for axis, scale in scales.items()}
        if all(scale.is_constant for scale in scales.values()):
            numbers = [float(np.float32(scale)) for scale in scales.values()]
            if not all(number > 0 for number in numbers):
                raise Error(f"scales must be positive, not {numbers}")
            return _Target(sizes, numbers)
        # Old exporters state a size as the scale `size / shape`.
        if all(sizes[axis] * s.denominator == x.shape[axis] * s.numerator for axis, s in scales.items()):
            return _Target(sizes)
    factors = _vector(given, len(axes), "scales")
    return _measured(axes, _real(x.shape[axis] for axis in axes) * factors, factors)


def _sized(x: Value, sizes: dict[int, Dim], policy: str) -> _Target:
    if policy == "stretch":
        return _Target(sizes)
    ratios = [Ratio(size) / Ratio(x.shape[axis]) for axis, size in sizes.items()]
    if all(ratio.is_constant for ratio in ratios):
        scale = (min if policy == "not_larger" else max)(ratios, key=float)
        rounded = {axis: (scale * Ratio(x.shape[axis]) + Ratio(1, 2)).floor() for axis in sizes}
        return _Target(rounded, [float(scale)] * len(sizes))
    old = _real(x.shape[axis] for axis in sizes)
    factor = (Min if policy == "not_larger" else Max)()(_real(sizes.values()) / old)
    return _measured(list(sizes), old * factor + 0.5, Expand(shape=old.shape)(factor))


def _measured(axes: Sequence[int], sizes: Value, factors: Value) -> _Target:
    whole = cast(Floor()(sizes), INT64)
    return _Target({axis: measured(whole[number]) for number, axis in enumerate(axes)}, factors)


def _cropped(x: Value, target: _Target, roi: Value) -> _Target:
    sizes, scales = target.sizes, target.scales
    region = reshaped(_vector(roi, 2 * len(sizes), "roi"), (2, len(sizes)))
    if not isinstance(scales, Value):
        ratios = _real(sizes.values()) / _real(x.shape[axis] for axis in sizes)
        scales = constant(np.array(scales, FLOAT32)) if scales else ratios
    if roi.data is None:
        return _Target(sizes, scales, region)
    is_whole = (roi.data.reshape(2, -1).T == (0, 1)).all(1)
    kept = {n: axis for n, axis in enumerate(sizes) if not is_whole[n] or sizes[axis] != x.shape[axis]}
    picks = np.array(list(kept), INT64)
    return _Target(
        {axis: sizes[axis] for axis in kept.values()}, Gather()(scales, picks), Gather(axis=1)(region, picks)
    )


def _vector(value: Value, length: int, name: str) -> Value:
    conditions.require_equal(value.type.size, length, f"{name} must have {length} values, but is {value.type}")
    return cast(reshaped(value, (length,)), FLOAT32)


def _real(sizes: Iterable[Dim]) -> Value:
    return cast(Sizes(values=tuple(sizes))(), FLOAT32)


def _scaled_size(size: Dim, scale: Ratio) -> Dim:
    if isinstance(size, int) and scale.is_constant:
        return math.floor(np.float32(size) * np.float32(scale))  # the rounding that other runtimes have
    return (Ratio(size) * scale).floor()


def _resized(x: Value, target: _Target, sampling: dict[str, Any]) -> Value:
    op = Resize(shape=tuple(target.sizes.get(axis, size) for axis, size in enumerate(x.shape)), **sampling)
    inputs = [value for value in (target.scales, target.region) if isinstance(value, Value)]
    if isinstance(target.scales, Value):
        op = op.replace(axes=tuple(target.sizes))
    elif target.scales:
        by_axis = dict(zip(target.sizes, target.scales, strict=True))
        op = op.replace(scales=[by_axis.get(axis, 1) for axis in range(x.rank)])
    if op.shape == x.shape and not op.axes and all(scale == 1 for scale in op.scales):
        return x
    if op.mode == "nearest" or x.dtype.kind not in "iu":
        return typing.cast(Value, op(x, *inputs))
    y, limits = op(cast(x, FLOAT32 if x.dtype.itemsize < 4 else FLOAT64), *inputs), np.iinfo(x.dtype)
    return cast(Clip(low=limits.min, high=limits.max)(Round()(y)), x.dtype)
