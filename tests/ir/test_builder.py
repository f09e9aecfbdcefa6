import re

import numpy as np
import pytest

import opsmith
from opsmith import Error, GraphBuilder, ops
from tests.ir.test_graph import Pair


@pytest.fixture
def builder():
    return GraphBuilder("net")


@pytest.fixture
def x(builder):
    return builder.input("x", "float32", ("batch", 2))


def test_a_built_graph_runs(builder, x):
    builder.output("y", ops.relu(x @ builder.constant([[1.0, -1.0], [2.0, 0.0]], name="w")))
    builder.output("x", x)
    builder.output("c", builder.constant(3))
    outputs = opsmith.compile(builder.build(), backends=["cpu"]).run({"x": np.float32([[1, 2]])})
    assert {name: y.tolist() for name, y in outputs.items()} == {"y": [[5, 0]], "x": [[1, 2]], "c": 3}


def test_constants_are_copied_at_once(builder, x):
    array = np.float32([1, 2])
    builder.output("y", x + builder.constant(array) + array)
    array[:] = 100
    assert opsmith.compile(builder.build())(np.float32([[0, 0]])).tolist() == [[2, 4]]


def test_an_array_beside_a_value_of_no_builder_is_copied_too(builder, x):
    array = np.int64([10])
    builder.output("y", ops.arange(x.shape[0]) + array)
    graph = builder.build()
    array[:] = 100
    assert opsmith.compile(graph)(np.zeros((2, 2), np.float32)).tolist() == [10, 11]


def test_nodes_get_stable_names_that_avoid_the_given_ones(builder, x):
    builder.output("y", builder.name("neg_1", ops.relu(ops.neg(ops.neg(Pair()(x)[1])))))
    for graph in builder.build(), builder.build():
        assert [node.name for node in graph.nodes] == ["pair", "neg", "neg_2", "neg_1"]
        assert graph.nodes[0].origins[0].tensors == ("pair:0", "pair:1")


def test_an_earlier_graph_is_not_changed_by_later_work(builder, x):
    y = -x
    builder.output("y", y)
    first = builder.build()
    builder.output("z", -builder.name("late", y))
    assert [[node.name for node in graph.nodes] for graph in (first, builder.build())] == [["neg"], ["late", "neg"]]


def test_an_error_at_run_time_names_the_node(builder, x):
    builder.output("y", builder.name("lookup", ops.gather(x, builder.input("index", "int64", (1,)))))
    with pytest.raises(Error, match="net: Gather 'lookup': an index is out of range"):
        opsmith.compile(builder.build())(np.float32([[1, 2]]), np.int64([5]))


def test_stated_types_that_agree_pass(builder, x):
    assert builder.expect(x, np.float32, ("batch", 2)) is builder.expect(x, shape=(None, 2)) is x


@pytest.mark.parametrize(
    ("dtype", "shape", "stated"),
    [
        ("int32", None, "int32[batch, 2]"),
        (None, (None, 3), "float32[?, 3]"),
        (None, ("n", 2), "float32[n, 2]"),
        (None, (), "float32[]"),
    ],
)
def test_stated_types_are_verified(builder, x, dtype, shape, stated):
    complaint = re.escape(f"its type is stated as {stated}, but is float32[batch, 2]")
    with pytest.raises(Error, match=f"'hidden': {complaint}"):
        builder.expect(builder.name("hidden", -x), dtype, shape)
    with pytest.raises(Error, match=f"output 'y': {complaint}"):
        builder.output("y", x, dtype, shape)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda b, x: b.build(), "no outputs"),
        (lambda b, x: b.input("x", "float32", ()), "'x' is already taken"),
        (lambda b, x: b.constant(1, "x"), "'x' is already taken"),
        (lambda b, x: b.name("x", -x), "'x' is already taken"),
        (lambda b, x: [b.output("y", x), b.output("y", x)], "already an output 'y'"),
        (lambda b, x: b.name("b", b.name("a", -x)), "already has the name 'a'"),
        (lambda b, x: b.name("a", x), "an input or a constant"),
        (lambda b, x: b.input("", "float32", ()), "not empty"),
        (lambda b, x: b.input("a", "floot", ()), "input 'a': the element type .* not 'floot'"),
        (lambda b, x: b.input("a", "float32", "batch"), "a shape is a tuple"),
        (lambda b, x: b.input("a", "float32", (None, 3)), "a dimension is a name or an integer"),
        (lambda b, x: b.constant("text"), "the element type"),
        (lambda b, x: b.constant([[1], [1, 2]]), "not an array"),
        (lambda b, x: b.output("y", np.zeros(2)), "expected a graph value"),
        (lambda b, x: GraphBuilder().output("y", -x), "another GraphBuilder"),
        (lambda b, x: -x + GraphBuilder().constant(1.0), "different GraphBuilders"),
    ],
)
def test_misuse(builder, x, misuse, complaint):
    with pytest.raises(Error, match=complaint):
        misuse(builder, x)
