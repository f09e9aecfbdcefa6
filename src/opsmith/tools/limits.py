"""How fast this host computes and reads memory, measured with small kernels on the threads that a model would use."""

import functools
import itertools
import operator
import statistics
import timeit
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir import dims
from opsmith.ir.graph import Graph, Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import Array, TensorType
from opsmith.lang import Buffer, Span
from opsmith.runtime.model import Model
from opsmith.tools.benchmark import measure

_MIB = 1 << 20
_SECONDS = 0.25
_TASKS_PER_THREAD = 8
_ROUNDS = 50_000  # a task of about 0.1 ms: long beside its start, and short enough to fit between interruptions
_PIECE = 16 * _MIB  # what a thread reads in one timed run: about a millisecond
_PASSES = 16
_ROW = 1 << 16  # float32 values
_STREAMS = (1, 4, 8)  # some prefetchers fill the bus only from several places at once


@dataclass(frozen=True)
class HostLimits:
    threads: int
    flops_per_second: float  # float32, where a multiply-add is two
    bytes_per_second: float  # read from main memory


def host_limits(threads: int) -> HostLimits:
    return HostLimits(threads, peak_flops(threads), memory_bandwidth(threads))


@functools.cache
def peak_flops(threads: int) -> float:
    """Float32 operations in a second, on registers alone."""
    target = CpuBackend().target
    chains = min(target.registers - 4, 24)  # enough independent sums to hide the latency of every unit
    x = np.zeros((threads * _TASKS_PER_THREAD, chains, target.lanes), np.float32)
    with compiled(MultiplyAdds(rounds=_ROUNDS), x, threads) as model:
        return 2 * x.size * _ROUNDS / measure(lambda: model(x), _SECONDS).minimum


@functools.cache
def memory_bandwidth(threads: int) -> float:
    """Bytes in a second, read from an array that no cache holds."""
    nbytes = min(max(8 * _largest_cache(), 64 * _MIB), 1024 * _MIB)
    piece = min(threads * _PIECE, nbytes // _MIB * _MIB)
    x = np.ones((nbytes // piece, piece // 4), np.float32)  # written, since untouched pages are all one page of zeros
    return piece / min(_seconds_to_read(x.reshape(len(x), -1, streams, _ROW), threads) for streams in _STREAMS)


def _seconds_to_read(pieces: Array, threads: int) -> float:
    """The lower quartile: other work only slows a run, but a cache may keep an eighth of the pieces."""
    turns = itertools.cycle(pieces)
    with compiled(Sums(), pieces[0], threads) as model:
        times = timeit.repeat(lambda: model(next(turns)), number=1, repeat=_PASSES * len(pieces))
    return statistics.quantiles(times)[0]


class MultiplyAdds(Operator, register=False):
    """`x = x / 2 + 1`, over and over."""

    rounds: int = 1

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return 2 + (x - 2) * 0.5**self.rounds

    def flops(self, inputs: Any, outputs: Any) -> dims.Dim:
        return 2 * self.rounds * inputs[0].size

    def kernel(self, y: Buffer, x: Buffer) -> None:
        tasks, chains, lanes = map(dims.typical, x.shape)
        for (task,) in lang.grid(tasks):
            values = [lang.var(x[task, chain, Span(0, lanes)]) for chain in range(chains)]
            for _ in lang.loop(self.rounds):
                for it in values:
                    it.value = lang.fma(it.value, 0.5, 1.0)
            for chain, it in enumerate(values):
                y[task, chain, Span(0, lanes)] = it.value


class Sums(Operator, register=False):
    """The sum of each matrix, whose rows are read side by side."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, x.shape[:1])

    def reference(self, x: Array) -> Array:
        return x.sum((1, 2))

    def kernel(self, y: Buffer, x: Buffer) -> None:
        (tasks, rows, length), lanes = map(dims.typical, x.shape), lang.target().lanes
        places = [(row, offset * lanes) for row in range(rows) for offset in range(8 // rows)]
        for (task,) in lang.grid(tasks):
            sums = [lang.var(lang.constant(0.0, lanes=lanes)) for _ in places]
            for start in lang.loop(0, length, 8 // rows * lanes):
                for (row, offset), it in zip(places, sums, strict=True):
                    it.value += x[task, row, Span(start + offset, lanes)]
            y[task] = functools.reduce(operator.add, (it.value for it in sums)).fold(operator.add)


def compiled(op: Operator, x: Array, threads: int) -> Model:
    value = Value(TensorType.of(x), "x")
    return Model(Graph({"x": value}, {"y": op(value)}), [CpuBackend(checked=False)], threads)


def _largest_cache() -> int:
    """In bytes. Only Linux tells; elsewhere it is taken for a desktop's."""
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [text for file in files if (text := file.read_text().strip().removesuffix("K")).isdecimal()]
    return max((int(size) << 10 for size in sizes), default=32 * _MIB)
