"""How many threads are worth running here."""

import math
import os
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that this process may use, within its container's quota. Only Linux tells all of that."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    topology = root / "sys/devices/system/cpu"
    cores = {_read(topology / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed}
    return max(1, min([len(cores), *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> list[float]:
    mount = root / "sys/fs/cgroup"
    limits = [[_read(mount / "cpu/cpu.cfs_quota_us"), _read(mount / "cpu/cpu.cfs_period_us")]]
    own = next((line[3:] for line in _read(root / "proc/self/cgroup").splitlines() if line.startswith("0::")), "/")
    group = Path(own.lstrip("/"))
    limits += [_read(mount / folder / "cpu.max").split() for folder in (group, *group.parents)]
    return [int(pair[0]) / int(pair[1]) for pair in limits if len(pair) == 2 and all(map(str.isdecimal, pair))]


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
