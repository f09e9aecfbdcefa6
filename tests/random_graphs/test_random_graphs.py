import os

import numpy as np
import pytest

from opsmith import ops
from opsmith.ir.fingerprint import fingerprint
from opsmith.ops.softmax import Softmax
from opsmith.passes import buffers, convolutions
from opsmith.runtime.model import Model
from tests.random_graphs import campaign, rounding
from tests.random_graphs.cases import generate
from tests.random_graphs.comparing import fault_of, report, shrunk
from tests.support import graph_of, normal

BATCH = 10


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    """Writing would only cost time, and a plan from a broken pass must not be kept."""
    monkeypatch.setenv("OPSMITH_CACHE_MB", "0")


@pytest.mark.seeds(22)
def test_cpu_agrees_with_ref(seed):
    for case in map(generate, range(seed * BATCH, (seed + 1) * BATCH)):
        if fault := fault_of(case):
            pytest.fail(report(*shrunk(case, fault)), pytrace=False)


def test_a_seed_always_gives_the_same_case():
    for seed in range(20):
        first, second = generate(seed), generate(seed)
        assert fingerprint(first.graph) == fingerprint(second.graph)
        assert [x.tobytes() for x in first.runs[-1].values()] == [x.tobytes() for x in second.runs[-1].values()]


def first_fault(is_exposed):
    """Among the cases with a node that the broken code may get wrong."""
    cases = (case for case in map(generate, range(2000)) if any(map(is_exposed, case.graph.nodes)))
    return next(filter(None, map(fault_of, cases)))


def follows(node, kind):
    return any(x.node and x.node.op.kind == kind for x in node.inputs)


def test_it_notices_a_transpose_that_sinks_wrongly(monkeypatch):
    monkeypatch.setattr(Softmax, "permuted", lambda op, _: op)
    assert first_fault(lambda node: node.op.kind == "Softmax" and follows(node, "Transpose")).kind == "wrong floats"


def test_it_notices_an_operand_that_is_overwritten_too_early(monkeypatch):
    def same_size(call, _):
        (y, *_), is_kernel = call.outputs, call.node and not call.node.op.graphs
        fitting = [x.storage for x in call.inputs if x.storage.nbytes == y.storage.nbytes]
        return [it for it in fitting if is_kernel and it.kind == y.storage.kind == "arena"]

    monkeypatch.setattr(buffers, "_overwritable", same_size)
    assert first_fault(lambda node: node.op.kind == "Maximum" and follows(node, "Slice")).kind.startswith("wrong")


def test_it_notices_weights_that_are_folded_a_thousandth_off(monkeypatch):
    right = convolutions.per_channel
    monkeypatch.setattr(convolutions, "per_channel", lambda *it: None if right(*it) is None else right(*it) * 1.001)
    fault = first_fault(lambda node: node.op.kind == "Mul" and follows(node, "Conv") and node.outputs[0].dtype == "f4")
    assert fault.kind == "wrong floats"


def test_it_notices_a_modified_input(monkeypatch):
    run = Model.run

    def scribbling(model, inputs):
        outputs = run(model, inputs)
        if inputs is not case.runs[0]:
            inputs["x0"].view(np.uint8).flat[0] ^= 1
        return outputs

    case = next(it for it in map(generate, range(100)) if len(it.runs) == 1 and it.runs[0]["x0"].size > 1)
    monkeypatch.setattr(Model, "run", scribbling)
    assert fault_of(case).kind == "input modified"


def test_the_bound_follows_cancellation(rng):
    x = normal(rng, 50)
    graph = graph_of(lambda x: (x + 1, (x + 1000) - 1000, ops.relu(x)), x)
    *_, bounds = rounding.bounds(graph, {"x0": x}, {"y0": x + 1, "y1": (x + 1000) - 1000, "y2": np.maximum(x, 0)})
    assert bounds["y2"] == 0 < bounds["y0"] < 2e-4 < np.spacing(np.float32(1000)) * 10 < bounds["y1"]


def dies_at_1(seed):
    return os._exit(70) if seed == 1 else (None, None, [])


def test_a_campaign_goes_on_after_a_crash():
    kinds = {seed: kind for seed, kind, *_ in campaign.outcomes(range(3), dies_at_1)}
    assert kinds == {0: None, 1: "crash", 2: None}
