import pytest

from benchmarks.store import HubError


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except HubError as error:
        pytest.skip(str(error))
