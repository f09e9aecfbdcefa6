"""Names, sizes, subgraphs, state and files."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import opsmith
from opsmith import nn, ops
from opsmith.formats.onnx.writing import storage
from opsmith.ir import dims
from opsmith.ir.graph import Graph, State, Value, constant
from opsmith.ir.types import TensorType
from opsmith.ops.sizes import Sizes
from tests.formats.models import Builder, floats, ints, load
from tests.formats.onnx.writing.support import check, check_graph, kinds, on_ref, run, written
from tests.support import assert_close, graph_of, normal


def subgraph(builder, inputs, outputs):
    infos = [helper.make_tensor_value_info(name, *type) for name, type in inputs.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph(builder.nodes, "body", infos, results, builder.initializers)


def round_trip(builder, *outputs, feeds=()):
    """ONNX Runtime gives the same for the source and for what is written, and so does our reader. Returns that."""
    source = builder.model(*outputs)
    model = written(load(source))
    for feed in builder.feed, *(dict(zip(builder.feed, arrays, strict=True)) for arrays in feeds):
        expected = run(source, feed)
        for actual in run(model, feed), on_ref(load(model), feed):
            assert list(actual) == list(expected)
            for name in expected:
                assert_close(actual[name], expected[name])
    return model


def test_a_network_keeps_its_nodes_names_and_free_sizes(rng):
    b = Builder()
    x = b.input(normal(rng, 2, 3, 9, 8), ("batch", 3, "height", "width"), "image")
    x = b.Conv(x, normal(rng, 4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER", name="stem")
    x = b.Relu(b.BatchNormalization(x, *abs(normal(rng, 4, 4))))
    x = b.InstanceNormalization(b.Pad(x, ints(0, 0, 1, 0, 0, 0, 0, 1)), *normal(rng, 2, 4))
    x = b.Resize(b.MaxPool(x, kernel_shape=[2, 2]), None, floats(1, 1, 2, 2), mode="linear")
    b.Gemm(b.Reshape(b.GlobalAveragePool(x), ints(-1, 4)), normal(rng, 4, 5), normal(rng, 5))
    model = round_trip(b, feeds=[[normal(rng, 1, 3, 6, 11)]])
    assert [(it.op_type, *it.output) for it in model.graph.node] == [(it.op_type, *it.output) for it in b.nodes]
    assert model.graph.node[0].name == "stem"
    assert model.graph.input[0] == b.inputs[0]
    assert [size.dim_param or size.dim_value for size in model.graph.output[0].type.tensor_type.shape.dim] == [
        "batch",
        5,
    ]


def test_a_channels_last_network_turns_its_input_once(rng):
    first, second = normal(rng, 4, 3, 3, 3), normal(rng, 4, 1, 1, 8)

    def network(x):
        x = ops.relu(ops.conv(ops.pad(x, pads=((0, 0), (1, 1), (1, 1), (0, 0))), first)) * first[:, 0, 0, 0]
        y = ops.resize(ops.average_pool(x, window=(2, 2), strides=(2, 2)), shape=x.shape)
        return ops.mean(x + ops.conv(ops.concat(x, y, axis=-1), second), axes=(1, 2))

    assert kinds(check(network, normal(rng, 1, 6, 6, 3)))["Transpose"] == 1


def test_a_module(rng):
    module = nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3))
    module.load(
        {"0.weight": normal(rng, 3, 4), "0.bias": normal(rng, 3), "1.weight": normal(rng, 3), "1.bias": normal(rng, 3)}
    )
    model = check_graph(module.graph({"x": TensorType("float32", ("n", 4))}), {"x": normal(rng, 2, 4)})
    assert kinds(model) == {"Gemm": 1, "LayerNormalization": 1}


def test_arithmetic_on_sizes(rng):
    def sizes(x):
        m, n = x.shape
        values = [(m - 7) // 2, m // n, (m - 5) // (n - 3), dims.minimum(m, n), dims.maximum(2 * m * n - 9, 3), 4]
        return Sizes(values=(*values, dims.unless_one(m, n)))(), x.reshape(n, m), x.reshape(1, m * n)

    graph = graph_of(sizes, normal(rng, 1, 1), free={(0, 0): "m", (0, 1): "n"})
    check_graph(graph, *({"x0": normal(rng, *shape)} for shape in [(1, 3), (4, 0), (0, 5), (9, 2), (2, 7)]))


def test_sizes_that_come_from_data(rng):
    b = Builder()
    x, k = b.input(floats(0, 3, -1, 3, 0, 2), ("n",)), b.input(ints(2))
    found = b.NonZero(x)
    outputs = [b.Expand(b.Gather(x, found), b.Concat(k, ints(1), axis=0)), *b.node("TopK", x, k, outputs=2)]
    round_trip(b, *outputs, *b.node("Unique", x, outputs=4), feeds=[[floats(0, 0, 0), ints(3)]])


def test_suppression(rng):
    b, corners = Builder(), rng.random((2, 12, 2), np.float32)
    boxes, scores = b.input(np.concatenate([corners, corners + 0.5], 2)), b.input(rng.random((2, 3, 12), np.float32))
    b.NonMaxSuppression(boxes, scores, ints(4), floats(0.3), floats(0.6))
    assert kinds(round_trip(b, feeds=[[b.feed[boxes], b.feed[scores] / 2]]))["NonMaxSuppression"] == 1


def test_a_branch_within_a_loop_that_grows_its_value():
    def branch(kind, *inputs, **attributes):
        nodes = [helper.make_node(kind, inputs, [kind], **attributes)]
        return helper.make_graph(nodes, kind, [], [helper.make_empty_tensor_value_info(kind)])

    body = Builder()
    is_even = body.Equal(body.Mod("i", np.int64(2)), np.int64(0))
    y = body.If(is_even, then_branch=branch("Concat", "v", "x0", axis=0), else_branch=branch("Neg", "v"))
    total = body.ReduceSum(body.Abs(y), keepdims=0)
    inputs = {"i": (TensorProto.INT64, ()), "go": (TensorProto.BOOL, ()), "v": (TensorProto.FLOAT, (None,))}
    graph = subgraph(body, inputs, [body.Less(total, np.float32(10)), y, total])
    b = Builder()
    x, limit, first = b.input(floats(1, 2), ("n",)), b.input(np.array(9)), b.input(np.array(True))
    grown, totals = b.node("Loop", limit, first, x, outputs=2, body=graph)
    feeds = [[floats(0.5), np.array(4), np.array(True)], [floats(1, 2, 3), np.array(0), np.array(True)]]
    model = round_trip(b, b.Reshape(grown, ints(1, -1, 1)), totals, feeds=feeds)
    assert kinds(model)["Loop"] == 1


def test_a_loop_that_never_runs_stacks_nothing_of_the_right_shape():
    body, b = Builder(), Builder()
    inputs = {"i": (TensorProto.INT64, ()), "go": (TensorProto.BOOL, ())}
    b.input(floats(1, 2, 3), ("n",))
    b.Loop(b.input(np.array(0)), None, body=subgraph(body, inputs, [body.Identity("go"), body.Neg("x0")]))
    (stack,) = run(check_graph(load(b), b.feed | {"x1": np.array(2)}), b.feed).values()
    assert stack.shape == (0, 3)


def test_a_sequence(rng):
    b = Builder()
    parts = b.SplitToSequence(b.input(normal(rng, 5, 2), ("n", 2)))
    b.ConcatFromSequence(b.SequenceErase(parts, b.input(np.array(1))), axis=0)
    round_trip(b)


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_takes_its_input_weights_back(rng, kind, gates):
    b, shapes = Builder(), [(2, gates * 3, 5), (2, gates * 3, 3), (2, gates * 6)]
    inputs = [b.input(normal(rng, 4, 2, 5), ("time", 2, 5)), *(normal(rng, *shape) for shape in shapes)]
    outputs = b.node(kind, *inputs, outputs=2, hidden_size=3, direction="bidirectional")
    assert kinds(round_trip(b, *outputs)) == {kind: 1}


def test_a_guard_on_data_still_stops_the_model(rng):
    b = Builder()
    b.Dropout(b.input(normal(rng, 3)), np.float32(0.5), b.input(np.array(False)))
    with pytest.raises(Exception, match="training mode is not supported"):
        run(round_trip(b), b.feed | {"x1": np.array(True)})


def test_random_numbers_are_new_on_each_run_unless_they_have_a_seed(rng):
    b = Builder()
    x = b.input(normal(rng, 50), ("n",))
    graph = load(b.model(seeded := b.RandomUniformLike(x, seed=3.0), b.RandomUniformLike(x)))
    model = written(graph)
    assert kinds(model)["RandomUniformLike"] == 1
    np.testing.assert_array_equal(run(model, b.feed)[seeded], on_ref(graph, b.feed)[seeded])


def test_outputs_that_are_inputs_constants_or_each_other():
    x = Value(TensorType("float32", (2,)))
    y = -x
    graph = Graph({"x": x}, {"x": x, "copy": x, "y": y, "again": y, "fixed": constant(floats(7))}, metadata={"by": "é"})
    assert load(check_graph(graph, {"x": floats(1, 2)})).metadata == {"by": "é"}


def test_an_output_with_the_name_of_an_input_is_renamed():
    x = Value(TensorType("float32", (1,)))
    with pytest.warns(UserWarning, match="the output '0' is '0_out'"):
        assert run(written(Graph({"0": x}, {"0": -x})), {"0": floats(1)}) == {"0_out": -1}


def test_state_is_an_optional_input_and_an_output():
    x, before = (Value(TensorType("float32", (1,))) for _ in range(2))
    graph = Graph({"x": x}, {"y": x * before}, state={"total": State(before, before + x, floats(10))})
    with pytest.warns(UserWarning, match="""feed "total'" back in as 'total'"""):
        model = written(graph)
    assert run(model, {"x": floats(2)}) == {"y": 20, "total'": 12}
    assert run(model, {"x": floats(3), "total": floats(12)}) == {"y": 36, "total'": 15}


def test_a_repeated_constant_is_not_stored_whole(rng):
    zeros = np.broadcast_to(np.float32(2), (512, 512))
    model = check(lambda x: (x @ zeros, x @ ops.expand(constant(np.float32(3)), shape=(512, 512))), normal(rng, 512))
    assert model.ByteSize() < 1000


@pytest.fixture
def large(rng, monkeypatch):
    """Makes graphs whose weights count as too large for one file."""
    monkeypatch.setattr(storage, "MOST_BYTES", 1000)
    return lambda: graph_of(lambda x: (x @ normal(rng, 20, 33) @ normal(rng, 33, 16)).reshape(4, 4), normal(rng, 20))


def test_large_weights_go_to_a_file_that_is_replaced_with_the_model(rng, tmp_path, large):
    path, feed = tmp_path / "model[1].onnx", {"x0": normal(rng, 20)}
    for graph in large(), large():
        for _ in range(2):
            opsmith.save(graph, path)
        onnx.checker.check_model(path, full_check=True)
        assert (len(list(tmp_path.iterdir())), path.stat().st_size < 1000) == (2, True)
        for actual in run(path, feed), on_ref(opsmith.load(path), feed):
            assert_close(actual["y0"], on_ref(graph, feed)["y0"])
    opsmith.save(graph_of(lambda x: -x, floats(1)), path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_model_and_its_weights(tmp_path, large, monkeypatch):
    opsmith.save(large(), path := tmp_path / "model.onnx")
    before, writes = {file: file.read_bytes() for file in tmp_path.iterdir()}, []

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(opsmith.Error, match="No space left"):
        opsmith.save(large(), path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
