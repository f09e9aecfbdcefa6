import mmap
from pathlib import Path

import numpy as np
import pytest

from opsmith.ir import mapped

SIZE = 8 << 20


@pytest.fixture
def path(tmp_path):
    (tmp_path / "weights").write_bytes(b"\1" * SIZE)
    return tmp_path / "weights"


def opened(path, access):
    with path.open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), np.uint8)


def resident_bytes(path):
    return 1024 * int(Path("/proc/self/smaps").read_text().partition(str(path))[2].partition("Rss:")[2].split()[0])


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="only Linux tells which pages are resident")
def test_the_pages_of_a_view_leave_and_its_values_stay(path):
    whole = opened(path, mmap.ACCESS_READ)
    assert (whole.sum(), resident_bytes(path)) == (SIZE, SIZE)
    mapped.release(whole[SIZE // 2 :].reshape(1024, -1).T)
    assert resident_bytes(path) <= SIZE // 2
    assert whole.sum() == SIZE


def test_changes_to_a_private_mapping_are_kept(path):
    whole = opened(path, mmap.ACCESS_COPY)
    whole[:] = 2
    whole.flags.writeable = False
    mapped.release(whole)
    assert whole.sum() == 2 * SIZE
