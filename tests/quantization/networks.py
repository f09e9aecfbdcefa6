"""Small float networks, and a measure of loss that owes nothing to the quantizer."""

import numpy as np
import onnx

import opsmith
from opsmith import ops
from tests.support import normal


def built(function, **shapes):
    """`function(builder, *inputs)` gives the output `y`."""
    builder = opsmith.GraphBuilder("network")
    inputs = [builder.input(name, "float32", shape) for name, shape in shapes.items()]
    builder.output("y", function(builder, *inputs))
    return builder.build()


def parsed(text, folder, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> network {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items())
    onnx.save(model, folder / "network.onnx")
    return opsmith.load(folder / "network.onnx")


def convnet(rng, folder):
    """Channels-first, with a batch norm, a residual sum, a pool and a dense layer."""
    text = """(float[1, 3, 8, 8] x) => (float[1, 10] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w)
        n = BatchNormalization(c, gain, shift, mean, variance)
        r = Relu(n)
        d = Conv <pads = [1, 1, 1, 1]> (r, v, b)
        s = Add(d, r)
        t = Relu(s)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (t)
        f = Flatten(p)
        y = Gemm <transB = 1> (f, dense, offset)
    }"""
    shapes = {"w": (32, 3, 3, 3), "v": (32, 32, 3, 3), "dense": (10, 512), "offset": (10,)}
    weights = {name: normal(rng, *shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}
    weights |= {name: normal(rng, 32) / 4 for name in ("shift", "mean", "b")}
    weights |= {name: rng.uniform(0.5, 2, 32).astype(np.float32) for name in ("gain", "variance")}
    return parsed(text, folder, **weights)


def spread_depthwise(rng, activation=ops.relu):
    """The depthwise layer's gains spread a thousandfold, and the next layer undoes them."""
    gains = rng.permutation(np.geomspace(1, 1000, 16)).astype(np.float32)

    def network(builder, x):
        x = builder.name("first", ops.relu(ops.conv(x, normal(rng, 16, 1, 1, 4) / 2)))
        filters = normal(rng, 16, 3, 3, 1) / 3 * gains.reshape(-1, 1, 1, 1)
        x = builder.name("depthwise", activation(ops.conv(x, filters, normal(rng, 16) * gains / 8, groups=16)))
        x = ops.relu(ops.conv(x, builder.constant(normal(rng, 16, 1, 1, 16) / 4 / gains, "undoing")))
        return ops.conv(x, normal(rng, 8, 1, 1, 16) / 4)

    return built(network, x=(1, 8, 8, 4))


def inputs_for(graph, rng, count=16):
    return [{name: normal(rng, *value.shape) for name, value in graph.inputs.items()} for _ in range(count)]


def quantize(graph, samples, *scheme, **options):
    """The graph and its report."""
    reports = []
    return opsmith.quantize(graph, samples, *scheme, backends=["ref"], report=reports.append, **options), *reports


def outputs(graph, samples, backend="ref"):
    session = opsmith.compile(graph, backends=[backend], threads=1).session()
    return np.concatenate([session.run(sample)["y"].ravel() for sample in samples]).astype(float)


def snr(graph, small, samples, backend="ref"):
    exact = outputs(graph, samples)
    return 10 * np.log10(np.sum(exact**2) / np.sum((outputs(small, samples, backend) - exact) ** 2))


def tensor(graph, name):
    return next(value for node in graph.nodes for value in (*node.inputs, *node.outputs) if value.name == name)


def kinds(graph):
    return [node.op.kind for node in graph.nodes]
