"""How near a model comes to what the processor can do."""

import functools

import numpy as np

from opsmith import lang
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.graph import Graph
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType
from opsmith.lang.dots import recut
from opsmith.tools.benchmark import measure
from opsmith.tools.limits import compiled, peak_flops

_ROUNDS = 50_000


def operations(graph: Graph) -> int:
    """Those of the plain algorithms, where a multiply-add is two. The graph's shapes are fixed."""
    return sum(node.op.flops([x.type for x in node.inputs], [y.type for y in node.outputs]) for node in graph.nodes)


def peak(threads: int, is_integer: bool) -> float:
    return peak_byte_operations(threads) if is_integer else peak_flops(threads)


@functools.cache
def peak_byte_operations(threads: int) -> float:
    """With the widest exact product of bytes that the processor has, on registers alone."""
    target = CpuBackend().target
    op = Dots(types=target.dots[-1] if target.dots else ("int16", "int16"))
    x = np.ones((8 * threads, target.registers // 2, target.lanes), np.int32)
    with compiled(op, x, threads) as model:
        group = 4 // np.dtype(op.types[0]).itemsize
        return 2 * group * x.size * _ROUNDS / measure(lambda: model(x), 0.25).minimum


class Dots(Operator, register=False):
    """Adds the products of the parts of each number to it, over and over."""

    types: tuple[str, str]

    dtypes = ("int32",)

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x):
        for _ in range(_ROUNDS):
            left, right = x[:, :1].copy().view(self.types[0]), x.view(self.types[1])
            x = x + (left.astype(np.int32) * right).reshape(*x.shape, -1).sum(-1, np.int32)
        return x

    def flops(self, inputs, outputs) -> int:
        """Without this, the step would look too short to share among threads."""
        return 8 * _ROUNDS * inputs[0].size

    def kernel(self, y, x) -> None:
        tasks, chains, lanes = x.shape
        for (task,) in lang.grid(tasks):
            sums = [lang.var(x[task, chain, lang.Span(0, lanes)]) for chain in range(chains)]
            for _ in lang.loop(_ROUNDS):
                left = recut(sums[0].value, self.types[0])
                for total in sums:
                    total.value = lang.dot(left, recut(total.value, self.types[1]), total.value)
            for chain, total in enumerate(sums):
                y[task, chain, lang.Span(0, lanes)] = total.value
