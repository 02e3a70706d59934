"""The package as pip installs it. Its dependencies are this environment's, so nothing is downloaded."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.launch.runs import ROOT

pytestmark = pytest.mark.slow
SHORT = ["train", "train.max_steps=2", "launch.threads=1", "launch.device=cpu"]


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """A repository of the working tree, without what git ignores."""
    folder = tmp_path / "checkout"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    call("git", "init", folder)
    call("git", "add", ".", cwd=folder)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_inside_and_outside_the_checkout(tmp_path, checkout, source):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, checkout)  # by way of the sdist
        (requirement,) = tmp_path.glob("*.whl")
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    call(environment / "bin/python", "-m", "pip", "install", *flags, requirement)

    assert not [
        name for name in checkout.glob("distgnn/**/*.py") if not (packages / name.relative_to(checkout)).exists()
    ]
    for shipped in ("conf", "launch"):
        names = {path.relative_to(checkout) for path in (checkout / shipped).rglob("*.*")}
        assert not [name for name in names if not (packages / "distgnn" / name).exists()]
    where = call(environment / "bin/python", "-c", "import distgnn; print(distgnn.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))
    command = environment / "bin/distgnn"
    # Each install compiles its own kernels, so only one trains. The other has the same files.
    for folder, ranks in ((checkout, 1), (tmp_path, 2)) if source == "wheel" else ():
        assert "Embeddings:" in call(command, *SHORT, f"launch.nproc={ranks}", cwd=folder)
    assert "srun" in call(command, "train", "launch=slurm", "launch.dry_run=true", cwd=tmp_path)


def test_the_dockerfiles_first_stage_builds_the_wheel_from_what_it_copies(tmp_path):
    stage = (ROOT / "docker/Dockerfile").read_text().split("\nFROM ")[1].splitlines()
    sources = [name for line in stage if line.startswith("COPY") for name in line.split()[1:-1]]
    assert {f"!{name}" for name in sources} <= set((ROOT / ".dockerignore").read_text().split())
    call("cp", "-r", *sources, tmp_path, cwd=ROOT)
    (command,) = (line.replace("/wheels", "wheels").split()[1:] for line in stage if line.startswith("RUN"))
    call(sys.executable, "-m", *command, "--no-build-isolation", "--no-index", cwd=tmp_path)
    (wheel,) = tmp_path.glob("wheels/*.whl")
    assert {"distgnn/conf/config.yaml", "distgnn/launch/train.sbatch"} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize(
    "command",
    [
        "hadolint docker/Dockerfile",
        "docker-compose -f docker/compose.yaml --profile gpu config",
        "shellcheck launch/*.s*",
    ],
    ids=lambda command: command.split()[0],
)
def test_the_scripts_and_container_files_pass_their_checker(command):
    if not shutil.which(tool := command.split()[0]):
        pytest.skip(f"needs {tool}")
    call("sh", "-c", command, cwd=ROOT)
