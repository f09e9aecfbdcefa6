import pytest

from opsmith.ir.graph import Origin
from opsmith.tools.profile import summarize
from opsmith.trace import Record
from opsmith.trace.outline import Outline, Step, Tensor

NORM, BODY = Origin("norm", "Norm"), Origin("body", "MatMul")
OUTLINE = Outline(
    tensors=[Tensor("x", "float32", (8,), 32), Tensor("w", "float32", (16,), 64, True)],
    steps=[
        Step(0, (NORM,), "cpu", "", 10, 100, (0, 1), ()),
        Step(0, (NORM,), "cpu", "", 20, 200, (1,), ()),
        Step(1, (BODY,), "ref", "", 1000, 50, (0,), ()),
        Step(2, (Origin("untaken", "Abs"),), "cpu", "", 1, 1, (), ()),
    ],
)


def records(runs):
    """Each run lists its steps' numbers, nanoseconds and arenas. One nanosecond passes after each."""
    time = 0
    for steps in runs:
        yield Record("zpl_inference_enter", time, {})
        for step, duration, arena in steps:
            yield Record("zpl_tflm_enter", time, {"op_idx": step, "arena_used_bytes": arena})
            yield Record("zpl_tflm_exit", time + duration, {"op_idx": step, "arena_used_bytes": arena})
            time += duration + 1
        yield Record("zpl_inference_exit", time, {})


def test_a_layer_sums_its_steps_and_turns_and_takes_the_median_run():
    runs = [[(0, first, 7), (1, 30, 9), *[(2, 50, 0xFFFFFFFF)] * 3] for first in (10, 9000, 20)]
    profile = summarize(records(runs), OUTLINE)
    norm, body = profile.layers
    assert (profile.runs, profile.seconds) == (3, 205e-9)
    assert (norm.names, norm.steps, norm.seconds, norm.flops, norm.bytes) == (["norm"], [0, 1], 50e-9, 30, 300)
    assert (norm.weight_bytes, norm.arena_bytes, body.arena_bytes) == (64, 9, None)
    assert (body.backend, body.calls, body.flops, body.bytes) == ("ref", 3, 3000, 150)
    assert (profile.share(body), body.flops_per_second, body.bytes_per_second) == pytest.approx((0.75, 2e10, 1e9))
