"""State that a session keeps between runs."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.ir.graph import Graph, State, Value
from opsmith.ir.types import TensorType


def running_total(initial=(10, 20)):
    x, total = Value(TensorType("int64", ("n",)), "x"), Value(TensorType("int64", (2,)), "total")
    after = total + ops.gather(np.arange(0, 500, 100), x)[0]
    return Graph({"x": x}, {"total": after}, state={"total": State(total, after, np.array(initial))})


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_each_session_has_its_own_state_and_the_model_has_none(backend):
    model = opsmith.compile(running_total(), backends=[backend])
    first, second = model.session(), model.session()
    assert (list(model.inputs), list(model.outputs)) == (["x"], ["total"])
    first([1])[:] = 0  # a result is the caller's own
    assert first.run({"x": [2]})["total"].tolist() == [310, 320]
    assert second([4]).tolist() == model([4]).tolist() == model([4]).tolist() == [410, 420]
    with pytest.raises(opsmith.Error, match="out of range"):
        first([9])
    assert first([0]).tolist() == [310, 320]
    first.reset()
    assert first([0]).tolist() == [10, 20]


def test_state_keeps_its_type():
    with pytest.raises(opsmith.Error, match=r"the state 'total' is int64\[2\], starts as int64\[3\]"):
        running_total((1, 2, 3))
