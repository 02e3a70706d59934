"""Cores and memory under cgroups, on copies of the files that the kernel shows."""

import os
from types import SimpleNamespace

import psutil
import pytest

from distgnn.system import resources

GB = 2**30
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def host(tmp_path, monkeypatch):
    """One of 64 cores and 512 GB, with 400 free. Call it with /proc/self/cgroup, the mounts and the groups' files."""
    monkeypatch.setattr(resources, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GB, available=400 * GB))

    def describe(memberships, mounts, files):
        lines = ["22 1 8:1 / /media/a\\040disk rw shared:1 - ext4  rw"]
        lines += [f"36 22 0:32 {root} {tmp_path / at} rw shared:9 - {kind}" for root, at, kind in mounts]
        for name, text in ({"cgroup": memberships, "mountinfo": "\n".join(lines)} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return describe


def allowed():
    return resources.cores(), resources.total_memory() / GB, resources.available_memory() / GB


def test_without_cgroups_or_limits_the_whole_host_is_allowed(host):
    assert allowed() == (64, 512, 400)
    host("0::/a", [("/", "v2", "cgroup2 cgroup2 rw")], {"v2/a/cpu.max": "max 100000", "v2/a/memory.max": "max"})
    assert allowed() == (64, 512, 400)


def test_the_tightest_of_nested_version_2_limits_binds_and_cached_files_are_free(host):
    files = {
        "v2/job/cpu.max": "250000 100000",
        "v2/job/memory.max": 16 * GB,
        "v2/job/memory.current": 15 * GB,
        "v2/job/memory.stat": f"anon {11 * GB}\nshmem {GB}\nactive_file {GB}\ninactive_file {2 * GB}",
        "v2/job/step/cpu.max": "800000 100000",
        "v2/job/step/memory.max": 8 * GB,
        "v2/job/step/memory.current": GB,
        "v2/job/step/memory.stat": "active_file 0\ninactive_file 0",
        "v2/job/step/task/memory.max": "max",
        "v2/other/memory.max": GB,
    }
    host("0::/job/step/task", [("/", "v2", "cgroup2 cgroup2 rw")], files)
    assert allowed() == (3, 8, 4)


@pytest.mark.parametrize("root, folder", [("/", "/docker/id"), ("/docker/id", "")], ids=["on a host", "in a container"])
def test_version_1_limits_bind(host, root, folder):
    files = {
        f"cpu{folder}/cpu.cfs_quota_us": 50_000,
        f"cpu{folder}/cpu.cfs_period_us": 100_000,
        f"cpu{folder}/task/cpu.cfs_quota_us": -1,
        f"cpu{folder}/task/cpu.cfs_period_us": 100_000,
        f"memory{folder}/memory.limit_in_bytes": 4 * GB,
        f"memory{folder}/memory.usage_in_bytes": 3 * GB,
        f"memory{folder}/memory.stat": f"inactive_file 0\ntotal_active_file 0\ntotal_inactive_file {2 * GB}",
        f"memory{folder}/task/memory.limit_in_bytes": V1_UNLIMITED,
    }
    mounts = [
        (root, "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        (root, "memory", "cgroup cgroup rw,memory"),
        ("/", "unified", "cgroup2 cgroup2 rw"),
    ]
    host("4:memory:/docker/id/task\n3:cpuset:/\n2:cpu,cpuacct:/docker/id/task\n0::/", mounts, files)
    assert allowed() == (1, 4, 3)


def test_this_hosts_own_files_are_understood():
    assert 1 <= resources.cores() <= os.cpu_count()
    assert 0 < resources.available_memory() <= resources.total_memory() <= psutil.virtual_memory().total
