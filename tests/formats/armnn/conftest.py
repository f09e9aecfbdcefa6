import contextlib

import pytest

from tests.formats.armnn import peer


@pytest.fixture(scope="session")
def armnn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("armnn")
    with contextlib.closing(peer.ArmNN(peer.built(folder), folder)) as runner:
        yield runner


@pytest.fixture(scope="session")
def newer_armnn(tmp_path_factory):
    """None, unless one is given."""
    with contextlib.closing(peer.ArmNN(peer.NEWER, tmp_path_factory.mktemp("armnn"))) as runner:
        yield runner if peer.NEWER else None
