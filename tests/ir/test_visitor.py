import pytest

from opsmith import Error, GraphBuilder, Visitor, ops
from tests.ir.test_graph import Pair, shallow_stack


def built(function):
    builder = GraphBuilder()
    builder.output("y", function(builder.input("x", "float32", (2,)), builder.constant([1.0, 2.0], "w")))
    return builder.build()


def visited(graph, *callbacks):
    """Each call, as the callback's name and that of its first argument."""
    calls = []

    def recorder(callback):
        return lambda self, first, *_: calls.append(f"{callback} {getattr(first, 'name', first)}")

    type("Recorder", (Visitor,), {callback: recorder(callback) for callback in callbacks})().visit(graph)
    return calls


def test_each_thing_goes_to_its_nearest_callback_in_order():
    graph = built(lambda x, w: ops.log_softmax(ops.softmax(ops.relu(Pair()(x)[0] + w) * w)))
    operators = "visit_pair", "visit_add", "visit_arithmetic", "visit_elementwise", "visit_softmax"
    assert visited(graph, "on_input", "on_constant", "on_node", "on_output", *operators) == [
        "on_input x",
        "visit_pair pair",
        "on_constant w",
        "visit_add add",
        "visit_elementwise relu",
        "visit_arithmetic mul",
        "visit_softmax softmax",
        "on_node log_softmax",
        "on_output y",
    ]


def test_a_constant_that_is_an_output_is_announced():
    assert visited(built(lambda x, w: w), "on_constant", "on_output") == ["on_constant w", "on_output y"]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("visit_mat_mul", "visit_matmul"),
        ("visit_Relu", "visit_relu"),
        ("on_relu", "visit_relu"),
        ("visit_input", "on_input"),
        ("on_ouput", "on_output"),
    ],
)
def test_a_misspelt_callback_is_an_error(wrong, right):
    with pytest.raises(Error, match=f"Recorder.{wrong} matches no operator.*did you mean {right}"):
        visited(built(lambda x, w: x), wrong)


def test_a_deep_graph_is_built_visited_and_printed_without_recursion():
    def chain(x, w):
        for _ in range(3000):
            x = x + x
        return x

    with shallow_stack():
        graph = built(chain)
        assert len(set(visited(graph, "visit_add"))) == 3000
        assert len(str(graph).splitlines()) == 3002
