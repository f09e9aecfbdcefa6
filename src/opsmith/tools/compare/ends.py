"""The two whole models, as users run them: giving both the same input, and measuring their outputs."""

from dataclasses import dataclass, field

import numpy as np

from opsmith.data.fitting import fits
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType, is_float
from opsmith.runtime.model import Model
from opsmith.tools.compare.layouts import Bridge, channel_moves
from opsmith.tools.compare.noise import Noise
from opsmith.tools.compare.pairing import Tensors, pair_ends
from opsmith.tools.compare.probing import decoded, encoded
from opsmith.tools.ranking import score_rows

_CLEARLY_DB = 6


@dataclass
class OutputMeter:
    noise: Noise = field(default_factory=Noise)
    rows: int = 0  # of class scores
    agreeing: int = 0  # the rows with the same best class
    bridge: Bridge = field(default_factory=lambda: Bridge(any_order=False))

    def add(self, a: Array, b: Array) -> None:
        self.bridge.learn(a, b)
        self.noise.add(a, aligned := self.bridge.aligned(a, b))
        if is_float(a.dtype) and (scores := score_rows(a)) is not None and scores.shape[1] > 1:
            self.rows += len(scores)
            if aligned is not None:
                others = aligned.reshape(scores.shape)
                same = (scores.argmax(1) == others.argmax(1)) & (np.isnan(scores) == np.isnan(others)).all(1)
                self.agreeing += int(same.sum())


class Ends:
    def __init__(self, a: Tensors, b: Tensors) -> None:
        self.inputs = pair_ends("inputs", a.graph.inputs, b.graph.inputs)
        self.outputs = pair_ends("outputs", a.graph.outputs, b.graph.outputs)
        self.meters = {name: OutputMeter() for name in self.outputs}
        self.inputs_a, self._inputs_b, self._outputs_a, self._outputs_b = (
            {name: side.real_type(value) for name, value in ends.items()}
            for side, ends in ((a, a.graph.inputs), (b, b.graph.inputs), (a, a.graph.outputs), (b, b.graph.outputs))
        )
        self._preferred: dict[str, tuple[int, ...]] = {}  # the order of axes, for an input whose shape allows several
        for name, other in self.outputs.items():
            x, y = self._outputs_a[name], self._outputs_b[other]
            if _cannot_agree(x, y):
                raise Error(f"the output {name!r} is {x}, but the second model's {other!r} is {y}")

    def for_b(self, sample: dict[str, Array]) -> dict[str, Array]:
        """A's inputs in B's names, types and layouts."""
        inputs = {}
        for name, other in self.inputs.items():
            array, own, wanted = sample[name], self.inputs_a[name], self._inputs_b[other]
            orders = self._orders(name, array)
            order = self._preferred[name] if self._preferred.get(name) in orders else orders[0]
            is_same = (own.dtype, own.quantization) == (wanted.dtype, wanted.quantization)
            array = (array if is_same else decoded(array, own)).transpose(order)
            inputs[other] = np.asarray(array, order="C") if is_same else encoded(array, wanted)
        return inputs

    def choose_layouts(self, a: Model, b: Model, sample: dict[str, Array]) -> None:
        """Where an input's shape fits B with its channels first or last, take the way that gives the nearer outputs."""
        for name in self.inputs:
            if len(orders := self._orders(name, sample[name])) > 1:
                scores = {}
                for order in orders:
                    self._preferred[name] = order
                    trial = {name: OutputMeter() for name in self.outputs}
                    try:
                        self.add(a.run(sample), b.run(self.for_b(sample)), trial)
                    except Error:
                        continue
                    scores[order] = min(meter.noise.snr_db for meter in trial.values())
                best = max(scores, key=scores.__getitem__, default=orders[0])
                is_better = scores.get(best, 0) > max(scores.get(orders[0], -np.inf), 0) + _CLEARLY_DB
                self._preferred[name] = best if is_better or orders[0] not in scores else orders[0]

    def add(self, a: dict[str, Array], b: dict[str, Array], meters: dict[str, OutputMeter] | None = None) -> None:
        for name, other in self.outputs.items():
            x, y = decoded(a[name], self._outputs_a[name]), decoded(b[other], self._outputs_b[other])
            (meters or self.meters)[name].add(x, y)

    def _orders(self, name: str, array: Array) -> list[tuple[int, ...]]:
        other = self.inputs[name]
        wanted: TensorType = self._inputs_b[other]
        if orders := [order for order in channel_moves(array.ndim) if fits(array.transpose(order).shape, wanted)]:
            return list(dict.fromkeys(orders))
        raise Error(f"the input {name!r} is {TensorType.of(array)} here, but the second model's {other!r} is {wanted}")


def _cannot_agree(x: TensorType, y: TensorType) -> bool:
    """Whether their sizes differ, whatever the batch."""
    is_batch_free = any(not isinstance(size, int) for size in (*x.shape[:1], *y.shape[:1]))
    if is_batch_free and x.rank != y.rank:
        return False
    sizes = [dims.product(it.shape[is_batch_free:]) for it in (x, y)]
    return all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]
