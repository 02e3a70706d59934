"""What the image and the compose file need, as far as that shows without a Docker engine."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from distgnn.config.compose import compose
from distgnn.system.environment import import_dgl
from tests.launch.runs import ROOT

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
STRANGER = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]  # in no passwd file, and with no privileges
FROM_DGL = """
import os, getpass, pytest, torch, distgnn
from distgnn.system.environment import import_dgl

with pytest.raises((KeyError, OSError)):
    getpass.getuser()
assert not os.access(os.path.dirname(distgnn.__file__), os.W_OK) and not os.access(os.environ["HOME"], os.W_OK)
graph = import_dgl().rand_graph(60, 400)
graph.ndata.update(feat=torch.randn(60, 4), label=torch.arange(60) % 2)
run = distgnn.train({"data": graph, "model": "mlp", "train.max_steps": 2, "launch.backend": "torch"})
print(len(run.predict()), "predictions")
"""


@pytest.mark.slow
def test_an_unknown_user_trains_on_a_dgl_graph_with_a_read_only_install_and_home(tmp_path):
    pytest.importorskip("dgl")
    if not shutil.which("unshare") or subprocess.run([*STRANGER, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a user namespace")
    install, home = tmp_path / "install", tmp_path / "home"
    for source, target in {"distgnn": "distgnn", "conf": "distgnn/conf", "launch": "distgnn/launch"}.items():
        shutil.copytree(ROOT / source, install / target, ignore=shutil.ignore_patterns("*.nb?"))
    home.mkdir()
    subprocess.run(["chmod", "-R", "a-w", install, home], check=True)
    environment = {"PATH": os.environ["PATH"], "HOME": home, "PYTHONPATH": install, "DISTGNN_CACHE": tmp_path / "cache"}
    command = [*STRANGER, sys.executable, "-c", FROM_DGL]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", install, home], check=True)
    assert done.stdout.endswith("60 predictions\n") and done.stderr.count("Set NUMBA_CACHE_DIR") == 1, done.stderr


def test_importing_dgl_leaves_the_callers_environment_alone(monkeypatch):
    pytest.importorskip("dgl")
    monkeypatch.delenv("DGLBACKEND")
    assert import_dgl().backend.backend_name == "pytorch" and "DGLBACKEND" not in os.environ


@pytest.mark.parametrize("torch, packages", [("cpu", {"libgomp1"}), ("cu130", {"libgomp1", "gcc", "libc6-dev"})])
def test_the_image_has_openmp_and_for_gpus_the_compiler_that_triton_needs(torch, packages):
    (step,) = re.findall(r"^RUN (apt-get(?:.*\\\n)*.*)", DOCKERFILE, re.MULTILINE)
    shown = 'apt-get() { echo "$@"; }; rm() { :; }; ' + step
    words = subprocess.check_output([shutil.which("bash"), "-c", shown], env={"TORCH": torch, "PATH": "/"}, text=True)
    assert {word for word in words.split() if word[0] != "-"} - {"update", "install"} == packages


def test_all_that_the_image_writes_goes_to_folders_that_any_user_can_write():
    variables = dict(word.split("=") for word in re.search(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)[1].split())
    shared = ("/tmp", *re.search(r"install -d -m 1777 (.*)", DOCKERFILE)[1].split())
    folders = [variables[name] for name in ("HOME", "DISTGNN_CACHE", "NUMBA_CACHE_DIR")]
    assert all(folder.startswith(shared) for folder in [*folders, re.findall(r"WORKDIR (.*)", DOCKERFILE)[-1]])
    assert variables["USER"]


def test_the_compose_file_starts_two_cpu_nodes_and_on_request_one_with_gpus():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    gpu = services.pop("gpu")
    assert [(one.get("profiles"), one["environment"]["NNODES"]) for one in services.values()] == [(None, 2)] * 2
    assert gpu["profiles"] == ["gpu"] and gpu["environment"]["NPROC"] == "gpu" and "NNODES" not in gpu["environment"]
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert re.search(r"cu\d+", gpu["build"]["args"]["TORCH"])
    assert compose(gpu["command"])["launch"]["device"] == "cuda"
