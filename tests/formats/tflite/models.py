"""Builds small TFLite models with LiteRT's own schema, and compares what we make of them with its reference kernels."""

import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from tests.support import assert_close

SAME, VALID = range(2)
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

# Where an operator's options are not named after it.
_OPTIONS = {
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": "Pool2D",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": "Reducer",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


class Tensor(int):
    """A tensor's number in its subgraph."""


class Builder:
    """`builder.RELU(x)` adds a node and gives its output. Arrays among the inputs become constants.

    Options go by their names in the schema, such as `strideW`. A quantization, `q`, is (scales, zero points) and
    perhaps an axis. An output has the `dtype` and `q` of the first input, unless it is given others.
    """

    def __init__(self, parent=None):
        self.model = parent.model if parent else schema.ModelT(3, [], [], buffers=[schema.BufferT()], signatureDefs=[])
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.number, self.feed, self.types = len(self.model.subgraphs), {}, []
        self.model.subgraphs.append(self.graph)

    def tensor(self, dtype, shape=(), q=None, **fields):
        kind = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        fields = {"name": f"t{self.number}_{len(self.types)}", **fields}
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, kind.upper()), **fields)
        if q is not None:
            scales, zero_points = (np.ravel(array).tolist() for array in np.broadcast_arrays(*q[:2]))
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points)
            tensor.quantization.quantizedDimension = q[2] if len(q) > 2 else 0
        self.graph.tensors.append(tensor)
        self.types.append((dtype, q))
        return Tensor(len(self.types) - 1)

    def input(self, array, q=None, free=(), **fields):
        array = np.asarray(array)
        signature = [-1 if axis in free else size for axis, size in enumerate(array.shape)] if free else None
        x = self.tensor(array.dtype, array.shape, q, shapeSignature=signature, **fields)
        self.graph.inputs.append(x)
        self.feed[self.name(x)] = array
        return x

    def constant(self, array, q=None, dtype=None, shape=None, **fields):
        array = np.asarray(array)
        self.model.buffers.append(_AlignedBuffer(data=array.tobytes()))
        shape = array.shape if shape is None else shape
        return self.tensor(dtype or array.dtype, shape, q, buffer=len(self.model.buffers) - 1, **fields)

    def variable(self, dtype, shape, q=None):
        return self.tensor(dtype, shape, q, isVariable=True)

    def name(self, tensor):
        return self.graph.tensors[tensor].name

    def node(self, kind, *inputs, dtype=None, q=None, shape=(), outputs=1, intermediates=None, custom=None, **options):
        """With a list for `dtype` there is an output for each. `custom` is bytes, or a mapping for FlexBuffers."""
        inputs = [x if isinstance(x, Tensor) else -1 if x is None else self.constant(x) for x in inputs]
        own_dtype, own_q = self.types[inputs[0]] if inputs else (None, None)
        dtypes = dtype if isinstance(dtype, list) else [own_dtype if dtype is None else dtype] * outputs
        results = [self.tensor(it, shape, q or (own_q if own_q and it == own_dtype else None)) for it in dtypes]
        number = getattr(schema.BuiltinOperator, "CUSTOM" if custom is not None else kind)
        code = schema.OperatorCodeT(min(number, 127), None if custom is None else kind, builtinCode=number)
        code.version = 2 if kind == "BROADCAST_TO" else 1
        operator = schema.OperatorT(len(self.model.operatorCodes), inputs, results, intermediates=intermediates)
        if custom is not None:
            operator.customOptions = list(custom if isinstance(custom, bytes) else flexbuffers.Dumps(custom))
        else:
            _set_options(operator, kind, options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return results[0] if len(results) == 1 else results

    def __getattr__(self, kind):
        return lambda *inputs, **options: self.node(kind, *inputs, **options)

    def ending(self, *outputs):
        """Its subgraph's number. By default the outputs are those of the last node."""
        self.graph.outputs = list(outputs or self.graph.outputs or self.graph.operators[-1].outputs)
        return self.number

    def content(self, *outputs):
        self.ending(*outputs)
        return packed(self.model)

    def save(self, folder, *outputs):
        path = Path(folder) / "model.tflite"
        path.write_bytes(self.content(*outputs))
        return path


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder):
        builder.Prep(16, len(self.data))
        data = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def _set_options(operator, kind, options):
    stem = next((stem for kinds, stem in _OPTIONS.items() if kind in kinds.split()), kind.replace("_", ""))
    for union, field in (schema.BuiltinOptions, "builtinOptions"), (schema.BuiltinOptions2, "builtinOptions2"):
        for name, tag in vars(union).items():
            if name.lower() == f"{stem.lower()}options":
                setattr(operator, f"{field}Type", tag)
                setattr(operator, field, getattr(schema, f"{name}T")(**options))
                return
    assert not options, kind


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def ints(*values):
    return np.array(values, np.int32)


def uniform(rng, dtype, *shape):
    """Any value of an integer type."""
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


class LiteRT:
    """Its reference kernels. It keeps its state from one `run` to the next."""

    def __init__(self, content, resolver=OpResolverType.BUILTIN_REF, keep_all=False):
        self.interpreter = Interpreter(
            model_content=content, experimental_op_resolver_type=resolver, experimental_preserve_all_tensors=keep_all
        )
        self._shapes = None

    def run(self, feed):
        interpreter = self.interpreter
        places = {it["name"]: it["index"] for it in interpreter.get_input_details()}
        if (shapes := [array.shape for array in feed.values()]) != self._shapes:
            for name, array in feed.items():
                interpreter.resize_tensor_input(places[name], array.shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for name, array in feed.items():
            interpreter.set_tensor(places[name], array)
        interpreter.invoke()
        return {it["name"]: self._output(it) for it in interpreter.get_output_details()}

    def _output(self, details):
        if 0 in details["shape"]:  # it refuses to give these
            return np.empty(details["shape"], details["dtype"])
        return np.asarray(self.interpreter.get_tensor(details["index"]))


def loaded(content, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model.tflite").write_bytes(content)
        return opsmith.load(path, **options)


def sessions(graph):
    """On the reference backend, and in bounds-checked native code."""
    for backend in "ref", CpuBackend(checked=True):
        yield opsmith.compile(graph, backends=[backend], threads=1).session()


def assert_same(actual, expected, tolerance=1e-5):
    assert list(actual) == list(expected)
    for name in expected:
        try:
            assert_close(actual[name], expected[name], tolerance)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


def check(builder, *outputs, feeds=None, tolerance=1e-5, resolver=OpResolverType.BUILTIN_REF):
    """Both backends give LiteRT's results for each feed in turn: integers exactly. Returns the graph."""
    content, feeds = builder.content(*outputs), feeds or [builder.feed]
    peer, graph = LiteRT(content, resolver), loaded(content)
    expected = [peer.run(feed) for feed in feeds]
    for session in sessions(graph):
        for feed, results in zip(feeds, expected, strict=True):
            assert_same(session.run(feed), results, tolerance)
    return graph
