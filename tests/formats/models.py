"""Builds small ONNX models, and compares what we make of them with ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import opsmith
from opsmith.backends.cpu.backend import CpuBackend

BOTH = ("ref", "cpu")
onnxruntime.set_default_logger_severity(4)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def positive(*shape, seed=0):
    return np.abs(normal(*shape, seed=seed)) + np.float32(0.5)


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Builder:
    """`builder.Relu(x)` adds a node and gives its output's name. Arrays among the inputs become initializers."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.initializers, self.inputs, self.feed = opset, [], [], [], {}

    def input(self, array, shape=None, name=None):
        name = name or f"x{len(self.inputs)}"
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, code, array.shape if shape is None else shape))
        self.feed[name] = array
        return name

    def constant(self, array):
        self.initializers.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def node(self, kind, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
        results = [f"{kind.lower()}{len(self.nodes)}" + (f"_{n}" if n else "") for n in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, kind):
        return lambda *inputs, **attributes: self.node(kind, *inputs, **attributes)

    def model(self, *outputs):
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "test", self.inputs, infos, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def single(kind, x, *constants, opset=21, shape=None, **attributes):
    """A model of one node, whose first input alone is given at run time."""
    builder = Builder(opset)
    builder.node(kind, builder.input(x, shape), *constants, **attributes)
    return builder


def load(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes((model.model() if isinstance(model, Builder) else model).SerializeToString())
        return opsmith.load(path, **options)


def kinds(graph):
    return [node.op.kind for node in graph.nodes]


def compiled(graph, backend):
    return opsmith.compile(graph, backends=[CpuBackend(checked=True) if backend == "cpu" else backend], threads=1)


def check(builder, *outputs, feeds=(), expected=None, backends=BOTH):
    """Each backend gives `expected`, or else what ONNX Runtime gives, also for each further feed. Returns the graph."""
    model = builder.model(*outputs)
    feeds = [builder.feed, *(dict(zip(builder.feed, arrays, strict=True)) for arrays in feeds)]
    answers = [expected] if expected is not None else [session(model).run(None, feed) for feed in feeds]
    graph = load(model)
    for backend in backends:
        runner = compiled(graph, backend)
        for feed, answer in zip(feeds, answers, strict=True):
            for actual, wanted in zip(runner.run(feed).values(), answer, strict=True):
                assert_matches(actual, wanted, 1e-5, backend)
    return graph


def assert_matches(actual, expected, tolerance, label=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
