"""Locks, under a `flock` that behaves as a cluster's file systems are documented to."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
import time

import pytest

from distgnn.data import Demo, cache, prepare
from distgnn.graph.store import publish, whole
from distgnn.runs import claim
from distgnn.runs.claim import claimed
from distgnn.runs.folder import RunFolder
from distgnn.system.errors import UserError
from distgnn.system.locks import Busy, locked
from tests.data.graphs import PAIRS
from tests.launch.runs import same_bits, train

FLOCK = fcntl.flock


def nfs(file, operation):
    """The client turns flock into a byte-range lock, which needs the matching access mode."""
    mode = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
    if (operation & fcntl.LOCK_EX and mode == os.O_RDONLY) or (operation & fcntl.LOCK_SH and mode == os.O_WRONLY):
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    FLOCK(file, operation)


def lustre(file, operation):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def nfs_without_lockd(file, operation):
    raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))


@pytest.fixture(params=[nfs, lustre, nfs_without_lockd])
def file_system(request, monkeypatch, tmp_path):
    monkeypatch.setattr(fcntl, "flock", request.param)
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "cache"))
    return request.param


def test_the_cache_is_listed_and_pruned_and_says_when_it_cannot_see_open_graphs(file_system, caplog):
    opened, closed = prepare(Demo(nodes=100, edges=400), PAIRS), prepare(Demo(nodes=100, edges=400, seed=1), PAIRS).key
    (draft := opened.path.with_name(".killed.partial")).mkdir()
    in_use = {entry.key for entry in cache.entries() if entry.in_use}
    removed = {entry.key for entry in cache.prune(None, 0)}
    assert (in_use, removed) == (({opened.key}, {closed}) if file_system is nfs else (set(), {opened.key, closed}))
    assert ("nothing shows whether a job has" in caplog.text) == (file_system is not nfs)
    assert not draft.exists()


def test_of_those_who_want_an_entry_at_once_one_writes_it_and_pruning_spares_its_draft(file_system, tmp_path):
    folder, writers, found = tmp_path / "cache/graphs/entry", [], []

    def write(draft):
        writers.append(draft)
        (draft / "file").write_text("content")
        cache.prune()
        time.sleep(0.1)

    def want():
        found.append((publish(folder, write, whole) / "file").read_text())

    threads = [threading.Thread(target=want) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(writers) == 1 and found == ["content"] * 3


def test_a_second_job_in_a_run_folder_is_refused(file_system, run, monkeypatch):
    monkeypatch.setattr(claim, "_LOCK_SECONDS", 0)
    folder = RunFolder(run)
    with claimed(folder) as first, pytest.raises(UserError, match="Another job is running"), claimed(folder):
        pass
    with claimed(folder) as second:
        assert second != first


@pytest.mark.parametrize("file_system", [lustre], indirect=True)
def test_a_run_trains_the_same_model_without_flock(one_rank, file_system, run):
    train(run)
    assert same_bits(run, one_rank)


HOLDER = """
import errno, fcntl, pathlib, socket, sys
def flock(*arguments):
    raise OSError(errno.ENOSYS, "")
fcntl.flock, socket.gethostname = flock, lambda: "another-host"
from distgnn.system.locks import locked
with locked(pathlib.Path(sys.argv[1]), None, 1):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_without_flock_a_live_holder_keeps_its_lease_and_a_killed_one_on_another_host_loses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lustre)
    command = [sys.executable, "-c", HOLDER, tmp_path / "job.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(Busy), locked(tmp_path / "job.lock", 0.5, 1):
            pass
        holder.kill()
    assert "another-host" in (tmp_path / "job.lease").read_text()
    with locked(tmp_path / "job.lock", 2, 1):
        assert "another-host" not in (tmp_path / "job.lease").read_text()
