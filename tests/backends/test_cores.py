import os

import pytest

from opsmith.backends.cores import usable_cores, usable_processors

SIBLINGS = {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}


def version_2(own, limits, top="/"):
    mounts = f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n35 24 0:30 {top} /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw"
    files = {f"sys/fs/cgroup/{group}/cpu.max": limit for group, limit in limits.items()}
    return files | {"proc/self/cgroup": f"0::{own}", "proc/self/mountinfo": mounts}


def version_1(own, quotas, top="/"):
    files = {
        "proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{own}\n1:name=systemd:/other\n0::/other",
        "proc/self/mountinfo": "36 30 0:32 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"37 30 0:33 {top} /sys/fs/cgroup/cpu,cpuacct ro master:11 - cgroup cgroup rw,cpu,cpuacct\n"
        "38 30 0:34 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
    }
    for group, quota in quotas.items():
        files[f"sys/fs/cgroup/cpu,cpuacct/{group}/cpu.cfs_quota_us"] = str(quota)
        files[f"sys/fs/cgroup/cpu,cpuacct/{group}/cpu.cfs_period_us"] = "100000"
    return files


CASES = {
    "no files": ({}, 8, 8),
    "two threads a core": (SIBLINGS, 4, 8),
    "and a quota between": (SIBLINGS | version_2("/", {".": "600000 100000"}), 4, 6),
    "v2 rounds up": (version_2("/", {".": "250000 100000"}), 3, 3),
    "v2 unlimited": (version_2("/", {".": "max 100000"}), 8, 8),
    "v2 parent": (version_2("/pod/app", {"pod": "50000 100000", "pod/app": "400000 100000"}), 1, 1),
    "v2 own": (version_2("/pod/app", {"pod": "max 100000", "pod/app": "100000 50000", "pod/b": "1 9"}), 2, 2),
    "v2 mounted from below": (version_2("/a b/app", {"app": "300000 100000"}, top=r"/a\040b"), 3, 3),
    "v2 nonsense": (version_2("/a/b", {".": "1 0", "a": "", "a/b": "1 2 3"}), 8, 8),
    "v1 unlimited": (version_1("/", {".": -1}), 8, 8),
    "v1 own": (version_1("/slice/app", {".": -1, "slice": -1, "slice/app": 300000, "other": 1000}), 3, 3),
    "v1 parent": (version_1("/slice/app", {"slice": 200000, "slice/app": -1}), 2, 2),
    "v1 container": (version_1("/docker/1f", {".": 200000}, top="/docker/1f"), 2, 2),
    "v1 inside a container": (version_1("/docker/1f/app", {".": 400000, "app": 100000}, top="/docker/1f"), 1, 1),
    "v1 mounted elsewhere": (version_1("/", {".": 200000}, top="/docker/1f"), 2, 2),
}


@pytest.mark.parametrize(("files", "cores", "processors"), CASES.values(), ids=CASES)
def test_affinity_siblings_and_quotas(tmp_path, monkeypatch, files, cores, processors):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (usable_cores(tmp_path), usable_processors(tmp_path)) == (cores, processors)
