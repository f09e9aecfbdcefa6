"""From a float graph and its samples to how each tensor is stored."""

import difflib
from collections.abc import Mapping

from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Value
from opsmith.ir.types import FLOAT32
from opsmith.quantization import traits
from opsmith.quantization.building import Plan
from opsmith.quantization.equalizing import equalized, links
from opsmith.quantization.layers import layers_of
from opsmith.quantization.naming import Followed
from opsmith.quantization.options import Options
from opsmith.quantization.placement import Placement, is_mask
from opsmith.quantization.preparing import prepared
from opsmith.quantization.ranges import Ranges
from opsmith.quantization.running import Runner
from opsmith.quantization.schemes import Encoding, Range
from opsmith.quantization.statistics import Statistics


def planned(source: Graph, options: Options, runner: Runner | None) -> tuple[Plan, Ranges | None]:
    """There are no ranges if only weights are rounded."""
    graph = prepared(source, frozenset(options.overrides))
    _overrides(graph, options)  # so that a wrong name is told before any long work
    is_rounded = options.storage.dtype not in ("float16", "bfloat16")
    if options.equalize and is_rounded:
        graph = _equalized(graph, options, runner)
    biased = [layer.x for layer in layers_of(graph).values()] if options.correct_bias and is_rounded else []
    if options.grid is None:
        statistics = runner.observed(graph, biased, "Calibrating", histograms=False) if runner else {}
        means = {value: it.means for value, it in statistics.items()}
        return Plan(graph, options.storage, means=means, sizes=runner.sizes if runner else {}), None

    ends = [*source.inputs, *source.outputs] if options.integer_io else []
    placement, statistics = _calibrated(graph, options, ends, biased, runner)
    overrides = _overrides(graph, options)
    if unused := [name for name in options.overrides if graph.tensors[name] not in placement.tensors]:
        raise Error(f"the override for {unused[0]!r} has no effect, since it stays float; ask for a full-integer model")
    ranges = Ranges(placement, statistics if runner else None, overrides, options.calibration, options.percentile)
    encodings: dict[Value, Encoding] = {}
    for group in placement.groups():
        encodings |= dict.fromkeys(group, ranges.encoding(group, options.grid))
    means = {value: statistics[value].means for value in biased if value in statistics}
    sizes = runner.sizes if runner else {}
    return Plan(graph, options.storage, {}, encodings, placement, ends, means, sizes), ranges


def _equalized(graph: Followed, options: Options, runner: Runner | None) -> Followed:
    may_multiply = options.grid and runner and not options.full_integer
    found = links(graph, Placement(graph, full_integer=False) if may_multiply else None)
    read = [node.inputs[0] for link in found if options.per_channel or not link.maker for node in link.readers]
    read += [link.values[0] for link in found if options.per_channel]
    statistics = runner.observed(graph, read, "Equalizing", histograms=False, most=runner.affordable) if runner else {}
    return equalized(graph, found, statistics, options.per_channel, rounds_tensors=options.grid is not None)


def _calibrated(
    graph: Followed, options: Options, ends: list[str], biased: list[Value], runner: Runner | None
) -> tuple[Placement, dict[Value, Statistics]]:
    """A tensor that turns out to be a mask stays float, which can make other tensors need ranges."""
    outer = [value for name, value in (*graph.inputs.items(), *graph.outputs.items()) if name in ends]
    masks: set[Value] = set()
    statistics: dict[Value, Statistics] = {}
    while True:
        placement = Placement(graph, options.full_integer, traits.computed_floats(tuple(outer)), masks)
        if runner is None:
            return placement, statistics
        sources = [value for group in placement.groups() for value in placement.sources(group)]
        unseen = [value for value in (*sources, *biased) if value not in statistics]
        statistics |= runner.observed(graph, unseen, "Calibrating", histograms=options.calibration != "minmax")
        if not (found := {value for value in sources if is_mask(*statistics[value].extremes)} - masks):
            return placement, statistics
        masks |= found


def _overrides(graph: Followed, options: Options) -> Mapping[Value, Range]:
    overrides = {}
    for name, given in options.overrides.items():
        if (value := graph.tensors.get(name)) is None:
            near = ", ".join(map(repr, difflib.get_close_matches(name, graph.tensors)))
            hint = near and f"; the nearest are {near}"
            raise Error(f"the override for {name!r} names no tensor that the model takes or computes{hint}")
        if value.data is not None or value.dtype != FLOAT32:
            kind = "a constant, whose range is its own" if value.data is not None else f"{value.dtype.name}"
            raise Error(f"the override for {name!r} names no computed float32 tensor: that is {kind}")
        overrides[value] = traits.checked_range(given, f"the override for {name!r}")
    return overrides
