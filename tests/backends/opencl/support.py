"""Backends for the tests, and small models."""

from dataclasses import replace

import numpy as np

import opsmith
from opsmith import ops
from opsmith.backends.opencl import OpenCLBackend
from opsmith.ir.graph import Origin, originating
from opsmith.lang.devices import Device
from tests.support import assert_close, graph_of, normal

GPU = Device(is_processor=False, vector_lanes=1, units=8, group_size=256, local_bytes=32768)  # with no doubles
WEIGHTS = [normal(np.random.default_rng(n), 16, 16) for n in range(3)]

_libraries = {}


def backend(checked=True, facts=None, **limits):
    """Tests share what has been built. `limits` narrow the device's."""
    made = OpenCLBackend(checked=checked, facts=facts)
    made.limits = replace(made.limits, **limits)
    made.library = _libraries.setdefault(tuple(made.library.options), made.library)
    return made


def named(name, function, *inputs):
    with originating(Origin(name, function.__name__.title())):
        return function(*inputs)


def layers(rows="n"):
    """Three products, with the first one's result kept until the end."""

    def function(x):
        first = named("first", ops.matmul, x, WEIGHTS[0])
        return named("third", ops.matmul, named("second", ops.matmul, first, WEIGHTS[1]), WEIGHTS[2]) + first

    return graph_of(function, opsmith.TensorType("float32", (rows, 16)))


def assert_layers(model, x):
    first = x.astype(np.float64) @ WEIGHTS[0]
    assert_close(model(x), (first @ WEIGHTS[1] @ WEIGHTS[2] + first).astype(np.float32))


def homes(model):
    """The backend of each named node."""
    steps = model._sessions.subject.outline.steps
    return {layer.name: step.backend for step in steps for layer in step.layers if layer.name}
