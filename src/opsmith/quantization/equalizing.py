"""Evens out a tensor's channels, and has the layers that read it undo that. The float model's outputs stay the same.

The gains go into the layer that makes the tensor, through any operators that keep them. If that cannot be and the
tensor is a float on its way to being rounded, it is multiplied there.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opsmith.ir.graph import Node, Origin, Value, constant, originating
from opsmith.ir.names import RESCALED
from opsmith.ir.types import FLOAT32, FLOAT64, Array
from opsmith.quantization.layers import Layer, layers_of
from opsmith.quantization.naming import Followed
from opsmith.quantization.placement import Placement
from opsmith.quantization.statistics import Statistics

_STRENGTHS = (0.3, 0.5)  # how far to even out the tensor, rather than its readers' weights. More fits the samples only.
_WORTHWHILE = 0.5  # of the noise before
_FAINTEST = 0.1  # of the typical channel's part in the result: one that the samples leave quiet may yet be loud
_WIDEST = 1e6
_SWEEPS = 4  # for weights with one scale, where each pair of layers disturbs the next


@dataclass
class Link:
    """Tensors that carry the same gains, from the layer that makes them, if any, to those that read them."""

    maker: Node | None
    values: list[Value]
    readers: list[Node] = field(default_factory=list)


class _Channels(NamedTuple):
    lows: Array
    highs: Array
    powers: Array
    peaks: Array  # before any relu, where a channel that the samples seldom fire still shows its size


def links(graph: Followed, placement: Placement | None) -> list[Link]:
    """With a `placement`, also those where floats are rounded for layers alone."""
    layers, readers = layers_of(graph), defaultdict(list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)

    def followed(link: Link) -> bool:
        for value in link.values:  # which grows
            if graph.readers[value] > len(readers[value]):
                return False
            for node in readers[value]:
                if node in layers:
                    link.readers.append(node)
                elif value not in node.inputs[1:] and node.op.keeps_gains(*(x.type for x in node.inputs)):
                    link.values += node.outputs
                else:
                    return False
        return True

    found = [link for node in layers if followed(link := Link(node, list(node.outputs)))]
    taken = {value for link in found for value in link.values} | graph.pinned_values
    for value in placement.tensors if placement else ():
        assert placement
        rounding = [node for node in readers[value] if node in placement.nodes]
        if value.node and value not in taken and value not in placement.made and set(rounding) <= layers.keys():
            found.append(Link(None, [value], rounding))
    order = {node: number for number, node in enumerate(graph.nodes)}
    found = [link for link in found if link.readers and isinstance(link.values[0].shape[-1], int)]
    # From the last, since a channel's weight in the result is only plain once the later layers are even.
    return sorted(found, key=lambda link: -max(order[node] for node in link.readers))


def equalized(
    graph: Followed,
    found: list[Link],
    statistics: Mapping[Value, Statistics],
    per_channel: bool,
    rounds_tensors: bool,
) -> Followed:
    """`statistics` are of the readers' inputs. Without them, the makers' weights hint at the channels' sizes."""
    layers, original = layers_of(graph), layers_of(graph)
    divisors: dict[Value, Array] = {}
    rescaled: set[Value] = set()
    for sweep in range(1 if per_channel else _SWEEPS):
        for link in found:
            readers = [layers[node] for node in link.readers]
            if link.maker and not per_channel:
                gains = _balancing(layers[link.maker], readers)
            elif not sweep and (channels := _channels(link, layers, statistics)):
                gains = _quietest(channels, readers, rounds_tensors)
            else:
                continue
            if gains is None:
                continue
            layers |= {layer.node: layer.with_inputs(gains) for layer in readers}
            if link.maker:
                layers[link.maker] = layers[link.maker].with_outputs(1 / gains)
                rescaled.update(link.values)
            else:
                divisors[link.values[0]] = gains
    changed = {node: layer for node, layer in layers.items() if layer.weight is not original[node].weight}
    smoothed = {node for link in found if link.values[0] in divisors and not link.maker for node in link.readers}
    return _rebuilt(graph, changed, {node: divisors[node.inputs[0]] for node in smoothed}, rescaled)


def _rebuilt(
    graph: Followed, layers: Mapping[Node, Layer], divisors: Mapping[Node, Array], rescaled: set[Value]
) -> Followed:
    new: dict[Value, Value] = {}
    scaled: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = [new.get(value, value) for value in node.inputs]
        with originating(*(map(_marked, node.origins) if node.outputs[0] in rescaled else node.origins)):
            if node in divisors:
                inputs[0] = scaled.setdefault(node.inputs[0], inputs[0] * constant(1 / divisors[node]))
            results = [layers[node].applied(inputs[0])] if node in layers else node.with_inputs(inputs).outputs
        new |= zip(node.outputs, results, strict=True)
    tensors = {name + RESCALED * (value in rescaled): value for name, value in graph.tensors.items()}
    result = Followed.like(graph, tensors, graph.pinned).rebuilt(new)
    names = graph.names()
    result.tensors |= {names[value] + RESCALED: copy for value, copy in scaled.items()}
    return result


def _marked(origin: Origin) -> Origin:
    return Origin(origin.name, origin.kind, tuple(name + RESCALED for name in origin.tensors))


def _channels(link: Link, layers: Mapping[Node, Layer], statistics: Mapping[Value, Statistics]) -> _Channels | None:
    if seen := [statistics[node.inputs[0]] for node in link.readers if node.inputs[0] in statistics]:
        lows, highs = np.min([it.lows for it in seen], 0).clip(max=0), np.max([it.highs for it in seen], 0).clip(0)
        first = statistics[link.values[0]]
        peaks = np.max([-lows, highs, -first.lows, first.highs], 0)
        channels = _Channels(*np.array([lows, highs, np.mean([it.powers for it in seen], 0), peaks], FLOAT64))
        return channels if np.isfinite(channels).all() else None
    if link.maker is None:
        return None
    maker = layers[link.maker]
    powers = np.square(maker.weight.reshape(len(maker.weight), -1), dtype=FLOAT64).sum(1)
    powers += 0 if maker.bias is None else np.square(maker.bias, dtype=FLOAT64)
    peaks = 4 * np.sqrt(powers)
    return _Channels(-peaks, peaks, powers, peaks)


def _quietest(channels: _Channels, readers: list[Layer], rounds_tensors: bool) -> Array | None:
    """The gains, among a few, for which rounding adds the least noise to the readers' outputs."""
    grouped = [layer.grouped for layer in readers]
    largest = [abs(weight).max(2) for weight in grouped]
    energies = np.sum([np.square(weight).sum((1, 2), FLOAT64).ravel() for weight in grouped], 0)
    peaks, norms = channels.peaks, np.sqrt(energies)
    if not (parts := peaks * norms).any():
        return None

    def noise(gains: Array) -> float:
        step = ((channels.highs / gains).max() - (channels.lows / gains).min()) / 255
        total = rounds_tensors * step**2 * float(energies @ gains**2)
        for weight, peak in zip(grouped, largest, strict=True):
            steps = (peak * gains.astype(FLOAT32).reshape(len(peak), 1, -1)).max(2).astype(FLOAT64) / 127
            powers = weight.shape[2] * (channels.powers / gains**2).reshape(len(peak), -1).sum(1)
            total += np.square(steps).sum(1) @ powers
        return float(total)

    norms = np.maximum(norms, norms.max() / _WIDEST)
    peaks = np.maximum(peaks, _FAINTEST * np.median(parts[parts > 0]) / norms)
    best = min((_centred(peaks**strength / norms ** (1 - strength)) for strength in _STRENGTHS), key=noise)
    return best.astype(FLOAT32) if noise(best) < _WORTHWHILE * noise(np.ones_like(best)) else None


def _balancing(maker: Layer, readers: list[Layer]) -> Array | None:
    """The gains that give each channel the same largest weight on both sides."""
    before = abs(maker.weight).reshape(len(maker.weight), -1).max(1).astype(FLOAT64)
    after = np.max([abs(layer.grouped).max((1, 2)).ravel() for layer in readers], 0)
    if not (live := (before > 0) & (after > 0)).any():
        return None
    ratios = np.sqrt(before[live] / after[live])
    gains = np.full(len(before), np.median(ratios))
    gains[live] = ratios
    return _centred(gains).astype(FLOAT32)


def _centred(gains: Array) -> Array:
    result: Array = (gains / np.median(gains)).clip(1 / _WIDEST, _WIDEST)
    return result
