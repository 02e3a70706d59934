"""What a container needs of the package. test_image.py builds and runs the image itself."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from distgnn.config.compose import compose
from distgnn.system.environment import import_dgl
from tests.launch.runs import ROOT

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


def test_the_compose_files_commands_have_real_keys():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    devices = {name: compose(service["command"])["launch"]["device"] for name, service in services.items()}
    assert devices == {"node0": "auto", "node1": "auto", "gpu": "cuda"}
