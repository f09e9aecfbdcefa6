import inspect
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import opsmith
from opsmith.ir.errors import Error
from opsmith.ir.fingerprint import fingerprint
from opsmith.ir.graph import Graph, Origin, State, Value, constant, originating
from opsmith.ir.operator import Operator
from opsmith.ir.types import TensorType
from tests.support import pick


class Pair(Operator, register=False):
    dtypes = ("float32",)

    def infer(self, a, b=None):
        return a, a

    def reference(self, a, b=None):
        return a, a


def given(dtype="float32", name="x"):
    return Value(TensorType(dtype, [2]), name)


@contextmanager
def shallow_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 60)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def test_20000_nodes_are_ordered_without_recursion():
    """Each node reads the one before it twice, so a walk that revisits nodes would never end either."""
    x = given()
    nodes, results = [], (x, x)
    for _ in range(20_000):
        results = Pair()(*results)
        nodes.append(results[0].node)
    with shallow_stack():
        graph = Graph({"x": x}, {"y": results[1]})
        assert len(fingerprint(graph)) == 64
    assert list(graph.nodes) == nodes


@pytest.mark.seeds(10)
def test_the_needed_nodes_come_once_each_after_their_inputs(rng):
    x = given()
    values, needs = [x, constant(np.zeros(2, np.float32))], {None: set()}
    for _ in range(80):
        a, b = pick(rng, values[-12:]), pick(rng, values)
        values += Pair()(a, b)
        needs[values[-1].node] = {values[-1].node} | needs[a.node] | needs[b.node]
    outputs = [pick(rng, values) for _ in range(4)]
    graph = Graph({"x": x}, {str(number): value for number, value in enumerate(outputs)})

    assert set(graph.nodes) == set().union(*(needs[value.node] for value in outputs))
    done = {None}
    for node in graph.nodes:
        assert node not in done
        assert {value.node for value in node.inputs} <= done
        done.add(node)


def test_a_branch_is_finished_before_the_next_begins():
    x = given()
    left, right = -x, x * x
    left_end, right_end = -left, -right
    total = left_end + right_end
    assert Graph({"x": x}, {"y": total}).nodes == tuple(v.node for v in (left, left_end, right, right_end, total))


def test_any_value_can_be_made_an_input():
    middle = -given()
    y = middle * middle
    assert Graph({"middle": middle}, {"y": y}).nodes == (y.node,)


def test_a_missing_input_is_named():
    x = given()
    with pytest.raises(Error, match=r"needs 'other' \(float32\[2\]\), which is not one of its inputs"):
        Graph({"x": x}, {"y": x + given(name="other")})


def test_readers_count_operands_and_outputs():
    x, weight = given(), constant(np.float32([1, 2]))
    square = x * x
    y = square + weight
    graph = Graph({"x": x}, {"square": square, "y": y})
    assert graph.readers == {x: 2, square: 2, weight: 1, y: 1}
    assert graph.constants() == [weight]


def test_a_constant_is_read_only_and_the_callers_array_is_not():
    array = np.zeros(2)
    data = constant(array).data
    assert (data.flags.writeable, array.flags.writeable, np.shares_memory(data, array)) == (False, True, True)


def test_byte_order_is_no_part_of_a_type():
    swapped = np.float32([1, 2]).astype(np.dtype(np.float32).newbyteorder())
    weight = (given(swapped.dtype) + swapped).node.inputs[1]
    assert weight.type == given().type == given(swapped.dtype).type
    assert weight.data.tobytes() == np.float32([1, 2]).tobytes()


@pytest.mark.parametrize(("dtype", "number"), [("float32", 2), ("float16", 0.5), ("int8", -128), ("int64", 3.0)])
def test_a_number_takes_the_type_beside_it_and_keeps_its_side(dtype, number):
    x = given(dtype)
    first, second = (number - x).node.inputs
    assert (first.dtype, first.data, second) == (dtype, number, x)


@pytest.mark.parametrize(
    ("dtype", "number"), [("int32", 0.5), ("int32", float("inf")), ("int8", 128), ("uint8", -1), ("int64", 1e30)]
)
def test_a_number_that_does_not_fit_is_refused(dtype, number):
    with pytest.raises(Error, match=f"cannot be combined with {dtype} tensors"):
        given(dtype) + number


def test_an_operator_checks_the_count_and_type_of_its_inputs():
    with pytest.raises(Error, match="Pair takes 1 to 2 inputs, but got 3"):
        Pair()(given(), given(), given())
    with pytest.raises(Error, match=r"Pair takes float32, but got int8\[2\]"):
        Pair()(given("int8"))


def test_a_rebuilt_node_keeps_the_names_from_the_source():
    with originating(Origin("first", "Gemm"), Origin("", "Relu"), Origin("first", "Gemm")):
        node = (-given()).node
    assert node.with_inputs([given()]).label == "Gemm 'first', Relu"
    assert (-given()).node.label == "Neg"


def test_a_rebuilt_graph_keeps_its_state():
    x, before = (Value(TensorType("float32", [1])) for _ in range(2))
    total = x + before
    graph = Graph({"x": x}, {"y": total}, state={"total": State(before, total, np.float32([1]))})
    session = opsmith.compile(graph.rebuilt({total: x * before}), backends=["ref"]).session()
    assert [session(np.float32([3])).item() for _ in range(2)] == [3, 9]
