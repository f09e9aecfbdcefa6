"""Measures every paired layer: within its model, and alone on A's inputs. Three graphs serve, however many layers."""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith.ir import dims
from opsmith.ir.graph import Graph
from opsmith.ir.names import Names
from opsmith.ir.types import Array
from opsmith.runtime.model import Model
from opsmith.tools.compare.layouts import Bridge
from opsmith.tools.compare.noise import Noise
from opsmith.tools.compare.pairing import Pair
from opsmith.tools.compare.probing import decoded, encoded, probed
from opsmith.tools.compare.report import Difference

Compiler = Callable[[Graph], Model]

_SETTLED = 1e-3  # a smaller relative change in a factor is not worth another run


class Gains:
    """The factor on each of B's channels, by least squares. It comes from the layer alone, free of earlier errors."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self._earlier = self._present = np.zeros((2, 1))  # the sums of a * b and of a * a, for each channel

    def factors(self, rank: int) -> Array:
        """Zero for a channel that has had no signal yet."""
        products, squares = self._earlier + self._present
        factors = np.divide(products, squares, out=np.zeros_like(squares), where=(squares > 0) & (products > 0))
        return factors.reshape(-1, *[1] * (rank - 1 - self._axis))

    def learn(self, a: Array, b: Array) -> bool:
        """Take these, both in B's layout, for the present sample. Says whether that changes the factors."""
        before, others = self.factors(b.ndim), tuple(axis for axis in range(b.ndim) if axis != self._axis)
        a, b = (np.nan_to_num(it.astype(np.float64), posinf=0, neginf=0) for it in (a, b))
        self._present = np.stack([(a * b).sum(others), (a * a).sum(others)])
        # Every channel counts alike, since the next layer may magnify a faint one.
        return not np.allclose(before, self.factors(b.ndim), rtol=_SETTLED, atol=0)

    @property
    def overall(self) -> float:
        """What they multiply the whole tensor's root mean square by."""
        squares = self._earlier[1]
        scaled = squares @ np.square(self.factors(self._axis + 1))
        return float(np.sqrt(scaled / squares.sum())) if scaled else 1.0

    def next_sample(self) -> None:
        self._earlier, self._present = self._earlier + self._present, np.zeros((2, 1))


class LayerMeter:
    def __init__(self, pair: Pair) -> None:
        self.pair, self.accumulated, self.alone = pair, Noise(), Noise()
        self._bridge = Bridge(any_order=True, rescaled_axis=pair.rescaled_axis)
        self._gains = None if pair.rescaled_axis is None else Gains(pair.rescaled_axis)

    def learn(self, a: Array, b: Array, *, is_alone: bool) -> bool:
        """Whether `b` shows that A's values must be fed in another way."""
        changed = self._bridge.learn(a, b)
        if self._gains and is_alone and (layout := self._bridge.layout(a.shape, b.shape)):
            changed |= self._gains.learn(layout.to_b(a, b.shape), b)
        return changed

    def feed(self, a: Array, b: Array) -> Array:
        """`a` in the form of `b`, which itself must serve if their shapes differ."""
        expected = self._expected(a, b.shape)
        return encoded(b if expected is None else expected, self.pair.b.type)

    def add(self, a: Array, accumulated: Array, alone: Array) -> None:
        for noise, b in (self.accumulated, accumulated), (self.alone, alone):
            expected = self._expected(a, b.shape)
            noise.add(*((a, None) if expected is None else (expected, b)))
        if self._gains:
            self._gains.next_sample()

    def differences(self) -> list[Difference]:
        """Accumulated, and alone. The largest errors are at the size of A's tensor."""
        overall = self._gains.overall if self._gains else 1
        return [Difference(it.snr_db, it.max_error / overall) for it in (self.accumulated, self.alone)]

    def _expected(self, a: Array, shape: tuple[int, ...]) -> Array | None:
        """In B's layout and scales. In A's, a channel that was shrunk because it matters little would count in full."""
        if (layout := self._bridge.layout(a.shape, shape)) is None:
            return None
        a = layout.to_b(a, shape)
        return a * self._gains.factors(len(shape)) if self._gains else a


class LayerMeters:
    def __init__(self, pairs: Sequence[Pair], a: Graph, b: Graph, compile_a: Compiler, compile_b: Compiler) -> None:
        names = Names(b.inputs)
        self.meters = {names.unique("layer"): LayerMeter(pair) for pair in pairs}
        taps_a = {name: meter.pair.a for name, meter in self.meters.items()}
        taps_b = {name: meter.pair.b for name, meter in self.meters.items()}
        # A tensor whose size is measured during the run cannot be an input.
        feeds = {name: y for name, y in taps_b.items() if all(dims.symbols(n).isdisjoint(b.sizes) for n in y.shape)}
        self._fed = list(feeds)
        self._a, self._b = compile_a(probed(a, taps_a, {})), compile_b(probed(b, taps_b, {}))
        self._alone = compile_b(probed(b, taps_b, feeds))

    def add(self, inputs_a: dict[str, Array], inputs_b: dict[str, Array]) -> None:
        a, b = _reals(self._a, inputs_a), _reals(self._b, inputs_b)
        for name, meter in self.meters.items():
            meter.learn(a[name], b[name], is_alone=False)
        # What is learnt of one layer makes the next one's input right, so each run settles at least one more.
        for _ in range(len(self.meters) + 1):
            feeds = {name: self.meters[name].feed(a[name], b[name]) for name in self._fed}
            alone = _reals(self._alone, inputs_b | feeds)
            changes = [meter.learn(a[name], alone[name], is_alone=True) for name, meter in self.meters.items()]
            if not any(changes):
                break
        for name, meter in self.meters.items():
            meter.add(a[name], b[name], alone[name])


def _reals(model: Model, inputs: dict[str, Array]) -> dict[str, Array]:
    return {name: decoded(array, model.outputs[name]) for name, array in model.run(inputs).items()}
