"""Runs two models over the samples, and gathers what was measured."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from opsmith.api.compiling import DEFAULT_BACKENDS, choose_backends, choose_threads, compile_graph
from opsmith.backends.interface import Backend
from opsmith.data.progress import progress
from opsmith.data.samples import Samples
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error, FallbackWarning, located
from opsmith.ir.graph import Graph
from opsmith.ir.types import Array, TensorType, bit_width, is_float, unbroadcast
from opsmith.runtime.model import Model
from opsmith.tools.benchmark import measure
from opsmith.tools.compare.ends import Ends
from opsmith.tools.compare.layers import LayerMeter, LayerMeters
from opsmith.tools.compare.pairing import Tensors, pair_layers
from opsmith.tools.compare.report import Layer, Output, Report, Side, SourceNode

RANDOM_SAMPLES = 8
# Where a layer counts as diverging: float32 rounds far above the first, and sound int8 stays above the second.
FLOAT_THRESHOLD_DB = 60.0
NARROW_THRESHOLD_DB = 20.0

Sampler = Callable[[Mapping[str, TensorType]], Samples | None]


@dataclass(frozen=True)
class Subject:
    graph: Graph
    backends: Sequence[str | Backend] = DEFAULT_BACKENDS


def compare(
    a: Subject,
    b: Subject,
    sampler: Sampler,
    *,
    threshold_db: float | None = None,
    seconds: float = 0.5,
    threads: int | None = None,
) -> Report:
    """B, judged by A. `sampler` is given A's input types; if it has no samples, they are random."""
    for subject in a, b:
        _require_tensors(subject.graph)
    tensors_a, tensors_b = Tensors(a.graph), Tensors(b.graph)
    ends = Ends(tensors_a, tensors_b)
    pairs = pair_layers(tensors_a, tensors_b, ends.outputs)
    given = sampler(ends.inputs_a)
    samples = given or Samples(_random_samples(ends.inputs_a), ends.inputs_a)
    place, first = next(samples.placed())
    with located(place):
        ends.for_b(first)  # before the wait for the compiler

    with ExitStack() as models:

        def compiled(subject: Subject, graph: Graph) -> Model:
            model = compile_graph(lambda: graph, choose_backends(subject.backends), choose_threads(threads))
            return models.enter_context(model)

        model_a, model_b = (compiled(it, it.graph) for it in progress((a, b), "Compiling"))
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):  # The models have said so.
            compilers = partial(compiled, a), partial(compiled, b)
            layers = LayerMeters(pairs, a.graph, b.graph, *compilers)
        with located(place):
            ends.choose_layouts(model_a, model_b, first)
        for place, sample in progress(samples.placed(), "Comparing", samples.count):
            with located(place):
                other = ends.for_b(sample)
                ends.add(model_a.run(sample), model_b.run(other))
                layers.add(sample, other)
        sides = _side(a, model_a, first, seconds), _side(b, model_b, ends.for_b(first), seconds)

    if threshold_db is None:
        threshold_db = NARROW_THRESHOLD_DB if _is_narrow(a.graph) or _is_narrow(b.graph) else FLOAT_THRESHOLD_DB
    outputs = {
        name: Output(it.noise.snr_db, it.noise.max_error, it.agreeing / it.rows if it.rows else None)
        for name, it in ends.meters.items()
    }
    found = [_layer(meter) for meter in layers.meters.values()]
    return Report(*sides, samples.count or 0, given is None, threshold_db, outputs, found)


def _require_tensors(graph: Graph) -> None:
    for name, value in (*graph.inputs.items(), *graph.outputs.items()):
        if isinstance(value.type, ContainerType):
            raise Error(f"{graph.name}: {name!r} is {value.type}, but only tensors can be compared")


def _random_samples(types: Mapping[str, TensorType]) -> Iterator[dict[str, Array]]:
    for name, type in types.items():
        if not all(isinstance(size, int) for size in type.shape[1:]):
            raise Error(f"the input {name!r} is {type}; give --samples, or fix its free sizes with --shape")
    random = np.random.default_rng(0)

    def drawn(type: TensorType) -> Array:
        shape = [size if isinstance(size, int) else 1 for size in type.shape]
        if is_float(type.dtype):
            return np.asarray(random.random(shape, np.float32)).astype(type.dtype)
        if type.quantization or type.dtype == np.uint8:
            return random.integers(np.iinfo(type.dtype).min, np.iinfo(type.dtype).max, shape, type.dtype, endpoint=True)
        return random.integers(0, 2, shape).astype(type.dtype)  # valid as indices and as masks

    return ({name: drawn(type) for name, type in types.items()} for _ in range(RANDOM_SAMPLES))


def _is_narrow(graph: Graph) -> bool:
    values = (value for part in graph.nested() for value in part.readers)
    narrow = (x for x in values if x.dtype.itemsize < 4 and x.dtype.kind != "b")
    # Plain integers count only as weights: an input's may be pixels or letters.
    return any(x.type.quantization or is_float(x.dtype) or (x.is_constant and x.rank > 1) for x in narrow)


def _side(subject: Subject, model: Model, inputs: dict[str, Array], seconds: float) -> Side:
    graph = subject.graph
    constants = {id(it.data): it.data for part in graph.nested() for it in part.constants() if it.data is not None}
    bits = sum(unbroadcast(data).size * bit_width(data.dtype) for data in constants.values())
    return Side(
        graph.name,
        [it if isinstance(it, str) else it.name for it in subject.backends],
        os.path.getsize(graph.name) if os.path.isfile(graph.name) else None,  # noqa: PTH113, PTH202 (any name will do)
        (bits + 7) // 8,
        measure(lambda: model.run(inputs), seconds).median,
    )


def _layer(meter: LayerMeter) -> Layer:
    pair = meter.pair
    # Merged nodes go by the first, such as the convolution; a long stretch by where it ends.
    name = pair.nodes[0 if len(pair.nodes) <= 4 else -1].name or pair.tensor
    accumulated, alone = meter.differences()
    nodes = [SourceNode(node.name, node.kind) for node in pair.nodes]
    return Layer(name, pair.tensor, nodes, pair.rescaled_axis is not None, accumulated, alone)
