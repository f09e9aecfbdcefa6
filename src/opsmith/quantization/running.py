"""Runs graphs over the samples: to see their tensors, or to measure what they have lost."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from opsmith.api.compiling import compile
from opsmith.backends.interface import Backend
from opsmith.data.progress import progress
from opsmith.data.samples import Samples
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

# What needs no more than a fair share of the samples takes those that this many operations pay for, or a few.
_OPERATIONS, _FEW = 2e11, 32


@dataclass
class Runner:
    """A model with state takes the samples in order, as one session."""

    source: Graph
    samples: Samples
    backends: Sequence[str | Backend]
    threads: int | None

    def compiled(self, graph: Graph) -> Model:
        return compile(graph, backends=self.backends, threads=self.threads)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The free dimensions of the first sample."""
        place, sample = next(self.samples.placed())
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

    @cached_property
    def _count(self) -> int:
        return sum(1 for _ in progress(self.samples, "Reading the samples", self.samples.count))

    def chosen(self, most: int | None) -> range:
        """The numbers of at most so many samples: evenly spread, or with state the first."""
        most = most or self._count
        return range(min(most, self._count)) if self.source.state else range(0, self._count, -(-self._count // most))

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
            with self.compiled(with_state(graph, self.source, computed)) as model:
                for outputs in progress(self.outputs(model, most), label, len(self.chosen(most))):
                    for name, value in computed.items():
                        found[value].add(outputs[name])
        return found

    def outputs(
        self, model: Model, most: int | None = None, extra: Mapping[str, Array] | None = None
    ) -> Iterator[dict[str, Array]]:
        """Real values for real values, on at most so many samples, evenly spread."""
        session, chosen = model.session(), self.chosen(most)
        for place, sample in itertools.islice(self.samples.placed(), 0, chosen.stop, chosen.step):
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

    def losses(self, graph: Graph, most: int | None = None) -> dict[str, Loss]:
        """At each output."""
        with self.compiled(graph) as model:
            pairs = zip(self.outputs(self.reference, most), self.outputs(model, most), strict=True)
            return Tally(progress(pairs, "Measuring", len(self.chosen(most)))).losses()


def _channels(value: Value) -> int:
    size = value.shape[-1] if value.rank else 1
    return max(size, 1) if isinstance(size, int) else 1
