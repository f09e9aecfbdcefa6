"""Conditionals, loops, functions and lists, against the same programs in Python."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import kinds
from tests.formats.tensorflow.models import F32, I32, Net, Shape, Tensor
from tests.support import normal


def counted(net, count, step, *initial):
    """A loop of `count` iterations. Gives the values after the counter."""
    return net.loop(lambda i, *_: net.Less(i, count), lambda i, *xs: [net.Add(i, 1), *step(i, *xs)], 0, *initial)[1:]


def choices():
    net = Net()
    x, number = net.input([1.0, -2.0]), net.input(0)

    def inner():
        return net.cond(net.Less(number, -1), lambda: [net.constant([7.0]), x], lambda: [x, x])

    def both():
        shared = net.Mul(x, 3.0)
        return [shared, net.Neg(shared)]

    return net, number, net.cond(net.Greater(number, 0), both, inner)


@pytest.mark.parametrize(
    ("number", "expected"), [(1, ([3, -6], [-3, 6])), (0, ([1, -2], [1, -2])), (-2, ([7], [1, -2]))]
)
def test_nested_conditionals(number, expected):
    net, given, results = choices()
    net.check(dict(zip(results, map(np.float32, expected), strict=True)), feed={given: number})


def test_merges_that_share_work_are_one_conditional():
    net, _, results = choices()
    graph = net.load()
    assert (list(graph.outputs), kinds(graph).count("If")) == (results, 1)


def test_hundreds_of_conditionals_on_one_predicate_follow_each_other():
    net = Net()
    x, truth = net.input(0), net.PlaceholderWithDefault(False, name="training", shape=Shape(), dtype=np.dtype(bool))
    for _ in range(200):
        (x,) = net.cond(truth, lambda x=x: [net.AssignSub(x, 1)], lambda x=x: [net.Add(x, 1)])
    assert kinds(net.load()) == ["Add"] * 200  # the default decides, so the other branch is not even read
    with pytest.raises(opsmith.Error, match="AssignSub"):
        net.load(inputs={"training": ()})


def test_a_cut_within_a_branch_holds_only_if_it_is_taken():
    net = Net()
    x, truth = net.input(2.0), net.input(True)
    net.cond(truth, lambda: [net.Neg(x, name="inside")], lambda: [x])
    net.check({"inside": -2.0})
    with pytest.raises(opsmith.Error, match="branch that is not taken"):
        net.run("inside", feed={truth: False})


def nested_loops():
    net = Net()
    x, count = net.input([[1.0, 2.0]], [0]), net.input(4)

    def outer(i, total):
        def inner(j, total):
            return net.cond(net.Equal(j, 1), lambda: [net.Mul(total, 2.0)], lambda: [net.Add(total, x)])

        return counted(net, i, inner, total)

    return net, count, net.cond(net.Less(count, 9), lambda: counted(net, count, outer, x), lambda: [net.Neg(x)])[0]


@pytest.mark.parametrize(("count", "factor"), [(0, 1), (2, 2), (4, 15), (9, -1)])
def test_loops_and_conditionals_within_each_other(count, factor):
    net, given, y = nested_loops()
    net.check({y: np.float32([[1, 2]]) * factor}, feed={given: count})
    assert list(net.load().outputs) == [y]


def test_a_carried_tensor_grows_and_unwanted_variables_are_not_read():
    net = Net()

    def step(x, other):
        return net.ConcatV2(x, net.Mul(x, 2), 0), net.Mystery(other)

    y, _ = net.loop(lambda x, _: net.Less(net.Size(x), 5), step, net.input([1]), 0)
    net.check({y: [1, 2, 2, 4, 2, 4, 4, 8]})


def test_a_cut_within_a_loop():
    net = Net()
    weight = net.constant(3.0)
    counted(net, 2, lambda _, x: [net.Mul(net.Neg(x, name="before", T=F32), weight, name="after")], net.input(1.0))
    graph = net.load(inputs={"before": (2,)}, outputs=["after"])
    assert opsmith.compile(graph, backends=["ref"])(np.float32([1, 2])).tolist() == [3, 6]
    with pytest.raises(opsmith.Error, match="lies within a loop"):
        net.load(outputs=["after"])


def recurrent(x, weight):
    """As `tf.nn.dynamic_rnn` writes it."""
    net = Net()
    given, weight = net.input(x, (0, 1)), net.constant(weight)
    steps, batch = (net.at(net.Shape(given), axis) for axis in range(2))
    inputs, outputs, every = (
        net.TensorArrayV3(steps, dtype=F32),
        net.TensorArrayV3(steps, dtype=F32),
        net.Range(0, steps, 1),
    )
    flow = net.TensorArrayScatterV3(inputs, every, given, inputs[1])

    def step(i, state, written):
        state = net.Tanh(net.Add(net.MatMul(state, weight), net.TensorArrayReadV3(inputs, i, flow, dtype=F32)))
        return state, net.TensorArrayWriteV3(outputs, i, state, written)

    _, written = counted(net, steps, step, net.Fill(net.Pack(batch, x.shape[2]), 0.0), outputs[1])
    every = net.Range(0, net.TensorArraySizeV3(outputs, written), 1)
    return net, net.TensorArrayGatherV3(outputs, every, written, dtype=F32, element_shape=Shape([None, x.shape[2]]))


def states(x, weight):
    found = [np.zeros_like(x[0])]
    for row in x:
        found.append(np.tanh(found[-1] @ weight + row))
    return np.stack(found[1:])


def test_a_recurrent_layer_stacks_its_outputs(rng):
    x, weight = normal(rng, 4, 2, 3), normal(rng, 3, 3)
    net, y = recurrent(x, weight)
    net.check({y: states(x, weight)}, native=True)
    graph = net.load()
    (loop,) = (node.op for node in graph.nodes if node.op.kind == "Loop")
    assert loop.carried == 2  # the array is not copied in each iteration
    assert graph.outputs[y].shape == next(iter(graph.inputs.values())).shape


def ragged(x):
    """The positive entries of each row, the last row first."""
    net = Net()
    given, array = net.input(x), net.TensorArrayV3(0, dtype=F32, dynamic_size=True)

    def step(i, flow):
        row = net.at(given, i)
        return [
            net.TensorArrayWriteV3(
                array, net.Sub(len(x) - 1, i), net.GatherNd(row, net.Where(net.Greater(row, 0.0))), flow
            )
        ]

    return net, array, counted(net, len(x), step, array[1])[0]


def test_items_that_differ_in_length():
    net, array, flow = ragged([[1.0, -1.0, 2.0], [-1.0, -1.0, -1.0], [3.0, 4.0, 5.0]])
    joined, second = net.TensorArrayConcatV3(array, flow), net.TensorArrayReadV3(array, 2, flow)
    net.check({joined: [3.0, 4.0, 5.0, 1.0, 2.0], joined[1]: np.int64([3, 0, 2]), second: [1.0, 2.0]})
    stack = net.TensorArrayGatherV3(array, [0, 2], flow)
    with pytest.raises(opsmith.Error, match="the items differ in shape"):
        net.run(stack)
    net.check({stack: [[5.0], [1.0]]}, feed={"n0": [[1.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 5.0]]})


def test_an_array_that_a_loop_reads_and_writes():
    net = Net()
    array = net.TensorArrayV3(count := net.input(7), dtype=I32)
    flow = net.TensorArrayScatterV3(array, [0, 1], [1, 1], array[1])

    def step(i, flow):
        total = net.Add(*(net.TensorArrayReadV3(array, net.Add(i, n), flow) for n in range(2)))
        return [net.TensorArrayWriteV3(array, net.Add(i, 2), total, flow)]

    (flow,) = counted(net, net.Sub(count, 2), step, flow)
    net.check({net.TensorArrayGatherV3(array, net.Range(0, count, 1), flow): [1, 1, 2, 3, 5, 8, 13]})
    with pytest.raises(opsmith.Error, match="out of range"):
        net.run(net.TensorArrayReadV3(array, count, flow))


def test_an_array_that_only_one_branch_writes():
    net = Net()
    x, array = net.input([3, -1, 4, -1, 5]), net.TensorArrayV3(0, dtype=I32, dynamic_size=True)

    def step(i, flow):
        def keep():
            return [net.TensorArrayWriteV3(array, net.TensorArraySizeV3(array, flow), net.at(x, i), flow)]

        return net.cond(net.Greater(net.at(x, i), 0), keep, lambda: [flow])

    (flow,) = counted(net, 5, step, array[1])
    net.check({net.TensorArrayGatherV3(array, net.Range(0, net.TensorArraySizeV3(array, flow), 1), flow): [3, 4, 5]})


def functional_recurrent(x, weight):
    """As Keras writes it."""
    net, sizes = Net(), [-1, x.shape[2]]

    def step(net, i, state, outputs, inputs, weight):
        state = net.Tanh(net.Add(net.MatMul(state, weight), net.TensorListGetItem(inputs, i, sizes, element_dtype=F32)))
        return net.Add(i, 1), state, net.TensorListSetItem(outputs, i, state), inputs, net.Identity(weight)

    holds = net.function(lambda net, i, _, __, inputs, ___: [net.Less(i, net.TensorListLength(inputs))], 5)
    lists = net.TensorListReserve(sizes, len(x), element_dtype=F32), net.TensorListFromTensor(net.input(x), sizes)
    loop = net.StatelessWhile(0, np.zeros_like(x[0]), *lists, weight, cond=holds, body=net.function(step, 5))
    return net, net.TensorListStack(loop[2], sizes, element_dtype=F32, num_elements=len(x))


def test_a_functional_loop_keeps_its_weights_constant(rng):
    x, weight = normal(rng, 4, 2, 3), normal(rng, 3, 3)
    net, y = functional_recurrent(x, weight)
    net.check({y: states(x, weight)})
    (loop,) = (node.op for node in net.load().nodes if node.op.kind == "Loop")
    assert next(node for node in loop.body.nodes if node.op.kind == "MatMul").inputs[1].data is not None


@pytest.mark.parametrize(("appends", "expected"), [(False, [0, 1, 4, 9]), (True, [1, 4, 9])])
def test_a_list_that_grows_in_a_loop(appends, expected):
    net = Net()

    def step(net, i, items):
        at = net.TensorListLength(items) if appends else i
        return net.Add(i, 1), net.TensorListSetItem(items, at, net.Square(i), resize_if_index_out_of_bounds=True)

    holds, empty = net.function(lambda net, i, _: [net.Less(i, 4)], 2), net.TensorListReserve(-1, 0, element_dtype=I32)
    net.check({net.TensorListStack(net.While(1, empty, cond=holds, body=net.function(step, 2))[1], -1): expected})


def functions():
    net = Net()
    x, index = net.input([1.0, 3.0, 2.0]), net.input(0)
    negate, square, ranks = (
        net.function(build, 1)
        for build in (
            lambda net, x: [net.Neg(x)],
            lambda net, x: [net.Square(x)],
            lambda net, x: [net.Cast(net.TopKV2(x, 3)[1], DstT=F32)],
        )
    )
    call = net.function(lambda net, x: [x, net.StatefulPartitionedCall(x, f=square, config="")], 1)
    chosen = net.If(index, x, then_branch=negate, else_branch=square)
    return (
        net,
        index,
        [net.PartitionedCall(x, f=call)[1], net.f0(x), chosen, net.Case(index, x, branches=[negate, square, ranks])],
    )


@pytest.mark.parametrize("index", [0, 1, 2, -1])
def test_calls_and_choices_among_functions(index):
    net, given, results = functions()
    negated, squared, ranks = [-1.0, -3.0, -2.0], [1.0, 9.0, 4.0], [1.0, 2.0, 0.0]
    expected = squared, negated, negated if index else squared, (negated, squared, ranks)[index]
    net.check(dict(zip(results, expected, strict=True)), feed={given: index})


def test_lists_outside_loops():
    net = Net()
    x, empty = net.input([1.0, 2.0]), net.EmptyTensorList(-1, -1, element_dtype=F32)
    two = net.TensorListPushBack(net.TensorListPushBack(empty, x), net.Neg(x))
    popped, reserved = net.TensorListPopBack(two), net.TensorListReserve([2], 2, element_dtype=F32)
    uneven = net.TensorListSetItem(net.TensorListSetItem(two, 0, [5.0]), 2, x, resize_if_index_out_of_bounds=True)
    net.check(
        {
            popped[1]: [-1.0, -2.0],
            net.TensorListLength(popped): 1,
            net.TensorListGather(net.TensorListSetItem(reserved, 1, x), [1, 0], -1): [[1.0, 2.0], [0.0, 0.0]],
            net.TensorListConcatV2(uneven, -1, np.int64([])): [5.0, -1.0, -2.0, 1.0, 2.0],
            net.TensorListStack(net.TensorListScatterIntoExistingList(empty, x, [1, 0]), -1): [2.0, 1.0],
        }
    )
    for output in two, net.Shape(two):
        with pytest.raises(opsmith.Error, match="with a list of tensors"):
            net.load(outputs=[output])


def test_irregular_control_flow_is_refused():
    net = Net()
    x, truth = net.input(1.0), net.input(True)
    switch = net.Switch(x, truth)
    for y, complaint in {
        net.Merge(switch[1], x): "not the two branches",
        net.Add(switch, switch[1]): "no Merge",
        net.Exit(x): "tf.while_loop would not have made",
        net.cond(truth, lambda: [x], lambda: [net.Neg(x)])[0][1]: "value_index",
    }.items():
        with pytest.raises(opsmith.Error, match=complaint):
            net.load(outputs=[y])


def test_functions_that_call_themselves_or_multiply():
    net = Net()
    net.function(lambda net, x: [net.f0(x)], 1)
    with pytest.raises(opsmith.Error, match="nesting=24"):
        net.load(outputs=[net.f0(net.input(1.0))])
    net.function(lambda net, x: [net.Neg(x)], 1)
    for number in range(1, 20):
        net.function(lambda net, x, call=f"f{number}": [net.node(call, net.node(call, x))], 1)
    with pytest.raises(opsmith.Error, match="nodes=500"):
        net.load(outputs=[net.f20(Tensor("n0"))], limits=opsmith.Limits(nodes=500))
