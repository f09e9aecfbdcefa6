"""How the time to read and compile a graph grows with its nodes."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.engines import check, prepare_onnxruntime
from benchmarks.processes import in_a_fresh_process

NODES = (1_000, 10_000)
WIDTH, HEADS = 32, 2


class _Writer:
    """`writer("Relu", x)` adds a node and names its output. Arrays and numbers among the inputs become weights."""

    def __init__(self) -> None:
        self.nodes, self.weights, self._rng = [], [], np.random.default_rng(0)

    def __call__(self, kind: str, *inputs, **attributes) -> str:
        names = [x if isinstance(x, str) else self._weight(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def random(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32) / WIDTH

    def linear(self, x: str) -> str:
        return self("Add", self("MatMul", x, self.random(WIDTH, WIDTH)), self.random(WIDTH))

    def _weight(self, array) -> str:
        array = np.asarray(array, np.float32 if isinstance(array, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name


def _link(write: _Writer, x: str) -> str:
    return write("Mul", write("Tanh", write.linear(x)), 1 + write.random(WIDTH))


def _transformer_layer(write: _Writer, x: str) -> str:
    """As old exporters spell it: with shape arithmetic, and with its norms and GELU in pieces."""

    def split(x: str, *tail: int) -> str:
        shape = write("Shape", x)
        sizes = [write("Unsqueeze", write("Gather", shape, axis), [0]) for axis in (0, 1)]
        return write("Reshape", x, write("Concat", *sizes, tail, axis=0))

    def norm(x: str) -> str:
        centred = write("Sub", x, write("ReduceMean", x, axes=[-1]))
        deviation = write("Sqrt", write("Add", write("ReduceMean", write("Pow", centred, 2.0), axes=[-1]), 1e-5))
        return write(
            "Add", write("Mul", write("Div", centred, deviation), 1 + write.random(WIDTH)), write.random(WIDTH)
        )

    orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
    q, k, v = (write("Transpose", split(write.linear(x), HEADS, WIDTH // HEADS), perm=order) for order in orders)
    mixed = write("MatMul", write("Softmax", write("Div", write("MatMul", q, k), 4.0)), v)
    x = norm(write("Add", x, write.linear(split(write("Transpose", mixed, perm=orders[0]), WIDTH))))
    wide = write.linear(x)
    gelu = write("Mul", write("Mul", wide, write("Add", write("Erf", write("Div", wide, 2**0.5)), 1.0)), 0.5)
    return norm(write("Add", x, write.linear(gelu)))


GRAPHS = {"chain": _link, "transformer": _transformer_layer}


def generated(layer: Callable[[_Writer, str], str], nodes: int) -> onnx.ModelProto:
    """Layers, each with weights of its own, until there are this many nodes."""
    write, y = _Writer(), "x"
    while len(write.nodes) < nodes:
        y = layer(write, y)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ("batch", "length", WIDTH))] for name in ("x", y))
    graph = helper.make_graph(write.nodes, "generated", *ends, write.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


def compare(name: str, nodes: int, threads: int) -> dict:
    model = generated(GRAPHS[name], nodes)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder) / f"{name}.onnx")
        figures = in_a_fresh_process(_measure, path, threads)
    return {"model": name, "threads": threads, "nodes": len(model.graph.node)} | figures


def _measure(path: Path, threads: int) -> dict:
    os.environ["OPSMITH_CACHE"] = str(path.with_name("cache"))
    import onnxruntime  # noqa: F401 (importing is not timed)

    import opsmith

    onnx.save(generated(_link, 1), warm_up := path.with_name("warm_up.onnx"))
    opsmith.compile(opsmith.load(warm_up, inputs={"x": (1, 1, WIDTH)}), backends=["cpu"])  # nor are opsmith's imports

    start = time.perf_counter()
    graph = opsmith.load(path)
    read = time.perf_counter()
    model = opsmith.compile(graph, backends=["cpu"], threads=threads)
    compiled = time.perf_counter()
    baseline = prepare_onnxruntime(path, threads)
    end = time.perf_counter()

    inputs = {"x": np.random.default_rng(0).standard_normal((2, 5, WIDTH), np.float32)}
    check(path.stem, model.run(inputs), baseline(inputs))
    return {"read_seconds": read - start, "compile_seconds": compiled - read, "baseline_seconds": end - compiled}
