"""Writes a graph, holds the file to ONNX's checker, and runs it in ONNX Runtime."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import opsmith
from tests.support import assert_close, graph_of


def written(graph):
    with tempfile.TemporaryDirectory() as folder:
        opsmith.save(graph, path := Path(folder, "model.onnx"))
        model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""]
    return model


def session(model, optimized=None):
    """With its fusions, but without rounding the inputs of a product whose weights alone are quantized."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    if optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimized)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, inputs):
    peer = session(model)
    results = peer.run(None, {name: np.array(x, order="C") for name, x in inputs.items()})
    return dict(zip((output.name for output in peer.get_outputs()), results, strict=True))


def on_ref(graph, inputs):
    return opsmith.compile(graph, backends=["ref"]).run(inputs)


def kinds(model):
    return Counter(node.op_type for node in model.graph.node)


def check_graph(graph, *feeds, tolerance=1e-5):
    """ONNX Runtime answers as `ref` does for the source. Returns the model."""
    model = written(graph)
    for feed in feeds:
        actual, expected = run(model, feed), on_ref(graph, feed)
        assert list(actual) == list(expected)
        for name in expected:
            assert_close(actual[name], expected[name], tolerance)
    return model


def check(function, *arrays, free=None, tolerance=1e-5):
    graph = graph_of(function, *arrays, free=free)
    return check_graph(graph, dict(zip(graph.inputs, arrays, strict=True)), tolerance=tolerance)
