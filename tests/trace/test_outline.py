import numpy as np
import pytest

import opsmith
from opsmith import Error, ops, trace
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded
from opsmith.ops.blocks.products import EncodedExperts, EncodedLinear, EncodedRows
from opsmith.ops.kv_cache import AppendToCache, AttendToCache
from opsmith.runtime.tracing import outline_of
from opsmith.trace.outline import Outline
from tests.runtime.third_party import Logged
from tests.support import graph_of, native
from tests.trace.recorded import BRANCH, X, compiled, named, saved


def feeders(outline, step):
    return [number for number, other in enumerate(outline.steps) if set(other.outputs) & set(step.inputs)]


def test_a_fused_step_has_its_layers_work_and_operands(tmp_path):
    outline = outline_of(compiled(tmp_path), {"N": 4})
    assert [step.names for step in outline.steps] == [["first", "clip"], ["second", "flip"], ["last"]]
    assert [feeders(outline, step) for step in outline.steps] == [[], [0], [1]]
    first = outline.steps[0]
    assert (first.backend, first.flops, first.moved) == ("cpu", 4 * 32 * (2 * 16 + 1), 4 * (4 * 16 + 16 * 32 + 4 * 32))
    assert [outline.tensors[n][1:] for n in first.inputs] == [
        ("float32", (4, 16), 256, False),
        ("float32", (16, 32), 2048, True),
    ]
    assert [outline.tensors[n].name for n in (*outline.inputs, *outline.outputs)] == ["x", "y"]
    assert outline.steps[-1].outputs == outline.outputs


def test_a_size_that_is_not_given_is_unknown(tmp_path):
    outline = outline_of(compiled(tmp_path))
    assert (outline.tensors[0].shape, outline.tensors[0].nbytes, outline.steps[0].flops) == ((-1, 16), 0, 0)


def test_a_warm_start_has_the_same_outline(tmp_path, monkeypatch):
    cold = opsmith.compile(path := saved(tmp_path))
    monkeypatch.setattr("opsmith.api.compiling.load", None)
    assert outline_of(opsmith.compile(path), {"N": 3}) == outline_of(cold, {"N": 3})


def test_steps_feed_each_other_through_views_and_concatenations():
    def network(x):
        a, b = ops.softmax(x), ops.softmax(-x)
        return ops.softmax(ops.reshape(ops.concat(a, b, axis=0), shape=(2, 64))), ops.softmax(b)

    outline = outline_of(native(graph_of(network, X)))
    assert [feeders(outline, step) for step in outline.steps] == [[], [], [1], [0, 2], [2]]


def test_either_branch_feeds_what_follows(tmp_path):
    outline = outline_of(compiled(tmp_path, BRANCH))
    steps = {step.names[0]: (number, step) for number, step in enumerate(outline.steps)}
    assert feeders(outline, steps["after"][1]) == [steps["left"][0], steps["right"][0]]


def test_parts_are_joined(tmp_path):
    outline = outline_of(opsmith.compile(saved(tmp_path), backends=[Logged("Relu"), "cpu"]), {"N": 4})
    assert [step.backend for step in outline.steps] == ["cpu", "logged", "cpu", "cpu"]
    assert [feeders(outline, step) for step in outline.steps] == [[], [0], [1], [2]]


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_a_table_is_not_read_whole(backend):
    table, rows = np.arange(16000, dtype=np.float32).reshape(1000, 16), np.array([1, 2])
    (step,) = outline_of(opsmith.compile(graph_of(lambda at: ops.gather(table, at), rows), backends=[backend])).steps
    assert step.moved == rows.nbytes + 2 * table[rows].nbytes


@pytest.mark.parametrize("backend", ["cpu", "ref"])
@pytest.mark.parametrize(("encoding", "row"), [("f16", 128), ("q8_0", 68), ("q4_0", 36)])
def test_an_encoded_weight_counts_the_rows_that_are_used(backend, encoding, row):
    weight = Encoded.of(np.ones((4, 16, 64), np.float32), ENCODINGS[encoding]).raw
    x, chosen = np.ones((1, 64), np.float32), np.array([[3, 1]])

    def network(x, chosen):
        return (
            EncodedLinear(encoding=encoding)(x, weight[0]),
            EncodedRows(encoding=encoding)(chosen, weight[0]),
            EncodedExperts(encoding=encoding)(x, weight, chosen),
        )

    outline = outline_of(opsmith.compile(graph_of(network, x, chosen), backends=[backend]))
    assert {step.tag: step.moved for step in outline.steps} == {
        "EncodedLinear": 256 + 16 * row + 64,
        "EncodedRows": 16 + 2 * row + 2 * 256,
        "EncodedExperts": 256 + 16 + 2 * 16 * row + 2 * 64,
    }


@pytest.mark.parametrize(("window", "seen"), [(None, 41), (8, 8)])
def test_a_cache_counts_the_positions_that_are_used(window, seen):
    def network(cache, x):
        longer = AppendToCache(dtype="float16", length=40)(cache, x, -x)
        return AttendToCache(dtype="float16", length=41, window=window)(longer, x)

    graph = graph_of(network, np.zeros((2, 1, 2, 32 * 16), np.float16), np.ones((1, 1, 16), np.float32))
    steps = {step.tag: step for step in outline_of(opsmith.compile(graph, backends=["ref"])).steps}
    assert (steps["AppendToCache"].flops, steps["AppendToCache"].moved) == (32, 2 * 64 + 64)
    assert steps["AttendToCache"].moved == 2 * 64 + seen * 64


def test_it_travels_in_pieces_and_damage_is_noticed(tmp_path):
    model = compiled(tmp_path, rename={"first": "层" * 5000})
    with trace.record() as recording:
        model(X)
    events = [record.fields for record in named(recording, "opsmith_model")]
    assert [fields["remaining"] for fields in events] == [3, 2, 1, 0]
    pieces = [fields["outline"] for fields in events]
    assert [Outline.of_pieces(pieces)] == list(recording.outlines.values())
    for damaged in pieces[1:], ["7"], ['["",[],[],[0],[]]'], ['["",[[1,"f",[],0]],[],[],[]]'], ["[" * 10**5]:
        with pytest.raises(Error, match="damaged"):
            Outline.of_pieces(damaged)
