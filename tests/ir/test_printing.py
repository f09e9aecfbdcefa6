import numpy as np

from opsmith import GraphBuilder, ops
from tests.support import graph_of


def test_a_graph_prints_one_line_for_each_node():
    builder = GraphBuilder("net")
    x = builder.input("x", "float32", ("n", 2))
    hidden = builder.name("hidden", x @ builder.constant(np.ones((2, 4), np.float32), "w"))
    y = ops.softmax(ops.softmax(hidden * 0.1), axis=0).reshape(-1)
    builder.output("y", y)
    builder.output("same", x)
    assert str(builder.build()).splitlines() == [
        "graph net(x: float32[n, 2]):",
        "  w: float32[2, 4] = constant",
        "  hidden: float32[n, 4] = MatMul(x, w)",
        "  mul: float32[n, 4] = Mul(hidden, 0.1)",
        "  softmax: float32[n, 4] = Softmax(mul)",
        "  softmax_1: float32[n, 4] = Softmax(softmax, axis=0)",
        "  y: float32[4*n] = Reshape(softmax_1, shape=[4*n])  # reshape",
        "  return y, same=x",
    ]


def test_values_without_names_get_distinct_ones():
    text = str(graph_of(lambda x: (x + 1 + 2) * x, np.ones(2, np.int32)))
    assert "add_1: int32[2] = Add(add, 2)" in text


def test_control_characters_are_escaped():
    builder = GraphBuilder("a\nb")
    builder.output("é\u202e", builder.input("\x1b[2J", "bool", ("\r",)))
    assert str(builder.build()) == "graph a\\nb(\\x1b[2J: bool[\\r]):\n  return é\\u202e=\\x1b[2J"
