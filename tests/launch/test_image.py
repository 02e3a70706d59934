"""The project's Dockerfile, built and run without a Docker engine or a registry: `make test-image`."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import psutil
import pytest

from distgnn.system.errors import Interrupted
from distgnn.training.checkpoint import Checkpoint
from tests.launch.runs import ROOT, same_bits, saved_steps, until

pytestmark = pytest.mark.image
USER = 54321  # in no passwd file
DEMO = ["train", "launch.nproc=2", "launch.threads=1", "train.epochs=8", "train.patience=null"]
DEMO += ["train.parallel=columns"]  # auto goes by timings, and another way would round differently
# Debian's own pip refuses to install outside a virtual environment.
BASE = """
FROM scratch
COPY debian /
RUN python3 -m venv /opt/python
COPY certificates.crt /etc/ssl/certs/ca-certificates.crt
ENV PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin PIP_CERT=/etc/ssl/certs/ca-certificates.crt
"""


class Builder:
    """buildah, with its images in a folder of its own."""

    def __init__(self, folder):
        self.command = ["buildah", "--storage-driver=vfs", f"--root={folder}/images", f"--runroot={folder}/state"]

    def ask(self, *arguments):
        return subprocess.check_output([*self.command, *arguments], text=True).strip()

    def build(self, tag, *arguments):
        subprocess.run([*self.command, "bud", "--isolation=chroot", f"--tag={tag}", *arguments], check=True)


def build_base(builder, folder):
    """Debian 12 with its Python 3.11, in place of the default base. It trusts the certificates that this host does."""
    folder.mkdir()
    packages = "--include=python3,python3-venv,ca-certificates"
    subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", folder / "debian"], check=True)
    shutil.copy(ssl.get_default_verify_paths().cafile, folder / "certificates.crt")
    (folder / "Dockerfile").write_text(BASE)
    builder.build("base", folder)


def torch_source():
    """The folder of wheels that this host's pip is given, if it has torch. Otherwise the Dockerfile's default."""
    if (wheels := os.environ.get("PIP_FIND_LINKS")) and any(Path(wheels).glob("torch-*.whl")):
        return [f"--volume={Path(wheels).absolute()}:/torch:ro", "--build-arg=TORCH_SOURCE=--find-links /torch"]
    return []


@pytest.fixture
def docker_run(tmp_path):
    """The command that stands for `docker run --user USER -v runs:/runs -v cache:/cache distgnn`."""
    assert os.geteuid() == 0, "building the image needs root"
    assert shutil.which("buildah") and shutil.which("debootstrap"), "install Debian's buildah and debootstrap"
    builder = Builder(tmp_path)
    build_base(builder, tmp_path / "base")
    builder.build("distgnn", f"--file={ROOT}/docker/Dockerfile", "--build-arg=BASE=base", *torch_source(), ROOT)
    entry_point = json.loads(builder.ask("inspect", "--type=image", "distgnn"))["OCIv1"]["config"]["Entrypoint"]
    options = ["--isolation=chroot", f"--user={USER}:{USER}"]
    for name in ("runs", "cache"):
        (tmp_path / name).mkdir()
        os.chown(tmp_path / name, USER, USER)
        options.append(f"--volume={tmp_path / name}:/{name}")
    yield [*builder.command, "run", *options, builder.ask("from", "--pull-never", "distgnn"), "--", *entry_point]
    builder.ask("rm", "--all")
    builder.ask("rmi", "--all", "--force")


def main_process(job):
    """The container's first process, to which `docker stop` sends its signal."""
    started = psutil.Process(job.process.pid).children(recursive=True)
    return next(process for process in started if process.name() == "distgnn")


def test_an_unknown_user_trains_the_demo_on_two_ranks_stops_it_and_resumes(docker_run, start, tmp_path):
    stopped, whole = tmp_path / "runs/stopped", tmp_path / "runs/whole"
    job = start([*docker_run, *DEMO, "run.dir=stopped"])
    until(lambda: saved_steps(stopped) or job.process.poll() is not None, lambda: job.output)
    assert job.process.poll() is None, job.output
    assert main_process(job).uids().effective == USER
    main_process(job).terminate()
    assert "rank 1 of 2" in job.ends(Interrupted.status)
    step = saved_steps(stopped)[-1]
    assert f"saved at step {step}" in job.output

    assert f"Resuming at step {step}" in start([*docker_run, *DEMO, "run.dir=stopped"]).ends(0)
    start([*docker_run, *DEMO, "run.dir=whole"]).ends(0)
    last, expected = (Checkpoint(max(run.glob("checkpoints/step-*"))) for run in (stopped, whole))
    assert last.progress.step > step and last.identity == expected.identity and same_bits(stopped, whole)
    assert any(tmp_path.glob("cache/graphs/*")) and any(tmp_path.glob("cache/numba/*"))
