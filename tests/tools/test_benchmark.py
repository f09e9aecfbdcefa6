import numpy as np
import pytest

from opsmith.ir.errors import Error
from opsmith.ir.types import TensorType
from opsmith.tools import benchmark
from opsmith.tools.benchmark import Latency, measure, sample_input


@pytest.fixture
def call_taking(monkeypatch):
    """Make a function whose calls take the given times on a pretended clock."""
    elapsed = []
    monkeypatch.setattr(benchmark, "perf_counter", lambda: sum(elapsed))
    return lambda times: lambda: elapsed.append(times[len(elapsed)])


def test_statistics_leave_out_the_warm_up(call_taking):
    call = call_taking([1000, 3, 1, 4, 10, 5, 9, 2, 6, 8, 7])
    assert measure(call, seconds=55) == Latency(runs=10, minimum=1, median=5.5, percentile_90=9, maximum=10)


def test_slow_call_still_runs_three_times(call_taking):
    call = call_taking([50, 30, 10, 20])
    assert measure(call, seconds=1) == Latency(runs=3, minimum=10, median=20, percentile_90=30, maximum=30)


def test_sample_has_a_batch_of_one_and_varied_values():
    sample = sample_input("x", TensorType("float16", ("batch", 50)))
    assert (sample.dtype, sample.shape) == (np.float16, (1, 50))
    assert 0 <= sample.min() < sample.max() <= 1


def test_sample_integers_are_valid_indices():
    assert sample_input("x", TensorType("int64", (2,))).tolist() == [0, 0]
    assert sample_input("x", TensorType("int64", ())).tolist() == 0


def test_other_free_sizes_are_not_guessed():
    with pytest.raises(Error, match=r"'x' is float32\[1, length\].*--shape"):
        sample_input("x", TensorType("float32", (1, "length")))
