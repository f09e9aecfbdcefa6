import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends import Backend
from opsmith.backends.catalogue import named
from opsmith.runtime import placement
from tests.support import graph_of

TINY = ("far: it is too little work to be worth a transfer",)


@pytest.fixture
def far():
    class Far(Backend):
        name = "far"

        def refusal(self, node):
            return "it has no Sin" if node.op.kind == "Sin" else None

        def _least_work(self, crossing_bytes):
            return 1000 + crossing_bytes

        def prepare(self, graph, threads):
            raise NotImplementedError

    return Far()


def placed(function, backends):
    graph = graph_of(function, opsmith.TensorType("float32", (32, 32)))
    return [(it.backend.name, it.refusals) for it in placement.assign(graph, backends).values()]


def test_a_tiny_island_goes_to_the_next_backend_and_a_large_one_stays(far):
    found = placed(lambda x: ops.relu(-ops.sin(ops.relu(x @ np.ones((32, 32), np.float32)))), [far, named("cpu")])
    assert found == [("far", ()), ("far", ()), ("cpu", ("far: it has no Sin",)), ("cpu", TINY), ("cpu", TINY)]


def test_a_whole_model_stays_however_small(far):
    assert placed(lambda x: -x, [far, named("cpu")]) == [("far", ())]


def test_nothing_moves_to_the_slow_backend(far):
    assert placed(lambda x: -ops.sin(x), [far, named("ref")]) == [("ref", ("far: it has no Sin",)), ("far", ())]
