"""The cores and the memory that this process may use: the host's, within the limits of its control groups.

Docker, Kubernetes and Slurm limit a job through cgroups, of which `os.cpu_count` and psutil know nothing.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESS = Path("/proc/self")
# The files with a group's limit and usage, and the prefix in memory.stat of the counts that include its subgroups.
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def cores() -> int:
    """The cores in the affinity mask, or fewer under a CPU quota such as `docker run --cpus`."""
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for group in _groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
                quota, period = (int(word) for name in files for word in (group / name).read_text().split())
                counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)


def total_memory() -> int:
    """Bytes of host memory that this process may hold at most, together with the others of its job."""
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def available_memory() -> int:
    """Bytes of host memory that this process can still take. Cached files count as free: the kernel drops them."""
    import psutil

    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit, used in _memory_limits())]))


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit that binds this process, with the bytes that are in use under it."""
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            try:
                limit = int((group / limit_file).read_text())
            except (OSError, ValueError):
                continue
            used = 0
            with suppress(OSError, KeyError):  # sandboxes such as gVisor show only the limit
                counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                cached = sum(int(counts[f"{prefix}{kind}_file"]) for kind in ("active", "inactive"))
                used = int((group / usage_file).read_text()) - cached
            yield limit, used


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of the groups above it, in either version of cgroups."""
    try:
        memberships, mounts = (os.fsdecode((_PROCESS / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    own = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts.splitlines():
        (_, _, _, root, mounted_at, *_), (kind, *_, options) = (part.split(" ") for part in line.split(" - ", 1))
        if kind in own and (kind == "cgroup2" or controller in options.split(",")) and own[kind].is_relative_to(root):
            inside = own[kind].relative_to(root)  # a container mounts its own group as the top
            yield from (mounted_at / folder for folder in (inside, *inside.parents))
