"""Subgraphs, signatures and resource variables."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import opsmith
from tests.formats.tflite.models import TANH, Builder, LiteRT, assert_same, check, ints, loaded, sessions, uniform
from tests.support import normal


def like(parent, *arrays, **options):
    """A subgraph, and its inputs."""
    b = Builder(parent)
    return b, *(b.input(x, **options) for x in arrays)


def handle(b, name="memory"):
    return b.VAR_HANDLE(dtype="resource", container="", sharedName=name)


def initialise(b, **values):
    start = Builder(b)
    for name, value in values.items():
        start.ASSIGN_VARIABLE(handle(start, name), value, outputs=0)
    b.CALL_ONCE(initSubgraphIndex=start.number, outputs=0)


def counting(b, *others):
    """The number of a subgraph that tells whether its first input is under its second."""
    condition, count, limit, *_ = like(b, np.int32(0), np.int32(0), *others)
    return condition.ending(condition.LESS(count, limit, dtype=bool))


def test_if_on_quantized_tensors(rng):
    b, x, q = Builder(), uniform(rng, np.int8, 2, 3), (0.1, 3)
    inputs = b.input(np.array([True]), name="flag"), b.input(x, q, name="x")
    (then, first), (otherwise, second) = like(b, x, q=q), like(b, x, q=q)
    then.ADD(first, first, shape=x.shape)
    otherwise.RELU(second, shape=x.shape)
    b.IF(*inputs, dtype=np.int8, q=q, thenSubgraphIndex=then.ending(), elseSubgraphIndex=otherwise.ending())
    check(b, feeds=[{"flag": np.array([flag]), "x": x} for flag in (True, False)])


def test_while_with_a_weight_that_passes_through_and_a_value_that_grows(rng):
    b, x, weight = Builder(), normal(rng, 1, 3), normal(rng, 3, 3)
    inputs = b.constant(np.int32(0)), b.input(np.int32(0), name="limit"), b.input(x, name="x"), weight
    body, count, limit, rows, matrix = like(b, np.int32(0), np.int32(0), x, weight)
    last = body.STRIDED_SLICE(rows, ints(-1), ints(0), ints(1), endMask=1)
    grown = body.CONCATENATION(rows, body.FULLY_CONNECTED(last, matrix, None), axis=0)
    subgraphs = {
        "bodySubgraphIndex": body.ending(body.ADD(count, np.int32(1)), limit, grown, matrix),
        "condSubgraphIndex": counting(b, x, weight),
    }
    results = b.WHILE(*inputs, dtype=[np.int32, np.int32, np.float32, np.float32], **subgraphs)
    check(b, results[0], results[2], feeds=[{"limit": np.array(n, np.int32), "x": x} for n in (3, 0, 1)])


def test_a_composite_runs_its_decomposition(rng):
    b = Builder()
    x = b.input(normal(rng, 4))
    inner, y = like(b, normal(rng, 4))
    inner.MUL(y, inner.LOGISTIC(y))
    b.STABLEHLO_COMPOSITE(x, name="odml.silu", decompositionSubgraphIndex=inner.ending(), compositeAttributes=[0])
    check(b)


def test_a_streaming_buffer(rng):
    b = Builder()
    initialise(b, memory=normal(rng, 3, 2), unused=ints(1))
    x, memory = b.input(normal(rng, 1, 2), name="x"), handle(b)
    window = b.CONCATENATION(b.READ_VARIABLE(memory, dtype=np.float32), x, axis=0)
    b.ASSIGN_VARIABLE(memory, b.SLICE(window, ints(1, 0), ints(3, 2)), outputs=0)
    after, feeds = b.READ_VARIABLE(memory, dtype=np.float32), [{"x": normal(rng, 1, 2)} for _ in range(4)]
    for session in sessions(check(b, window, after, feeds=feeds)):
        first = session.run(feeds[0])
        session.run(feeds[1])
        session.reset()
        assert_same(session.run(feeds[0]), first, tolerance=0)


def test_a_variable_that_nothing_assigns_is_a_constant(rng):
    b = Builder()
    initialise(b, memory=normal(rng, 3))
    b.ADD(b.input(normal(rng, 3)), b.READ_VARIABLE(handle(b), dtype=np.float32))
    assert not check(b).state


def test_variables_change_inside_branches_and_loops():
    b, one = Builder(), np.ones(2, np.float32)
    initialise(b, memory=one)
    (then, _), (otherwise, kept) = like(b, np.int32(0)), like(b, np.int32(0))
    memory = handle(then)
    then.ASSIGN_VARIABLE(memory, then.ADD(then.READ_VARIABLE(memory, dtype=np.float32), one), outputs=0)
    branches = {
        "thenSubgraphIndex": then.ending(then.constant(np.int32(1))),
        "elseSubgraphIndex": otherwise.ending(kept),
    }
    body, count, limit = like(b, np.int32(0), np.int32(0))
    body.IF(body.GREATER(count, np.int32(0), dtype=bool), count, dtype=np.int32, **branches)
    loop = {"bodySubgraphIndex": body.ending(body.ADD(count, np.int32(1)), limit), "condSubgraphIndex": counting(b)}
    b.WHILE(np.int32(0), b.input(np.int32(0), name="limit"), outputs=2, **loop)
    y = b.READ_VARIABLE(handle(b), dtype=np.float32)
    for session in sessions(loaded(b.content(y))):
        totals = [session.run({"limit": np.array(limit, np.int32)})[b.name(y)].tolist() for limit in (3, 0, 1, 4)]
        assert totals == [[3, 3], [3, 3], [3, 3], [6, 6]]


def test_a_variable_tensor_inside_a_loop(rng):
    b, x = Builder(), normal(rng, 1, 3)
    body, count, limit, y = like(b, np.int32(0), np.int32(0), x)
    weights = normal(rng, 3, 3), normal(rng, 3, 3), normal(rng, 3), body.variable(np.float32, (1, 3))
    y = body.RNN(y, *weights, fusedActivationFunction=TANH, shape=x.shape)
    loop = {
        "bodySubgraphIndex": body.ending(body.ADD(count, np.int32(1)), limit, y),
        "condSubgraphIndex": counting(b, x),
    }
    results = b.WHILE(np.int32(0), np.int32(3), b.input(x), dtype=[np.int32, np.int32, np.float32], **loop)
    check(b, results[2])


def test_a_subgraph_that_runs_itself_is_refused():
    b = Builder()
    flag = b.input(np.array(True))
    b.IF(flag, flag, thenSubgraphIndex=0, elseSubgraphIndex=0)
    with pytest.raises(opsmith.Error, match="runs itself"):
        loaded(b.content())


def test_signatures_have_subgraphs_and_names_of_their_own(rng):
    b, x = Builder(), normal(rng, 2, 3)
    other = Builder(b)
    for key, builder, kind in ("negate", b, "NEG"), ("square", other, "SQUARE"):
        given = builder.input(x, free=[0])
        aliases = [schema.TensorMapT("x", given)], [schema.TensorMapT("y", builder.node(kind, given))]
        b.model.signatureDefs.append(schema.SignatureDefT(*aliases, key, builder.ending()))
    content = b.content()
    for key in "negate", "square":
        expected = LiteRT(content).interpreter.get_signature_runner(key)(x=x)
        for session in sessions(loaded(content, signature=key, inputs={"x": (2, 3)}, outputs=["y"])):
            assert_same(session.run({"x": x}), expected)
    assert list(loaded(content).inputs) == ["t0_0"]
    with pytest.raises(opsmith.Error, match=r"no signature 'cube'.*'negate', 'square'"):
        loaded(content, signature="cube")
