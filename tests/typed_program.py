"""A user's program, which `test_wheel_contents.py` checks with `mypy --strict` and then runs.

`assert_type` fails on Any. Each `type: ignore` marks a mistake that must be found, since an unused one is an error.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, assert_type

import numpy as np
from numpy.typing import NDArray

import opsmith
from opsmith import Graph, Model, TensorType, Value, lang, nn, ops

Array = NDArray[Any]


class Scaled(opsmith.Operator):
    factor: float = 2.0
    dtypes = ("float32",)
    examples = [opsmith.Example((3, "n"))]
    fixed_range = (-8, 8)

    def infer(self, x: TensorType) -> TensorType:
        opsmith.require_at_least(x.shape[0], 1, "it needs a row")
        return x

    def reference(self, x: Array) -> Array:
        return x * self.factor

    def compose(self, x: Value) -> Value:
        return assert_type(ops.mul(self.factor, x), Value)


class Leaky(opsmith.Elementwise):
    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return np.maximum(x, x / 4)

    def formula(self, x: lang.Traced) -> lang.Traced:
        return assert_type(lang.maximum(x, x / 4), lang.Traced)


@opsmith.tuned("cpu", Scaled)
def scaled(op: Scaled, y: lang.Buffer, x: lang.Buffer) -> None:
    for at in lang.elements(y.shape):
        y[at] = assert_type(x[at] * op.factor, lang.Traced)


@opsmith.translates("onnx", "com.example.Scaled")
def translation(node: opsmith.SourceNode) -> Value:
    return assert_type(ops.relu(node.input(0)), Value)


class Net(nn.Module):
    def __init__(self) -> None:
        self.linear = nn.Linear(2, 2, bias=False)
        self.gain = nn.Parameter((2,))

    def forward(self, x: Value) -> Value:
        y: Value = Leaky()(Scaled(factor=3.0)(ops.mul(self.linear(x), self.gain)))
        return assert_type(ops.concat(np.zeros((1, 2), np.float32), y[:1] + 1, axis=0), Value)


def watch(node: opsmith.Origin, tensors: Mapping[str, Array]) -> None:
    assert_type(node.kind, str)


x: Array = np.array([[1, -4]], np.float32)
net = assert_type(Net().load({"linear.weight": np.eye(2), "gain": np.ones(2)}), Net)
opsmith.save(net.graph({"x": TensorType("float32", (1, 2))}), Path("net.osm"))
graph = assert_type(opsmith.load("net.osm"), Graph)
assert_type(graph.nodes[0].inputs[0], Value)
with opsmith.compile(graph, backends=["ref"], after=watch) as model:
    assert_type(model, Model)
    assert_type(model.inputs["x"], TensorType)
    assert_type(model.session(), opsmith.Session)
    assert assert_type(model.run({"x": x}), dict[str, Array])["output"].tolist() == [[0, 0], [4, -2]]
assert assert_type(ops.reshape(x, (2,)), Array).shape == (2,)

if TYPE_CHECKING:
    assert_type(ops.softmax(x, axis=-1), Array)
    assert_type(ops.add([1.0], 2), Array)
    assert_type(ops.conv(x, x, strides=2), Array)
    assert_type(ops.top_k(x, 1), tuple[Array, Array])
    assert_type(opsmith.quantize(graph, [{"x": x}]), Graph)
    reports: list[opsmith.quantization.Report] = []
    opsmith.quantize(graph, report=reports.append)
    # Imported on first use.
    assert_type(opsmith.__version__, str)
    assert_type(opsmith.llm.load("name").generate("Hello", max_tokens=3), str)
    pieces: Iterator[str] = opsmith.llm.load("name").stream("Hello")
    assert_type(opsmith.llm.architectures.Transformer.gguf_adjacent_pairs, bool)
    assert_type(opsmith.export.export(graph, "host", "out").ram_bytes, int)
    assert_type(opsmith.nnapi.Driver(), opsmith.nnapi.Driver)
    assert_type(opsmith.onnx_backend.supports_device("CPU"), bool)
    assert_type(opsmith.backends.opencl.OpenCLBackend().hardware(), str)
    with opsmith.trace.record() as recording:
        assert_type(recording, opsmith.trace.Recording)

    opsmith.laod("net.osm")  # type: ignore[attr-defined]
    opsmith.trace.recrod()  # type: ignore[attr-defined]
    opsmith.compile(graph, threads="2")  # type: ignore[arg-type]
    ops.softmax(x, axis="last")  # type: ignore[call-overload]
    Scaled(factor="2")  # type: ignore[arg-type]
    opsmith.llm.load("name").generate("Hello", max_token=3)  # type: ignore[call-arg]
