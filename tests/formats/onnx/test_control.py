"""If, Loop, Scan and functions, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper, parser

import opsmith
from opsmith.ir.errors import UnsupportedError
from tests.formats.models import BOTH, assert_matches, compiled, ints, kinds, load, normal, session

HEADER = '<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n'


def model(text, opset=21):
    return parser.parse_model(HEADER.format(opset=opset) + text)


def agrees(text, *feeds, backends=BOTH, opset=21):
    """One compiled model serves every feed in turn."""
    source = model(text, opset)
    graph, peer = load(source), session(source)
    for backend in backends:
        ours = compiled(graph, backend)
        for arrays in feeds:
            feed = dict(zip(graph.inputs, map(np.asarray, arrays), strict=True))
            for actual, expected in zip(ours.run(feed).values(), peer.run(None, feed), strict=True):
                assert_matches(actual, expected, 1e-5, backend)
    return graph


BRANCHES = """
main (bool c, float[n, 3] x) => (float[?, ?] y, float[?, ?] z) {
    outer = Relu(x)
    first, second = If (c) <
        then_branch = a () => (float[?, ?] p, float[?, ?] q) { p = Concat <axis = 0> (outer, x)  q = Identity(x) },
        else_branch = b () => (float[?, ?] r, float[?, ?] s) { r = Transpose(outer)  s = Exp(outer) }
    >
    y = Add(first, first)
    z = Mul(second, outer)
}"""


def test_branches_read_outer_values_and_may_differ_in_shape():
    agrees(BRANCHES, (True, normal(2, 3)), (False, normal(2, 3)), (True, normal(700, 3)), (False, normal(0, 3)))


BY_SIZE = """
main (float[n] x) => (float[?] y) <int64[1] two = {2}, int64[2] pair = {2, 1}, int64[1] all = {-1}> {
    size = Shape(x)
    is_pair = Equal(size, two)
    y = If (is_pair) <
        then_branch = a () => (float[?] p) { column = Reshape(x, pair)  p = Reshape(column, all) },
        else_branch = b () => (float[?] q) { q = Neg(x) }
    >
}"""


def test_a_branch_that_is_not_taken_makes_no_demands():
    agrees(BY_SIZE, [normal(2)], [normal(5)])


def test_a_known_condition_leaves_one_branch():
    assert kinds(load(model(BY_SIZE), inputs={"x": (5,)})) == ["Neg"]


@pytest.mark.parametrize("backend", BOTH)
def test_a_branch_that_cannot_run_is_an_error_only_when_taken(backend):
    text = """
    main (bool c, float[3] x) => (float[?] y) <int64[1] two = {2}> {
        [choice] y = If (c) <
            then_branch = a () => (float[?] p) { [bad] p = Reshape(x, two) },
            else_branch = b () => (float[?] q) { q = Neg(x) }
        >
    }"""
    ours, x = compiled(load(model(text)), backend), normal(3)
    with pytest.raises(opsmith.Error, match="If 'choice': it takes a branch that cannot run: Reshape 'bad'"):
        ours(np.True_, x)
    np.testing.assert_array_equal(ours(np.False_, x), -x)


RANKS = """
main (bool c, float[n, 4] x) => (float[?, ?] y) <float[1] other = {5}> {
    [choice] y = If (c) <
        then_branch = a () => (float[?] p) { p = Identity(other) },
        else_branch = b () => (float[?, ?] q) { q = Neg(x) }
    >
}"""


@pytest.mark.parametrize("backend", BOTH)
def test_branches_of_different_ranks(backend):
    x, empty = normal(3, 4), model(RANKS)
    with pytest.raises(opsmith.Error, match="If 'choice': its second branch is not supported"):
        compiled(load(empty), backend)(np.False_, x)
    empty.graph.initializer[0].CopyFrom(numpy_helper.from_array(normal(0), "other"))
    ours = compiled(load(empty), backend)
    np.testing.assert_array_equal(ours(np.False_, x), -x)
    assert ours(np.True_, x).shape == (0, 4)


GROWING = """
main (int64 trips, bool go, float[n] x, float limit) => (float[?] all, float sum, float[?, ?] steps)
<float zero = {0}> {
    all, sum, steps = Loop (trips, go, x, zero) <body = b (int64 i, bool c, float[?] seen, float total)
            => (bool again, float[?] more, float after, float[?] step) {
        number = Cast <to = 1> (i)
        step = Add(x, number)
        more = Concat <axis = 0> (seen, step)
        gained = ReduceSum <keepdims = 0> (step)
        after = Add(total, gained)
        again = Less(after, limit)
    }>
}"""


def test_a_loop_carries_values_that_grow_and_stops_either_way():
    x, never = np.ones(3, np.float32), np.float32(np.inf)
    agrees(GROWING, (4, True, x, never), (2**63 - 1, True, x, np.float32(100)), (3000, True, x[:2], never))


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize(("trips", "go"), [(0, True), (-3, True), (5, False)])
def test_a_loop_that_never_runs_gives_its_initial_values(trips, go, backend):
    everything, total, steps = compiled(load(model(GROWING)), backend)(trips, np.bool_(go), x := normal(3), 9.0)
    np.testing.assert_array_equal(everything, x)
    assert (total, steps.shape) == (0, (0, 3))


def test_carried_values_change_places_all_at_once():
    text = """
    main (int64 trips, float[n] x, float[m] y) => (float[?] a, float[?] b) <bool go = {1}> {
        a, b = Loop (trips, go, x, y) <body = f (int64 i, bool c, float[?] p, float[?] q)
                => (bool d, float[?] r, float[?] s) {
            d = Identity(c)  r = Identity(q)  s = Identity(p)
        }>
    }"""
    agrees(text, (3, normal(2), normal(5000)), (2, normal(4), normal(1)))


def test_what_a_body_reads_from_outside_survives_every_iteration():
    text = """
    main (float[64] x) => (float[64] y) <int64 trips = {3}, bool go = {1}> {
        outer = Exp(x)
        y = Loop (trips, go, x) <body = f (int64 i, bool c, float[64] p) => (bool d, float[64] r) {
            d = Identity(c)
            last_reader = Sigmoid(outer)
            soft = Softmax(last_reader)
            other = Softmax(p)
            r = Add(soft, other)
        }>
    }"""
    agrees(text, [normal(64)])


def test_loops_and_branches_nest_and_measure_sizes():
    text = """
    main (int64 trips, float[n] x) => (float[?] y) <bool go = {1}, int64 two = {2}, int64 zero = {0}> {
        y = Loop (trips, go, x) <body = f (int64 i, bool c, float[?] p) => (bool d, float[?] r) {
            d = Identity(c)
            rest = Mod(i, two)
            even = Equal(rest, zero)
            r = If (even) <
                then_branch = a () => (float[?] doubled) {
                    doubled = Loop (i, go, p) <body = g (int64 j, bool e, float[?] u) => (bool h, float[?] v) {
                        h = Identity(e)  v = Concat <axis = 0> (u, x)
                    }>
                },
                else_branch = b () => (float[?] kept) {
                    mean = ReduceMean(p)  above = Greater(p, mean)  kept = Compress(p, above)
                }
            >
        }>
    }"""
    agrees(text, (5, normal(9)), (1, normal(3)), (6, normal(40)))


@pytest.mark.parametrize("backend", BOTH)
def test_what_is_stacked_cannot_change_shape(backend):
    text = """
    main (int64 trips, int64 slope) => (int64[?, ?] y) <bool go = {1}, int64 zero = {0}, int64 one = {1}> {
        [stack] y = Loop (trips, go) <body = f (int64 i, bool c) => (bool d, int64[?] row) {
            d = Identity(c)  extra = Mul(i, slope)  length = Add(extra, one)  row = Range(zero, length, one)
        }>
    }"""
    ours = compiled(load(model(text)), backend)
    with pytest.raises(opsmith.Error, match="Loop 'stack': what it stacks must have the same shape in every iteration"):
        ours(3, 1)
    assert ours(3, 0).tolist() == [[0], [0], [0]]


def test_a_scan_goes_along_any_axis_in_either_direction():
    text = """
    main (float[2] start, float[2, n] x, float[n, 2] w) => (float[2] last, float[?, ?] sums, float[?, ?] terms) {
        last, sums, terms = Scan (start, x, w) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [1, 0], scan_output_directions = [0, 1],
                body = f (float[2] s, float[2] a, float[2] b) => (float[2] t, float[2] u, float[2] term) {
            term = Mul(a, b)  t = Add(s, term)  u = Identity(t)
        }>
    }"""
    agrees(text, (normal(2), normal(2, 5), normal(5, 2)), (normal(2), normal(2, 1), normal(1, 2)))


def test_a_scan_of_opset_8_has_a_batch_and_lengths():
    text = """
    main (int64[3] lengths, float[3, 2] start, float[3, 4, 2] x) => (float[3, 2] last, float[3, 4, 2] sums) {
        last, sums = Scan (lengths, start, x) <num_scan_inputs = 1, directions = [1],
                body = f (float[2] s, float[2] a) => (float[2] t, float[2] u) { t = Add(s, a)  u = Identity(t) }>
    }"""
    agrees(text, (ints(4, 1, 2), normal(3, 2), normal(3, 4, 2)), opset=8)


@pytest.mark.parametrize("backend", BOTH)
def test_an_index_out_of_range_in_a_body_names_its_node(backend):
    text = """
    main (int64 trips, float[4] x) => (float[?] y) <bool go = {1}> {
        y = Loop (trips, go) <body = f (int64 i, bool c) => (bool d, float entry) {
            d = Identity(c)  [lookup] entry = Gather(x, i)
        }>
    }"""
    ours, x = compiled(load(model(text)), backend), normal(4)
    with pytest.raises(opsmith.Error, match="Gather 'lookup': an index is out of range"):
        ours(5, x)
    np.testing.assert_array_equal(ours(4, x), x)


def test_a_loop_that_cpu_cannot_run_falls_back_in_sight():
    text = """
    main (int64 trips, float[2] x) => (float[?] y) <bool go = {1}> {
        none = SequenceEmpty()
        some = Loop (trips, go, none) <body = f (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) {
            d = Identity(c)  number = Cast <to = 1> (i)  scaled = Mul(x, number)  t = SequenceInsert(s, scaled)
        }>
        joined = ConcatFromSequence <axis = 0> (some)
        y = Relu(joined)
    }"""
    with pytest.warns(opsmith.FallbackWarning, match="Loop 'some'.*it has no sequences"):
        ours = opsmith.compile(load(model(text)))
    for trips in 3, 1, 3:
        feed = {"trips": np.array(trips), "x": normal(2)}
        np.testing.assert_array_equal(ours.run(feed)["y"], session(model(text)).run(None, feed)[0])


def test_sequences_whose_members_are_known_are_plain_tensors():
    text = """
    main (float[3, n] x) => (float[?, ?] y) <int64 last = {-1}, int64 first = {0}> {
        rows = SplitToSequence <keepdims = 0> (x)
        row = SequenceAt(rows, last)
        fewer = SequenceErase(rows, first)
        more = SequenceInsert(fewer, row, first)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (more)
    }"""
    agrees(text, [normal(3, 4)], [normal(3, 1)])


def test_callbacks_see_a_loop_as_one_node():
    seen = []
    ours = opsmith.compile(load(model(GROWING)), after=lambda node, tensors: seen.append((node.kind, *tensors)))
    assert ours(2, np.True_, np.ones(1, np.float32), 9.0)[0].tolist() == [1, 1, 2]
    assert seen == [("Loop", "all", "sum", "steps")]


def test_a_second_compile_finds_control_flow_in_the_cache(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model(GROWING).SerializeToString())
    for _ in range(2):
        assert opsmith.compile(path, backends=["cpu"])(2, np.True_, [1.0], 9.0)[0].tolist() == [1, 1, 2]
    path.write_bytes(model(GROWING.replace("step = Add", "step = Sub")).SerializeToString())
    assert opsmith.compile(opsmith.load(path), backends=["cpu"])(2, np.True_, [1.0], 9.0)[0].tolist() == [1, 1, 0]


ENDLESS = """
main (bool go, float[2] x) => (float[2] y) {
    y = Loop ("", go, x) <body = f (int64 i, bool c, float[2] p) => (bool d, float[2] q) {
        d = Identity(c)  q = Neg(p)
    }>
}"""
INTERRUPTED = """
import os, signal, sys, threading, numpy, opsmith
model = opsmith.compile(sys.argv[1], backends=[sys.argv[2]])
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    model(numpy.True_, [1.0, 2.0])
except KeyboardInterrupt:
    print(model(numpy.False_, [1.0, 2.0]))
"""


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.posix
def test_ctrl_c_stops_an_endless_loop_and_the_model_stays_usable(backend, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model(ENDLESS).SerializeToString())
    command = [sys.executable, "-c", INTERRUPTED, path, backend]
    assert subprocess.run(command, capture_output=True, text=True, timeout=120).stdout == "[1. 2.]\n"


FUNCTIONS = """
main (float[n] x) => (float[?] y, float[?] z) {
    y = local.twice <slope = 0.5> (x)
    z = local.leak (x)
}
<domain: "local", opset_import: ["" : 21, "local" : 1]>
twice <slope> (a) => (b) {
    half = local.leak <alpha: float = @slope> (a)
    b = local.leak <alpha: float = @slope> (half)
}
<domain: "local", opset_import: ["" : 21]>
leak <alpha: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }
"""


def test_functions_call_each_other_with_attributes_and_defaults():
    graph = agrees(FUNCTIONS, [normal(5)])
    assert [node.name for node in graph.nodes] == ["y/half/b", "y/b/b", "z/b"]


def test_a_function_that_calls_itself_is_an_error():
    with pytest.raises(opsmith.Error, match="one runs itself"):
        load(model(FUNCTIONS.replace("half = local.leak <alpha", "half = local.twice <slope")))


def test_what_is_unsupported_inside_is_listed_by_its_own_name():
    with pytest.raises(UnsupportedError, match=r"local.Odd: 'r'\n  local.Even: 'z'"):
        load(model(BRANCHES.replace("Transpose(", "local.Odd(").replace("z = Mul", "z = local.Even")))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("Exp(outer)", "Exp(nothing)", "needs the tensor 'nothing', which nothing in the model defines"),
        ("Exp(outer)", "Exp(s)", "the tensor 's' depends on itself"),
        ("Exp(outer)", "Exp(y)", "depends on itself"),
        ("Exp(outer)", "Shape(outer)", r"one branch gives float32.*and the other .*int64\[2\]"),
        ("If (c)", "If (x)", "a condition must be one bool"),
    ],
)
def test_a_malformed_branch_is_named(old, new, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(model(BRANCHES.replace(old, new)))


def test_a_bound_attribute_whose_name_is_not_text_is_refused(tmp_path):
    content = model(FUNCTIONS.replace("LeakyRelu <alpha", "LeakyRelu <gamma")).SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(content.replace(b"gamma", b"gamm\xc5"))
    with pytest.raises(opsmith.Error, match="gamm"):
        opsmith.load(path)
