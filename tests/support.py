"""Builds small graphs, and compares native code with the references."""

import ctypes
import os

import numpy as np

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen.llvm import host_targets
from opsmith.ir.graph import Graph, Value, as_results
from opsmith.ir.types import TensorType

TARGETS = [target.name for target in host_targets()]
# Windows has its own words for all but `open`.
NO_SUCH_FILE = ctypes.FormatError(2).rstrip(".") if os.name == "nt" else "No such file"


def pick(rng, options):
    return options[rng.integers(len(options))]


def integers(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def graph_of(function, *inputs, free=None):
    """`inputs` are arrays or types. `free` maps (input, axis) to the name of a free dimension."""
    values = {}
    for number, given in enumerate(inputs):
        shape = [(free or {}).get((number, axis), size) for axis, size in enumerate(given.shape)]
        values[f"x{number}"] = Value(TensorType(given.dtype, shape), f"x{number}")
    return Graph(values, {f"y{n}": value for n, value in enumerate(as_results(function(*values.values())))})


def free_axes(rng, axes, chance=0.3, of=0):
    """Now and then, some of these axes of an input as free dimensions."""
    return {(of, axis): f"n{of}_{axis}" for axis in axes if rng.random() < 0.6} if rng.random() < chance else {}


def native(graph, target=None, threads=2):
    return opsmith.compile(graph, backends=[CpuBackend(target, checked=True)], threads=threads)


def kernel_kinds(graph, target=None):
    """What kind of kernel each launch is, in order."""
    return [launch.kernel.rpartition("_")[0] for launch in CpuBackend(target).lower(graph).plan.launches]


def assert_close(actual, expected, tolerance=1e-5):
    """Floats agree to `tolerance` times the largest finite value; everything else exactly."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def check(function, *arrays, seed=0, free=None, tolerance=1e-5):
    """Bounds-checked native code agrees with `ref`. Seeds take turns at the vector widths that this machine can run."""
    graph = graph_of(function, *arrays, free=free)
    inputs = dict(zip(graph.inputs, arrays, strict=True))
    expected = opsmith.compile(graph, backends=["ref"]).run(inputs)
    actual = native(graph, TARGETS[seed % len(TARGETS)]).run(inputs)
    for name in expected:
        assert_close(actual[name], expected[name], tolerance)
    return graph
