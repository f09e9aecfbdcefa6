"""Runs graphs over the samples: to see their tensors, or to measure what they have lost."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from opsmith.api.compiling import choose_backends, choose_threads, compile_graph
from opsmith.backends.interface import Backend
from opsmith.data.progress import progress
from opsmith.data.sample_files import Placed
from opsmith.data.samples import Samples, SampleSource
from opsmith.ir import dims
from opsmith.ir.errors import located
from opsmith.ir.graph import Graph, Value
from opsmith.ir.names import Names
from opsmith.ir.types import Array
from opsmith.ops.quantized import Dequantize, Quantize
from opsmith.quantization.loss import Loss, Tally
from opsmith.quantization.naming import with_state
from opsmith.quantization.statistics import Statistics
from opsmith.runtime.model import Model
from opsmith.runtime.signature import Signature

T = TypeVar("T")

# What needs no more than a fair share of the samples takes those that this many operations pay for, or a few.
_OPERATIONS, _FEW = 2e11, 32


class Runner(ABC):
    """A model with state takes the samples in order, as one session."""

    def __init__(self, source: Graph, backends: Sequence[str | Backend], threads: int | None) -> None:
        self.source, self.backends, self.threads = source, backends, threads

    @property
    @abstractmethod
    def count(self) -> int:
        """Of the samples."""

    @abstractmethod
    def placed(self, numbers: range) -> Iterator[Placed]:
        """The samples with these numbers."""

    @abstractmethod
    def statistics(
        self, graph: Graph, numbers: range, channels: Mapping[str, int], histograms: bool, label: str | None
    ) -> dict[str, Statistics]:
        """Of the outputs that `channels` names. With a `label`, progress is shown."""

    @abstractmethod
    def tally(self, graph: Graph, numbers: range, label: str | None) -> Tally:
        """Its outputs against the source's."""

    def compiled(self, graph: Graph) -> Model:
        return compile_graph(lambda: graph, choose_backends(self.backends), choose_threads(self.threads))

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The free dimensions of the first sample."""
        place, sample = next(self.placed(range(1)))
        with located(place):
            inputs = {name: value.type for name, value in self.source.inputs.items()}
            return Signature(inputs, {}, [], []).sizes([sample[name].shape for name in inputs])

    @cached_property
    def reference(self) -> Model:
        return self.compiled(self.source)

    @cached_property
    def affordable(self) -> int:
        costs = (node.flops for node in self.source.nodes)
        cost = sum(dims.evaluate(it, self.sizes) for it in costs if dims.symbols(it) <= self.sizes.keys())
        return max(_FEW, int(_OPERATIONS / max(cost, 1)))

    def chosen(self, most: int | None) -> range:
        """The numbers of at most so many samples: evenly spread, or with state the first."""
        most = most or self.count
        return range(min(most, self.count)) if self.source.state else range(0, self.count, -(-self.count // most))

    def observed(
        self, graph: Graph, values: Iterable[Value], label: str, histograms: bool, most: int | None = None
    ) -> dict[Value, Statistics]:
        """Of these tensors of a stateless graph."""
        names = Names(graph.outputs)
        wanted = {names.unique("observed"): value for value in dict.fromkeys(values)}
        found = {value: Statistics(_channels(value), histograms) for value in wanted.values()}
        computed = {name: value for name, value in wanted.items() if value.data is None}
        for value in found:
            if value.data is not None:
                found[value].add(value.data)
        if computed:
            channels = {name: _channels(value) for name, value in computed.items()}
            probe = with_state(graph, self.source, computed)
            seen = self.statistics(probe, self.chosen(most), channels, histograms, label)
            found |= {value: seen[name] for name, value in computed.items()}
        return found

    def losses(self, graph: Graph, most: int | None = None) -> dict[str, Loss]:
        """At each output."""
        return self.tally(graph, self.chosen(most), "Measuring").losses()

    def outputs(
        self, model: Model, most: int | None = None, extra: Mapping[str, Array] | None = None
    ) -> Iterator[dict[str, Array]]:
        """Real values for real values, on at most so many samples, evenly spread."""
        return self._outputs(model, self.chosen(most), extra)

    def _outputs(
        self, model: Model, numbers: range, extra: Mapping[str, Array] | None = None
    ) -> Iterator[dict[str, Array]]:
        session = model.session()
        for place, sample in self.placed(numbers):
            inputs = dict(sample) | dict(extra or {})
            for name, type in model.inputs.items():
                if type.quantization:
                    inputs[name] = Quantize(dtype=type.dtype.name, quantization=type.quantization).reference(
                        sample[name]
                    )
            with located(place):
                outputs = session.run(inputs)
            for name, type in model.outputs.items():
                if type.quantization:
                    outputs[name] = Dequantize(quantization=type.quantization).reference(outputs[name])
            yield outputs


class LocalRunner(Runner):
    def __init__(
        self, source: Graph, samples: SampleSource, backends: Sequence[str | Backend], threads: int | None
    ) -> None:
        super().__init__(source, backends, threads)
        self.samples = Samples(samples, {name: value.type for name, value in source.inputs.items()})

    @cached_property
    def count(self) -> int:
        return sum(1 for _ in progress(self.samples, "Reading the samples", self.samples.count))

    def placed(self, numbers: range) -> Iterator[Placed]:
        return itertools.islice(self.samples.placed(), numbers.start, numbers.stop, numbers.step)

    def statistics(
        self, graph: Graph, numbers: range, channels: Mapping[str, int], histograms: bool, label: str | None
    ) -> dict[str, Statistics]:
        found = {name: Statistics(count, histograms) for name, count in channels.items()}
        with self.compiled(graph) as model:
            for outputs in _shown(self._outputs(model, numbers), label, len(numbers)):
                for name, statistics in found.items():
                    statistics.add(outputs[name])
        return found

    def tally(self, graph: Graph, numbers: range, label: str | None) -> Tally:
        with self.compiled(graph) as model:
            pairs = zip(self._outputs(self.reference, numbers), self._outputs(model, numbers), strict=True)
            return Tally(_shown(pairs, label, len(numbers)))


def _shown(items: Iterable[T], label: str | None, total: int) -> Iterable[T]:
    return items if label is None else progress(items, label, total)


def _channels(value: Value) -> int:
    size = value.shape[-1] if value.rank else 1
    return max(size, 1) if isinstance(size, int) else 1
