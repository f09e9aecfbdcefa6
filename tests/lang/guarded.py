"""Runs unchecked kernels on arrays that touch pages which cannot be read. A stray access ends this process."""

import ctypes
import faulthandler
import itertools
import mmap
import resource
import sys

import numpy as np

import opsmith
from opsmith import lang
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.lang import Span
from opsmith.ops.conv import Conv
from opsmith.ops.matmul import MatMul
from opsmith.ops.pool import MaxPool
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Slice
from tests.codegen.harness import Native
from tests.support import assert_close, graph_of, normal

PROT_NONE = 0


def fenced(nbytes):
    """Whole pages, with a guard page on either side."""
    size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in memory, memory[-mmap.PAGESIZE :]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), mmap.PAGESIZE, PROT_NONE) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def against_a_guard(array, end):
    memory = fenced(array.nbytes)
    placed = (memory[-array.nbytes :] if end else memory[: array.nbytes]).view(array.dtype).reshape(array.shape)
    placed[...] = array
    return placed


def single_accesses(target, rng):
    """Each vector is loaded from, and stored to, both ends of a page. The rest of the page must not change."""
    for dtype in "float32", "int64", "int16", "uint8", "bool":
        counts = (1, 2, 3, 5, 6, 7, 11, 15, 17, 31)
        x, *ys = (fenced(1).view(dtype) for _ in range(1 + len(counts)))
        x[:] = rng.integers(1, 100, len(x))

        def body(x, *ys, counts=counts):
            for _ in lang.grid():
                for y, lanes in zip(ys, counts, strict=True):
                    first, last = Span(0, lanes), Span(x.shape[0] - lanes, lanes)
                    y[first], y[last] = lang.where(x[last] == 0, 1, x[last]), x[first]

        Native(target).run(body, x, *ys, checked=False)
        for y, lanes in zip(ys, counts, strict=True):
            np.testing.assert_array_equal(y, [*x[-lanes:], *[0] * (len(x) - 2 * lanes), *x[:lanes]])


def operators(target, rng):
    def conv(*shape, **attributes):
        return lambda x: Conv(pads=[(1, 1)] * 2, **attributes)(x, normal(rng, *shape))

    cases = [
        (lambda a, b: a * b, (3, 13), (13,)),
        (lambda x: -Slice(axis=0, step=3)(x), (19,)),
        (Softmax(), (2, 21)),
        (MatMul(), (5, 7), (7, 11)),
        (MaxPool(window=(2, 2), pads=[(1, 1)] * 2), (1, 3, 3, 7)),
        (conv(5, 3, 3, 13, strides=(2, 2)), (1, 3, 3, 13)),
        (conv(7, 3, 3, 1, groups=7), (1, 3, 4, 7)),
        (conv(35, 3, 3, 35), (1, 13, 14, 35)),
    ]
    for function, *shapes in cases:
        arrays = [normal(rng, *shape) for shape in shapes]
        graph = graph_of(function, *arrays)
        model = opsmith.compile(graph, backends=[CpuBackend(target, checked=False)], threads=1)
        expected = opsmith.compile(graph, backends=["ref"])(*arrays)
        for end in False, True:
            assert_close(model(*map(against_a_guard, arrays, itertools.repeat(end))), expected, 3e-5)


def one_too_far(target, rng):
    def body(y, x):
        for _ in lang.grid():
            y[Span(0, 3)] = x[Span(1, 3)]

    Native(target).run(body, normal(rng, 3), against_a_guard(normal(rng, 3), end=True), checked=False)


if __name__ == "__main__":
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for trial in {"within": [single_accesses, operators], "beyond": [one_too_far]}[sys.argv[1]]:
        trial(sys.argv[2], np.random.default_rng(0))
    print("survived")
