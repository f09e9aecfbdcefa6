"""Malformed models give an `opsmith.Error` that says where and why, and nothing else."""

import numpy as np
import pytest
from onnx import AttributeProto, helper, numpy_helper

import opsmith
from opsmith.ir.errors import UnsupportedError
from tests.formats.models import Builder, floats, ints, load, normal, single

X = normal(1, 4, 6, 6)
WEIGHT = normal(2, 4, 3, 3)
ODD_NUMBERS = [0, 1, -1, 2, -2, 3, 5, -7, 2**31, -(2**31), 2**62, -(2**63), 2**63 - 1]


@pytest.mark.parametrize(
    ("builder", "complaint"),
    [
        (single("Conv", X, normal(2, 3, 3, 3)), r"has 4 channels, .* takes 3 .*'x0': float32\[1, 4, 6, 6\]"),
        (single("Conv", X), "input 1 is missing"),
        (single("Conv", X, WEIGHT, strides=[0, 1]), "strides must be 2 integers from 1 up"),
        (single("Conv", X, WEIGHT, strides=1), "'strides' must be ints, not int"),
        (single("Conv", X, WEIGHT, pads=[1, 1]), "pads must be 4 integers"),
        (single("Conv", X, WEIGHT, pads=[1] * 4, auto_pad="VALID"), "cannot both be given"),
        (single("Conv", X, WEIGHT, kernel_shape=[2, 2]), r"kernel_shape is \[2, 2\]"),
        (single("Conv", X, normal(2, 4, 7, 7)), "does not fit"),
        (single("MaxPool", X), "'kernel_shape' is missing"),
        (single("Relu", X, X), "2 inputs, but takes at most 1"),
        (single("Add", X, ints(1)), "one element type"),
        (single("Add", X, normal(5)), "do not broadcast"),
        (single("Gemm", X, WEIGHT), "must have 2 dimensions"),
        (single("Gemm", normal(1, 3), normal(3, 2), normal(4, 2)), "does not broadcast to the product"),
        (single("Reshape", X, ints(5, -1)), "cannot be reshaped"),
        (single("Reshape", X, floats(144)), "a vector of integers"),
        (single("Expand", X, ints(2**40, 2**40, 1, 1, 1)), "too large"),
        (single("Softmax", X, axis=4), "axis 4 is out of range"),
        (single("Squeeze", X, ints(1)), "axis 1 has size 4"),
        (single("Gather", X, ints(0, 4), axis=1), "out of range: 4"),
        (single("Split", X, ints(1, 2), axis=1, outputs=2), "cannot be split"),
        (single("Slice", X, ints(0), ints(1), ints(0), ints(0)), "step cannot be 0"),
        (single("Resize", X, None, floats(1, 1, np.nan, 1)), "must be finite"),
        (single("Resize", X), "one of scales and sizes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_node_is_named_with_its_file(builder, complaint):
    node = builder.nodes[0]
    with pytest.raises(opsmith.Error, match=f"model.onnx: {node.op_type} '{node.output[0]}': .*{complaint}") as caught:
        load(builder)
    assert not isinstance(caught.value, UnsupportedError)


@pytest.mark.parametrize(
    ("wiring", "complaint"),
    [
        ([("ghost", "y")], "Neg 'y' needs the tensor 'ghost'"),
        ([("x0", "z")], "output list needs the tensor 'y'"),
        ([("b", "a"), ("a", "b"), ("a", "y")], "cycle of the nodes 'a', 'b'"),
        ([("x0", "y"), ("x0", "y")], "'y' is defined more than once"),
        ([("x0", "y"), ("y", "x0")], "'x0' is defined more than once"),
    ],
)
def test_wrong_wiring(wiring, complaint):
    b = Builder()
    b.input(X)
    b.nodes += [helper.make_node("Neg", [source], [target]) for source, target in wiring]
    with pytest.raises(opsmith.Error, match=complaint):
        load(b.model("y"))


@pytest.mark.parametrize(("shape", "complaint"), [([-3], "not -3"), ([2**62, 8], "too large")])
def test_a_wrong_input_shape(shape, complaint):
    with pytest.raises(opsmith.Error, match=f"input 'x0': .*{complaint}"):
        load(single("Relu", X, shape=shape))


def varied_model(shape):
    b = Builder()
    x = b.Conv(b.input(X, shape), WEIGHT, normal(2), pads=[1] * 4, strides=[1, 1], dilations=[1, 1], group=1)
    x = b.ConvTranspose(x, WEIGHT, strides=[2, 2], output_padding=[1, 1], auto_pad="SAME_UPPER", group=1)
    x = b.BatchNormalization(b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1), *[normal(4)] * 4)
    x = b.Resize(b.LRN(x, size=3, beta=0.5), None, floats(1, 1, 2, 2), mode="linear", axes=[0, 1, 2, 3])
    x = b.Pad(
        b.DepthToSpace(b.GroupNormalization(x, *[normal(4)] * 2, num_groups=2), blocksize=2), ints(*[0, 0, -1, 1] * 2)
    )
    x, _ = b.Split(b.Tile(b.Clip(x, np.float32(0)), ints(1, 2, 1, 1)), ints(1, 1), axis=1, outputs=2)
    x = b.Slice(b.Pow(x, np.float32(2)), ints(-2), ints(0), ints(2), ints(-2))
    batch = b.Gather(b.Shape(x, start=0), np.int64(0), axis=0)
    scaled = b.Cast(b.Floor(b.Div(b.Cast(batch, to=1), np.float32(1))), to=7)
    x = b.Reshape(b.ReduceLogSumExp(x, ints(2, 3)), b.Concat(b.Unsqueeze(scaled, ints(0)), ints(-1), axis=0))
    x = b.Softmax(b.Gemm(b.Transpose(x, perm=[1, 0]), normal(1, 3), transA=1, alpha=2.0), axis=1)
    steps = b.Range(np.int64(0), batch, np.int64(1))
    return b.model(b.Expand(b.Flatten(x, axis=1), ints(2, 1, 1)), steps)


def mutate(model, rng):
    """Change one thing, and leave a well-formed protobuf."""

    def pick(options):
        return options[rng.integers(len(options))]

    node, tensor = pick(model.graph.node), pick(model.graph.initializer)
    match rng.integers(6):
        case 0 if node.attribute:
            attribute = pick(node.attribute)
            if attribute.ints:
                attribute.ints[rng.integers(len(attribute.ints))] = pick(ODD_NUMBERS)
            attribute.i, attribute.f = pick(ODD_NUMBERS), pick([0, -1, np.nan, np.inf, 1e38])
        case 1 if node.attribute:
            pick(node.attribute).type = pick(AttributeProto.AttributeType.values())
        case 2:
            name = pick(["", tensor.name, pick(model.graph.node).output[0]])
            node.input[rng.integers(len(node.input))] = name
        case 3:
            node.op_type = pick(model.graph.node).op_type
            del node.attribute[:]
        case 4:
            array = numpy_helper.to_array(tensor)
            changed = pick([array[None], array.ravel()[1:], array.astype(pick([bool, np.uint8, np.float16]))])
            tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
        case _:
            array = numpy_helper.to_array(tensor).copy()
            if array.size:
                array.flat[rng.integers(array.size)] = np.int64(pick(ODD_NUMBERS)).astype(array.dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def count_refused(contents, path):
    """Any other exception fails the test, as does an error that only passes on one from NumPy."""
    refused = 0
    for content in contents:
        path.write_bytes(content)
        try:
            opsmith.load(path)
        except opsmith.Error as error:
            assert str(error).startswith(f"{path}: ")
            assert error.__cause__ is None
            refused += 1
    return refused


@pytest.mark.seeds(2)
@pytest.mark.filterwarnings("ignore:overflow encountered", "ignore:invalid value encountered")
def test_mutated_models(rng, seed, tmp_path):
    models = [varied_model(("n", 4, "h", "w") if seed % 2 else None) for _ in range(120)]
    assert len(load(models[0]).outputs) == 2
    for model in models:
        mutate(model, rng)
    assert 30 < count_refused((model.SerializeToString() for model in models), tmp_path / "model.onnx") < len(models)


@pytest.mark.seeds(1)
@pytest.mark.filterwarnings("ignore:.*opset")
def test_mutated_bytes(rng, tmp_path):
    copies = np.tile(np.frombuffer(varied_model(None).SerializeToString(), np.uint8), (200, 1))
    for copy in copies:
        copy[rng.integers(len(copy), size=2)] = rng.integers(256, size=2)
    assert count_refused((copy.tobytes() for copy in copies), tmp_path / "model.onnx") > 50


def test_every_truncation_is_refused(tmp_path):
    content = single("Add", X, floats(1)).model().SerializeToString()
    assert count_refused((content[:end] for end in range(len(content))), tmp_path / "model.onnx") == len(content)
