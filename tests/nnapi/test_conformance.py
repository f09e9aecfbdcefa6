from dataclasses import replace

import numpy as np
import pytest

from opsmith.nnapi import Lifetime
from tests.nnapi import conformance
from tests.nnapi.cases import cases, one_in
from tests.nnapi.sketches import needs_cases, sample, with_operands

pytestmark = needs_cases


def test_androids_cases_pass_on_cpu(request):
    """All of them take too long even for --whole: `python -m tests.nnapi.conformance` runs those."""
    count = 4 if request.config.getoption("--whole") else 97
    report = conformance.run(cases(one_in(count)))
    assert not report.wrong, str(report)
    assert len(conformance.ARMS) == 79
    assert report.everything.total() > 8000 / count
    assert conformance.share_passed(report.arms) >= 0.99, str(report)
    assert conformance.share_passed(report.everything) >= 0.90, str(report)


def test_shapes_and_parameters_may_all_come_with_the_request():
    def loosened(case):
        main, unsized = case.model.main, (Lifetime.SUBGRAPH_OUTPUT, Lifetime.TEMPORARY_VARIABLE)
        scalars = [n for n, it in enumerate(main.operands) if it.value is not None and not it.type.is_tensor]
        changed = {n: replace(main.operands[n], lifetime=Lifetime.SUBGRAPH_INPUT, value=None) for n in scalars}
        for index, operand in enumerate(main.operands):
            if operand.lifetime in (*unsized, Lifetime.SUBGRAPH_INPUT) and not operand.channel_scales:
                changed[index] = replace(operand, dimensions=(0,) * len(operand.dimensions))
        model = with_operands(case.model, changed)
        model = replace(model, main=replace(model.main, inputs=(*main.inputs, *scalars)))
        return replace(case, model=model, inputs=[*case.inputs, *(main.operands[n].array() for n in scalars)])

    chosen = [loosened(case) for case in sample(61) if "IF" not in case.operations]  # its condition states its shape
    report = conformance.run(chosen, "ref")
    assert not report.wrong, str(report)
    assert report.everything["passed"] > 100


def test_the_runner_tells_wrong_from_unsupported():
    found = {case.name: case for case in cases({"add", "lsh_projection"}.__contains__)}
    good = found["add"]
    off = replace(good, name="off", expected=[good.expected[0] + 2e-5])
    unfed = replace(good, name="unfed", inputs=[None, None])
    lucky = replace(good, name="lucky", expect_failure=True)
    refused = replace(found["lsh_projection"], expect_failure=True)  # for another reason than the one meant
    report = conformance.run([good, off, unfed, lucky, found["lsh_projection"], refused], "ref")
    assert list(report.wrong) == ["off", "unfed", "lucky"]
    assert report.everything == {"passed": 1, "wrong": 3, "unsupported": 2}
    assert report.arms.total() == 4


@pytest.mark.parametrize(
    ("name", "within", "beyond"),
    [("add", 8e-6, 2e-5), ("add_relaxed", 4e-3, 0.1), ("add_quant8", 1, 2), ("logical_not", False, True)],
)
def test_tolerances_are_androids(name, within, beyond):
    (case,) = cases(name.__eq__)
    (y,) = case.expected
    off = np.logical_xor if y.dtype == bool else np.add
    assert case.difference([off(y, within)]) is None
    assert "is off by" in case.difference([off(y, beyond)])
    assert "not" in case.difference([y[None]])
    assert y.dtype.kind != "f" or "is off by nan" in case.difference([y * np.nan])
