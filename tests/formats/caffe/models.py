"""Builds small Caffe models, and compares what we make of them with OpenCV's DNN module."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith.backends.catalogue import named
from opsmith.formats.caffe.schema import PARAMETER_OF, SCHEMA
from tests.formats.models import assert_matches, compiled


class Net:
    """`net.ReLU(x, "negative_slope: 0.1")` adds a layer and gives its top. Arrays among the arguments are weights."""

    def __init__(self):
        self.lines, self.weights, self.feed = [], {}, {}

    def input(self, array, name=None):
        name = name or f"x{len(self.feed)}"
        self.feed[name] = array
        self.lines.append(f'input: "{name}"\ninput_shape {{ {shape(array.shape)} }}')
        return name

    def layer(self, kind, *arguments, tops=None, name=None, extra=""):
        """A string with a colon or a brace in it is the layer's parameters, and any other a bottom."""
        name = name or f"{kind.lower()}{len(self.lines)}"
        tops = [name] if tops is None else tops
        words = [it for it in arguments if isinstance(it, str)]
        fields = [f"{PARAMETER_OF[kind]} {{ {it} }}" if {":", "{"} & {*it} else f'bottom: "{it}"' for it in words]
        fields += [*(f'top: "{top}"' for top in tops), extra]
        self.lines.append("\n  ".join([f'layer {{\n  name: "{name}"\n  type: "{kind}"', *fields]).rstrip() + "\n}")
        self.weights[name] = [np.asarray(it, np.float32) for it in arguments if not isinstance(it, str)]
        return tops[0] if len(tops) == 1 else tops

    def __getattr__(self, kind):
        return lambda *arguments, **options: self.layer(kind, *arguments, **options)

    def text(self):
        return "\n".join(self.lines) + "\n"

    def message(self):
        """With the weights."""
        net = SCHEMA.from_text("Net", self.text())
        for layer in net.layer:
            layer.blobs.extend(map(blob, self.weights[layer.name]))
        return net

    def save(self, folder):
        Path(folder, "net.prototxt").write_text(self.text())
        Path(folder, "net.caffemodel").write_bytes(self.message().SerializeToString())
        return Path(folder, "net.prototxt")


def shape(sizes):
    return " ".join(f"dim: {size}" for size in sizes)


def blob(array):
    return SCHEMA.new("Blob", shape={"dim": array.shape}, data=array.ravel().tolist())


def single(kind, x, *arguments, **options):
    """A model of one layer. A list of arrays is its bottoms."""
    net = Net()
    net.layer(kind, *map(net.input, x if isinstance(x, list) else [x]), *arguments, **options)
    return net


def load(net, **options):
    """From a `Net`, or from the text or the bytes of one file."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(net, Net):
            return opsmith.load(net.save(folder), **options)
        Path(folder, "net").write_bytes(net.encode() if isinstance(net, str) else net)
        return opsmith.load(Path(folder, "net"), **options)


def load_with(text, weights):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "weights").write_bytes(weights)
        return load(text, weights=Path(folder, "weights"))


def opencv(net):
    """The last layer's first top, in a list."""
    cv2 = pytest.importorskip("cv2")

    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        path = net.save(folder)
        peer = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
    for name, x in net.feed.items():
        peer.setInput(cv2.Mat(x, wrap_channels=False), name)
    return peer.forwardAndRetrieve([peer.getLayerNames()[-1]])[0][:1]


def check(net, *expected, backends=("ref",), free=(), tolerance=2e-5):
    """Gives `expected`, or else what OpenCV gives; and `cpu` takes every node. Those axes of inputs are left `free`."""
    inputs = {
        name: [f"{name}_{axis}" if axis in free else size for axis, size in enumerate(x.shape)]
        for name, x in net.feed.items()
    }
    graph = load(net, inputs=inputs)
    cpu = named("cpu")
    assert not any(map(cpu.refusal, graph.nodes))
    for backend in backends:
        actual = compiled(graph, backend).run(net.feed).values()
        for given, wanted in zip(actual, expected or opencv(net), strict=True):
            assert_matches(given, np.asarray(wanted, np.float32), tolerance, backend)
    return graph
