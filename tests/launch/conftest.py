import subprocess

import pytest

from tests.launch.runs import DISTGNN, Job, tiny, train


@pytest.fixture
def start(tmp_path):
    """Starts jobs, of which nothing outlives the test."""
    jobs = []

    def start(command, **options):
        jobs.append(Job(command, tmp_path, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def one_rank(tmp_path_factory):
    """The uninterrupted run."""
    return train(tmp_path_factory.mktemp("one")).dir


@pytest.fixture(scope="session")
def two_ranks(tmp_path_factory):
    """The uninterrupted run, with its output in ../output."""
    folder = tmp_path_factory.mktemp("two")
    job = Job([*DISTGNN, *tiny(folder / "run", "launch.nproc=2")], folder)
    try:
        (folder / "output").write_text(job.ends(0))
    finally:
        job.kill()
    return folder / "run"


@pytest.fixture
def small_disk():
    """Gives the prefix under which a command, and it alone, sees a small file system at a path."""
    if subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    script = 'mount -t tmpfs -o "size=$1" tmpfs "$2" && exec "${@:3}"'
    return lambda size, path: ["unshare", "--mount", "bash", "-c", script, "mount", size, path]
