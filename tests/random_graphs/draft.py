"""A graph as it grows: its values so far, the data of its inputs, and random choices that are the same everywhere."""

import random

import numpy as np

from opsmith.ir import dims
from opsmith.ir.graph import Value, ancestors, constant
from opsmith.ir.types import TensorType, element_type, is_float
from tests.random_graphs import rounding

_MOST_ELEMENTS = 100_000
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 33)
LONG = (64, 100, 129, 256, 300, 520, 1100)  # past a tile, a block for the cache, or one task


class Unfit(Exception):
    """A layer does not suit the value that it was offered."""


def need(condition):
    if not condition:
        raise Unfit


class Draft:
    def __init__(self, seed):
        # Python promises the stream of `random()`, and NumPy that of RandomState. Their other generators may change.
        self._random, self._numbers = random.Random(seed).random, np.random.RandomState(seed)
        self.is_free = self.chance(0.3)
        self.runs = [{} for _ in range(self.pick([2, 3]) if self.is_free else 1)]  # the sizes in each
        self.has_infinities = self.chance(0.05)  # and NaN, in its inputs
        self.feeds = {}  # for each input, its array in each run
        self.values = []
        self._free = set()  # the names of the sizes that inputs may have, unlike run-time sizes

    def chance(self, probability):
        return self._random() < probability

    def between(self, low, high):
        return low + int(self._random() * (high - low + 1))

    def pick(self, options):
        need(options)
        return options[self.between(0, len(options) - 1)]

    def shuffled(self, items):
        return sorted(items, key=lambda _: self._random())

    def axis(self, x):
        need(x.rank)
        return self.between(-x.rank, x.rank - 1)

    def size(self, options=SIZES, may_be_empty=True):
        def fixed():
            return 0 if may_be_empty and self.chance(0.03) else self.pick(options)

        if not (self.is_free and self.chance(0.45)):
            return fixed()
        self._free.add(name := f"n{len(self._free)}")
        for sizes in self.runs:
            sizes[name] = fixed()
        return dims.symbol(name)

    def array(self, dtype, shape):
        dtype = element_type(dtype)
        if is_float(dtype):
            numbers = self._numbers.standard_normal(shape)
            return np.asarray(np.round(2 * numbers) / 2 if self.chance(0.15) else numbers).astype(dtype)  # with ties
        if dtype.kind == "b":
            return np.asarray(self._numbers.random_sample(shape) < 0.5)
        limits = np.iinfo(dtype)
        if self.chance(0.5):
            return np.asarray(self._numbers.randint(max(limits.min, -9), 10, shape, dtype))
        numbers = self._numbers.randint(limits.min, limits.max + 1, shape, dtype)
        ends = np.array([limits.min, limits.max, 0, -1 if limits.min else 1], dtype)
        is_end = self._numbers.random_sample(shape) < 0.1
        return np.where(is_end, ends[self._numbers.randint(0, 4, shape, np.int32)], numbers)

    def integers(self, low, high, shape, dtype):
        return np.asarray(self._numbers.randint(low, high + 1, shape, np.int64)).astype(dtype)

    def input(self, dtype, shape, quantization=None, make=None):
        """`make` gives the array from a run's sizes and the shape in it."""
        x = Value(TensorType(dtype, shape, quantization), f"x{len(self.feeds)}")
        need(self._is_small(x) and all(dims.symbols(size) <= self._free for size in x.shape))
        make = make or (lambda _, shape: self._spiked(self.array(dtype, shape)))
        need(all(min(x.type.sized(sizes), default=0) >= 0 for sizes in self.runs))  # after a window that does not fit
        self.feeds[x] = [make(sizes, x.type.sized(sizes)) for sizes in self.runs]
        return x

    def leaf(self, dtype, shape):
        """A constant or a new input."""
        is_fixed = all(isinstance(size, int) for size in shape)
        return constant(self.array(dtype, shape)) if is_fixed and self.chance(0.6) else self.input(dtype, shape)

    def weights(self, dtype, shape, depth):
        """They keep the size of what they multiply, and are now and then an input."""

        def make(_, shape):
            return (self.array("float64", shape) / depth**0.5).astype(dtype)

        if not is_float(dtype):
            return self.leaf(dtype, shape)
        is_fixed = all(isinstance(size, int) for size in shape)
        return constant(make(None, shape)) if is_fixed and self.chance(0.9) else self.input(dtype, shape, make=make)

    def partner(self, x, dtype=None):
        """A value that broadcasts with `x`: an earlier one, `x` seen another way, or a new one."""
        dtype = element_type(dtype or x.dtype)

        def suits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return y.dtype == dtype and not y.type.quantization and all(a == b or 1 in (a, b) for a, b in pairs)

        if (earlier := list(filter(suits, self.values))) and self.chance(0.55):
            y = self.pick(earlier)
            if y.rank and self.chance(0.4):
                views = [y[::-1], y[..., ::-1], y[:1], y[..., -1:], y.swapaxes(self.axis(y), self.axis(y))]
                return self.pick([y, *filter(suits, views)])
            return y
        shape = [1 if self.chance(0.3) else size for size in x.shape]
        y = self.leaf(dtype, self.pick([x.shape, shape, shape[self.between(0, x.rank) :], x.shape[-1:], ()]))
        if y.is_constant or self.chance(0.5):
            return y
        return ~y if dtype.kind == "b" else -y  # a computed one lies in the arena, where it may be overwritten

    def admit(self, y):
        """Keeps a layer's result, if it can run at all the sizes, and nothing in it jumps at a rounded value."""
        nodes = ancestors([y], self.values + list(self.feeds), {})
        for node in nodes:
            need(all(self._is_small(value) and value.rank <= 5 for value in node.outputs))
            need(not any(condition.failure(sizes) for condition in node.conditions for sizes in self.runs))
            if not node.op.graphs and (node.op.kind in rounding.JUMPS or not is_float(node.outputs[0].dtype)):
                need(all(map(rounding.is_exact, node.inputs)))
        # Any inner value may be read again, but for the whole numbers' parts, which are too large to compute with.
        self.values += [node.outputs[0] for node in nodes[:-1] if node.name != rounding.WHOLE and self.chance(0.3)]
        self.values.append(y)

    def _spiked(self, array):
        if self.has_infinities and is_float(array.dtype) and array.size:
            for special in np.nan, np.inf, -np.inf:
                array.flat[self.between(0, array.size - 1)] = special
        return array

    def _is_small(self, x):
        return all(dims.evaluate(x.type.size, sizes) <= _MOST_ELEMENTS for sizes in self.runs)
