import sys
import threading

import numpy as np
import pytest

import opsmith
from opsmith import Error, ops, trace
from tests.support import graph_of
from tests.trace.recorded import X, compiled, named


def leaf():
    pass


def branch(depth):
    return branch(depth - 1) if depth else leaf()


def failing():
    leaf()
    raise KeyError


def calls(recording):
    """The path to each call, in order. Each exit must match its entry."""
    names = {it.fields["address"]: it.fields["name"].split(".")[-1] for it in named(recording, "opsmith_symbol")}
    stacks, paths = {}, []
    for name, _, fields in named(recording, "func_"):
        stack = stacks.setdefault(fields["thread_id"], [])
        if name == "func_entry_with_context":
            stack.append(names[fields["callee"]])
            paths.append(" ".join(stack))
        else:
            assert stack.pop() == names[fields["callee"]]
    assert not any(stacks.values())
    return paths


@pytest.mark.parametrize("trigger", [branch, "branch", "test_instrumentation.branch"])
def test_from_the_trigger_until_it_returns(trigger):
    with trace.instrument(trigger) as recording:
        leaf()
        branch(1)
        leaf()
        branch(0)
    assert calls(recording) == ["branch", "branch branch", "branch branch leaf", "branch", "branch leaf"]
    assert sys.getprofile() is None


def test_until_a_stopper_returns():
    def main():
        branch(0)
        leaf()

    with trace.instrument(failing, branch) as recording:
        with pytest.raises(KeyError):
            failing()
        main()
    assert calls(recording)[:2] == ["failing", "failing leaf"]
    assert calls(recording)[-3:] == ["main", "main branch", "main branch leaf"]


def test_generated_functions_lie_under_python_ones_with_no_runtime_events(tmp_path):
    model = compiled(tmp_path)
    with trace.instrument(model.run) as recording, trace.scope("unseen"):
        model.run({"x": X})
    kernels = [path.split()[-1] for path in calls(recording) if " _execute opsmith_run " in path]
    assert list(dict.fromkeys(name.split("_")[0] for name in kernels)) == ["matmul", "softmax"]
    assert not named(recording, "zpl_", "opsmith_model")
    assert "(setting up the trace)" in [it.fields["name"] for it in named(recording, "opsmith_symbol")]
    assert not any("opsmith.trace." in it.fields["name"] for it in named(recording, "opsmith_symbol"))


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_a_failed_run_stays_balanced(backend):
    model = opsmith.compile(graph_of(ops.gather, X, np.array([1])), backends=[backend])
    with trace.instrument(model) as recording, pytest.raises(Error):
        model(X, np.array([9]))
    assert any("gather" in path or "reference" in path for path in calls(recording))
    assert not named(recording, "zpl_")


def test_threads_that_start_meanwhile():
    with trace.instrument(branch) as recording:
        thread = threading.Thread(target=branch, args=[0], name="other")
        thread.start()
        thread.join()
    assert "branch leaf" in calls(recording)
    assert "other" in {it.fields["thread_name"] for it in named(recording, "func_")}


def test_a_ring_keeps_the_last_calls():
    with trace.instrument(branch, buffer=5, ring=True) as recording:
        branch(8)
    assert (recording.dropped, [it.name for it in named(recording, "func_")]) == (15, ["func_exit_with_context"] * 5)


def test_a_trigger_that_never_ran_is_reported():
    with pytest.warns(RuntimeWarning, match="trigger was never called"), trace.instrument("brunch"):
        branch(0)


def test_what_cannot_work_is_refused(monkeypatch):
    with pytest.raises(Error, match="the stopper must be a Python function"):
        trace.instrument(leaf, len)
    monkeypatch.setattr(sys, "getprofile", lambda: print)
    with pytest.raises(Error, match="another profiler"), trace.instrument(leaf):
        pass
    with trace.record():
        pass
