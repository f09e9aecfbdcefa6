"""Runs graphs over the samples: to see their tensors, or to measure what they have lost."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from opsmith.api.compiling import compile
from opsmith.backends.interface import Backend
from opsmith.data.progress import progress
from opsmith.data.samples import Samples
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

    def observed(self, graph: Graph, values: Iterable[Value], label: str, histograms: bool) -> dict[Value, Statistics]:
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
                for outputs in progress(self.outputs(model), label, self.samples.count):
                    for name, value in computed.items():
                        found[value].add(outputs[name])
        return found

    def outputs(
        self, model: Model, most: int | None = None, extra: Mapping[str, Array] | None = None
    ) -> Iterator[dict[str, Array]]:
        """Real values for real values, on at most so many samples, evenly spread."""
        session, step = model.session(), 1
        if most and not self.source.state:
            step = -(-(self.samples.count or most) // most)
        for place, sample in itertools.islice(self.samples.placed(), 0, most and most * step, step):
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

    def losses(self, graph: Graph) -> dict[str, Loss]:
        """At each output, over all the samples."""
        with self.compiled(graph) as model:
            pairs = zip(self.outputs(self.reference), self.outputs(model), strict=True)
            return Tally(progress(pairs, "Measuring", self.samples.count)).losses()


def _channels(value: Value) -> int:
    size = value.shape[-1] if value.rank else 1
    return max(size, 1) if isinstance(size, int) else 1
