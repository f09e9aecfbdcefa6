"""Runs a plain function as the kernel of an operator."""

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.operator import Operator
from opsmith.ir.types import STORABLE, TensorType
from tests.support import graph_of


def operator_of(body, result):
    """`body(y, *inputs)` fills `y`, whose type is `result`; a list of types gives it a tuple of outputs."""

    class Probe(Operator, register=False):
        dtypes = STORABLE

        def infer(self, *inputs):
            return result or inputs[0]

        def reference(self, *arrays):
            raise NotImplementedError

        def kernel(self, y, *inputs):
            body(y, *inputs)

    return Probe()


def compiled(body, *arrays, result=None, free=None, target=None, checked=True, threads=1):
    """The output is like the first input, unless `result` says otherwise."""
    graph = graph_of(operator_of(body, result), *arrays, free=free)
    return opsmith.compile(graph, backends=[CpuBackend(target, checked)], threads=threads)


def run(body, *arrays, **options):
    return compiled(body, *arrays, **options)(*arrays)


def floats(*shape):
    return TensorType("float32", shape)
