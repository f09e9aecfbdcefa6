"""What we write runs in Arm NN, and here, as the graph itself does."""

import numpy as np
import pytest

import opsmith
from opsmith import Quantization, ops
from opsmith.formats.armnn.file import ModelFile
from opsmith.ir.graph import Graph, State, Value
from opsmith.ir.types import TensorType
from opsmith.ops.quantized import reinterpreted
from tests.formats.armnn import layers
from tests.formats.armnn.models import assert_same, load, run, steps
from tests.formats.models import normal
from tests.support import graph_of

IMAGE, ROWS, LINE = normal(2, 5, 6, 4), normal(3, 4), normal(2, 7, 4)
POSITIVE = abs(ROWS) + 0.5
PATH = {"strides": (2, 1), "pads": ((1, 0), (1, 1))}


def recurrent(op, gates, *states, **attributes):
    def function(x):
        weight, given = normal(2, 3, gates * 3), (normal(2, 2, 3, seed=n) for n in range(1 + (gates == 4)))
        return op(x, weight, *states, *given, direction="bidirectional", **attributes)

    return function, normal(3, 2, 2, gates * 3)


def resized(mode, coordinates, shape=(2, 9, 4, 4), **attributes):
    return lambda x: ops.resize(x, shape=shape, mode=mode, coordinates=coordinates, **attributes), IMAGE


OLD = {
    **{
        name: (getattr(ops, name), ROWS)
        for names in (
            ("relu", "sigmoid", "hard_swish", "hard_sigmoid", "leaky_relu", "elu", "tanh"),
            ("abs", "neg", "exp", "floor", "ceil"),
        )
        for name in names
    },
    **{name: (getattr(ops, name), POSITIVE) for name in ("sqrt", "rsqrt", "reciprocal")},
    **{
        name: (getattr(ops, name), ROWS, normal(4))
        for name in ["add", "sub", "mul", "div", "maximum", "minimum", "prelu", "equal", "less", "greater_or_equal"]
    },
    "exp far from 0": (lambda x: ops.exp(x) * ops.exp(-x), np.float32([-60, -20, 20, 60])),
    "gelu by tanh": (lambda x: ops.gelu(x, approximate="tanh"), ROWS),
    "clip": (lambda x: ops.clip(x, low=-0.5), ROWS),
    "pow": (lambda x: ops.pow(x, -1.75), POSITIVE),
    "scalars": (lambda x, y: x * y + 1, np.array(2, "f4"), np.array(3, "f4")),
    "int32": (lambda x: (x + 3).reshape(-1), steps(np.int32, 3, 4, reach=99)),
    "bytes as floats": (lambda x: x.transpose(1, 0).astype("float32"), steps(np.uint8, 3, 4)),
    "float16": (lambda x: ops.relu(x @ normal(4, 2).astype("f2")), ROWS.astype("f2")),
    "conv": (lambda x: ops.conv(x, normal(3, 2, 3, 4), normal(3), dilations=(1, 2), **PATH), IMAGE),
    "conv of a line": (lambda x: ops.conv(x, normal(3, 2, 4), strides=(2,), pads=((1, 0),)), LINE),
    "conv in groups": (lambda x: ops.conv(x, normal(6, 2, 3, 2), normal(6), groups=2, **PATH), IMAGE),
    "depthwise": (lambda x: ops.conv(x, normal(8, 2, 3, 1), normal(8), groups=4, **PATH), IMAGE),
    "conv after a pad": (
        lambda x: ops.conv(ops.pad(x, 2.0, pads=((0, 0), (1, 2), (0, 0), (0, 0))), normal(3, 2, 3, 4), **PATH),
        IMAGE,
    ),
    "transposed conv": (
        lambda x: ops.conv_transpose(x, normal(3, 3, 3, 4), normal(3), output_padding=(0, 1), **PATH),
        IMAGE,
    ),
    "transposed conv of one": (
        lambda x: ops.conv_transpose(x, normal(3, 3, 3, 4), output_padding=(0, 1), **PATH),
        IMAGE[:1],
    ),
    "transposed conv in groups": (lambda x: ops.conv_transpose(x, normal(4, 3, 2, 2), groups=2, strides=(2, 3)), IMAGE),
    "dense": (lambda x: x @ normal(4, 3) + normal(3), LINE),
    "dense by a vector": (lambda x: x @ normal(4), ROWS),
    "max pool": (lambda x: ops.max_pool(x, window=(3, 2), ceil_mode=True, **PATH), IMAGE),
    "average pool": (lambda x: ops.average_pool(x, window=(3, 2), ceil_mode=True, **PATH), IMAGE),
    "average with pads": (lambda x: ops.average_pool(x, window=(3,), pads=((1, 1),), count_include_pad=True), LINE),
    **{
        f"resize {mode} {coordinates}": resized(mode, coordinates)
        for mode in ("nearest", "linear")
        for coordinates in ("asymmetric", "half_pixel", "align_corners")
    },
    "resize by floor": resized("nearest", "asymmetric", (2, 10, 12, 4), rounding="floor"),
    "resize channels first": resized("linear", "half_pixel", (2, 5, 9, 7)),
    "resize cubic": resized("cubic", "half_pixel"),
    "softmax": (lambda x: ops.softmax(x, axis=1), IMAGE),
    "log softmax": (ops.log_softmax, LINE),
    **{
        name: (lambda x, name=name: getattr(ops, name)(x, axes=(0, 2)), IMAGE) for name in ("mean", "sum", "max", "min")
    },
    "mean of all": (ops.mean, normal(2, 2, 3, 2, 2)),
    "argmax": (lambda x: ops.argmax(x, axis=1).astype("int32"), LINE),
    "norms": (lambda x: ops.batch_norm(ops.standardize(x), *abs(normal(4, 4))), LINE),
    "slices": (lambda x: x[:, ::-2, 1:5, 1::2], IMAGE),
    "many axes": (lambda x: x.reshape(2, 5, 2, 3, 2, 2).transpose(3, 1, 5, 0, 4, 2)[1:].reshape(-1, 8), IMAGE),
    "concat": (lambda x, y: ops.concat(x, y, normal(3, 1), axis=-1), ROWS, normal(3, 2)),
    "reflection": (lambda x: ops.pad(x, pads=((1, 0), (2, 1)), mode="reflect"), ROWS),
    "expand": (lambda x: ops.expand(x[:, None], shape=(2, 3, 5, 4)), ROWS),
    "gather": (lambda x: ops.gather(x, np.int64([[1, -1]]), axis=1), LINE),
    "gather by data": (lambda at: ops.gather(LINE, at, axis=1), np.int32([6, 0, 2])),
    "several outputs": (lambda x: (x + 1, x, ops.mean(x), x), ROWS),
    "rnn": recurrent(ops.rnn, 1, clip=0.7),
    "lstm": recurrent(ops.lstm, 4, cell_clip=0.5),
    "gru": recurrent(ops.gru, 3, normal(2, 3)),
    "gru with its reset after": recurrent(ops.gru, 3, normal(2, 3), reset_after=True),
}
NEW = {
    **{name: (getattr(ops, name), POSITIVE) for name in ("log", "sin", "cos", "gelu", "softplus", "prod")},
    "pow of tensors": (ops.pow, POSITIVE, normal(4)),
    "logic": (lambda x: ~(x > 0) | (x > 1), ROWS),
    "int64": (lambda x: ops.argmin(x, axis=0), ROWS),
    "an integer after another output": (lambda x: (-x, ops.argmin(x, axis=0).astype("int32")), ROWS),
    "a part of integers": (lambda x: x[1:], np.int32([1, -7])),
    "cast": (lambda x: x.astype("float32"), np.int32([1, -7])),
    "matmul": (ops.matmul, LINE, normal(4, 3)),
    "conv of a volume": (lambda x: ops.conv(x, normal(3, 2, 1, 2, 2), normal(3), strides=(1, 2, 1)), layers.VOLUME),
    "pool of a volume": (lambda x: ops.max_pool(x, window=(2, 3, 2), strides=(1, 1, 2)), layers.VOLUME),
    "gather_nd": (lambda x: ops.gather_nd(x, np.int64([[[1, -2]], [[0, 3]]])), LINE),
    "scatter_nd": (lambda x, y: ops.scatter_nd(x, np.int64([[-1], [0]]), y, reduction="add"), ROWS, normal(2, 4)),
}
TOO_NEW = ("gelu", "scatter_nd")  # for release 23.08
READ_ONLY = ("Pooling2d on padding", "Rank")  # a rank is a constant, which needs no input


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.armnn"


def kinds(path):
    return [node.origin.kind for node in dict.fromkeys(ModelFile(path).producers.values())]


def is_old(path):
    return ModelFile(path).has_old_depthwise_weights


def assert_runs(graph, arrays, path, runner, layout=None, most_steps=0):
    opsmith.save(graph, path, layout=layout)
    written, expected = opsmith.load(path), run(graph, dict(zip(graph.inputs, arrays, strict=True)))
    feed = dict(zip(written.inputs, map(np.atleast_1d, arrays), strict=True))
    expected = list(map(np.atleast_1d, expected))
    assert_same(run(written, feed), expected, most_steps)
    if runner:
        assert_same(list(runner.run(path.read_bytes(), feed, written.outputs).values()), expected, most_steps)


@pytest.mark.parametrize("name", OLD)
def test_arm_nn_runs_the_old_layout(name, path, armnn):
    function, *arrays = OLD[name]
    assert_runs(graph_of(function, *arrays), arrays, path, armnn)
    assert is_old(path)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", OLD)
def test_the_new_layout_on_request(name, path, newer_armnn):
    function, *arrays = OLD[name]
    assert_runs(graph_of(function, *arrays), arrays, path, newer_armnn, "new")
    assert not is_old(path)


@pytest.mark.parametrize("name", NEW)
def test_the_new_layout_where_the_old_cannot_hold_it(name, path, newer_armnn):
    function, *arrays = NEW[name]
    graph = graph_of(function, *arrays)
    assert_runs(graph, arrays, path, None if name in TOO_NEW else newer_armnn)
    assert not is_old(path)
    with pytest.raises(opsmith.Error, match="Arm NN's old layout cannot express"):
        opsmith.save(graph, path, layout="old")


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("name", [name for name in layers.OLD if not name.startswith(READ_ONLY)])
def test_old_layers_are_written_back(name, path, armnn):
    network = layers.OLD[name]()
    graph = load(network)
    assert_runs(graph, list(network.feed.values()), path, armnn, "old", most_steps=int(name.startswith("QLstm")))


@pytest.mark.parametrize(("regular", "width", "columns"), [(False, 4, 3), (True, 4, 2), (False, 6, 5)])
def test_an_ssds_last_step_is_one_layer(regular, width, columns, path, armnn):
    """With a score for the background or without, and with numbers to spare."""
    (node,) = load(layers.detection(regular=regular)).nodes
    arrays = normal(1, 6, width) / 4, abs(normal(1, 6, columns))
    assert_runs(graph_of(lambda *given: node.op(*given, node.inputs[2]), *arrays), arrays, path, armnn, "old")
    assert kinds(path).count("DetectionPostProcess") == 1


def small_network(x):
    x = ops.relu(ops.conv(x, normal(4, 3, 3, 4) / 6, normal(4), pads=((1, 1), (1, 1))))
    y = ops.clip(ops.conv(x, normal(8, 2, 2, 1) / 2, normal(8), groups=4, pads=((0, 1), (0, 1))), low=0, high=2)
    x = ops.max_pool(ops.concat(x + ops.sigmoid(x), y, axis=-1), window=(2, 2), strides=(2, 2))
    x = ops.conv_transpose(x, normal(4, 2, 2, 12) / 8, normal(4), strides=(2, 2))
    return ops.mean(x, axes=(1, 2)) @ normal(4, 3) + normal(3)


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("scheme", ["qasymm_s8", "qasymm_u8", "qsymm_s8", "qsymm_s16"])
def test_quantized_graphs(scheme, per_channel, path, armnn, newer_armnn):
    """TFLite's fixed point rounds twice, and Arm NN once. Six layers deep, that is two steps at most."""
    options = {"per_channel": per_channel, "integer_io": True, "backends": ["ref"], "report": None}
    graph = opsmith.quantize(graph_of(small_network, IMAGE[:1]), [{"x0": IMAGE[:1]}], scheme, **options)
    x = graph.inputs["x0"]
    arrays = [ops.quantize(IMAGE[:1], x.dtype.name, x.type.quantization)]
    assert_runs(graph, arrays, path, newer_armnn, "new", most_steps=2)
    assert_runs(graph, arrays, path, armnn, "old", most_steps=2)
    assert scheme == "qsymm_s16" or "Dequantize" not in kinds(path)


@pytest.mark.parametrize("scheme", ["weights8", "weights4", "float16"])
def test_small_weights_become_floats(scheme, path, armnn):
    graph = opsmith.quantize(graph_of(small_network, IMAGE[:1]), None, scheme, backends=["ref"], report=None)
    assert_runs(graph, [IMAGE[:1]], path, armnn, "old")


def test_moves_of_plain_integers_keep_their_quantization(path, armnn):
    own, x = Quantization(0.1, 7), steps(np.uint8, 3, 4)
    given = Value(TensorType("uint8", x.shape, own))
    moved = ops.pad(reinterpreted(given, None).T, np.uint8(9), pads=((1, 0), (0, 0)))
    assert_runs(Graph({"x": given}, {"y": reinterpreted(moved, own)}), [x], path, armnn)
    assert kinds(path) == ["Transpose", "Pad"]
    relabelled = reinterpreted(moved, Quantization(0.37, 200))
    assert_runs(Graph({"x": given}, {"y": relabelled}), [x], path, armnn)
    assert opsmith.load(path).outputs["0"].type == relabelled.type


def test_a_channels_first_network_keeps_two_transposes_and_no_batch_norm(path):
    def layer(x):
        y = ops.conv(x.transpose(0, 2, 3, 1), normal(5, 1, 1, 5)).transpose(0, 3, 1, 2)
        return ops.relu(ops.batch_norm(y, *abs(normal(4, 5)), axis=1))

    opsmith.save(graph_of(lambda x: layer(layer(x)), IMAGE), path)
    assert kinds(path) == ["Transpose", *["Convolution2d", "Activation"] * 2, "Transpose"]


def test_binding_ids_and_names(path):
    x, y = (Value(TensorType.of(ROWS)) for _ in range(2))
    opsmith.save(Graph({"768": x, "-3": y}, {"scores": x - y}), path)
    graph = opsmith.load(path, outputs=["scores"])
    assert (list(graph.inputs), list(opsmith.load(path).outputs)) == (["768", "-3"], ["0"])
    assert_same(run(graph, {"768": ROWS, "-3": POSITIVE}), [ROWS - POSITIVE])


def test_state_becomes_an_input_and_an_output(path):
    x, total = (Value(TensorType.of(ROWS)) for _ in range(2))
    opsmith.save(Graph({"x": x}, {"y": x * total}, state={"total": State(total, total + x, ROWS)}), path)
    assert_same(run(opsmith.load(path), {"0": ROWS, "1": POSITIVE}), [ROWS * POSITIVE, ROWS + POSITIVE])


def test_the_same_graph_gives_the_same_bytes(path):
    contents = set()
    for _ in range(2):
        opsmith.save(graph_of(small_network, IMAGE[:1]), path)
        contents.add(path.read_bytes())
    assert len(contents) == 1


@pytest.mark.parametrize(
    ("graph", "layout", "complaint"),
    [
        (graph_of(ops.relu, ROWS, free={(0, 0): "batch"}), None, r"needs fixed sizes.*'x0'.*--shape x0=1,4"),
        (graph_of(lambda x: ops.erf(ops.cumsum(x)), ROWS), None, r"at these nodes:\n  CumSum: .*\n  Erf: "),
        (graph_of(ops.relu, ROWS.astype("f8")), None, "Relu with float64"),
        (graph_of(lambda x: ops.elu(x, alpha=1e40), ROWS), None, "Elu with a number past float32"),
        (graph_of(ops.relu, normal(0, 3)), None, "Relu with an empty tensor"),
        (graph_of(lambda x: x, normal(*[1] * 6)), None, "cannot express the input 'x0'"),
        (graph_of(ops.relu, ROWS), "newest", "layout must be 'old' or 'new'"),
    ],
)
def test_what_cannot_be_written_leaves_the_old_file(graph, layout, complaint, path):
    path.write_bytes(b"before")
    with pytest.raises(opsmith.Error, match=complaint):
        opsmith.save(graph, path, layout=layout)
    assert path.read_bytes() == b"before"
