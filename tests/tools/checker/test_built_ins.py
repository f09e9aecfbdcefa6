"""The built-in operators pass the check that a user's do."""

import pytest

from opsmith.ir import registry
from opsmith.tools.checker.checking import check


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("name", sorted(registry.built_in))
def test_a_built_in_operator(name, request):
    whole = request.config.getoption("--whole")
    report = check(registry.built_in[name], quick=not whole, timed=False)
    assert report.failure is None
    assert report.untried_dtypes == []
    assert report.checks["cpu (scalar)"].cases
    assert all(tally.cases for check, tally in report.checks.items() if check.startswith("tuned kernel"))
