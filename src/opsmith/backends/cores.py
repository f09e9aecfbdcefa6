"""How many threads are worth running here. Only Linux tells of affinity, shared cores and quotas."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

# Of a line in mountinfo: the group that is mounted, where, and the options that name a version 1 controller.
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) /(\S*) .* - (?:cgroup2 .*|cgroup \S+ (\S+))$", re.MULTILINE)


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that this process may use, within its container's quota."""
    topology = root / "sys/devices/system/cpu"
    cores = {_read(topology / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in _allowed()}
    return min(len(cores), usable_processors(root))


def usable_processors(root: Path = Path("/")) -> int:
    """The same, but each hardware thread of a core counts."""
    return max(1, min([len(_allowed()), *map(math.ceil, _quotas(_groups(root)))]))


def _allowed() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups, and of all above them that it can see."""
    own = dict(re.findall(r"^\d+:([^:\n]*):(.*)$", _read(root / "proc/self/cgroup"), re.MULTILINE))
    paths = {controller: PurePosixPath(path) for names, path in own.items() for controller in names.split(",")}
    for top, mount, options in _MOUNT.findall(_read(root / "proc/self/mountinfo")):
        controller = "cpu" if options else ""
        if controller in options.split(",") and controller in paths:
            path, top = paths[controller], _unescaped(top)
            below = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
            yield from (root / _unescaped(mount) / folder for folder in (below, *below.parents))


def _quotas(groups: Iterable[Path]) -> Iterator[float]:
    for group in groups:
        limit = _read(group / "cpu.max").split() or [_read(group / f"cpu.cfs_{it}_us") for it in ("quota", "period")]
        if len(limit) == 2 and all(map(str.isdecimal, limit)) and int(limit[1]):
            yield int(limit[0]) / int(limit[1])


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
