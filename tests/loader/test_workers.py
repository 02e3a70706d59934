"""Workers that start by themselves, as they do beside a GPU, ask nothing of the user's script."""

import subprocess
import sys
import threading

import pytest
import torch

from distgnn.distributed.world import World
from distgnn.sampling.neighbor import NeighborSampler
from distgnn.training import setup as training_setup
from tests.cases import NO_HOLDOUT, NODES, QUICK, setup_of, trainer_of


def test_a_script_without_a_main_guard_runs_once_with_workers(tmp_path):
    options = QUICK | NODES | NO_HOLDOUT | {"loader.workers": 1, "train.max_steps": 2, "run.dir": "run"}
    (tmp_path / "script.py").write_text(f"import distgnn\nprint('began')\ndistgnn.train({options})\nprint('ended')")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("began") == done.stdout.count("ended") == 1


def test_a_sampler_that_the_script_defines_gets_no_workers_unless_they_are_asked_for(monkeypatch):
    monkeypatch.setattr(training_setup, "share_of_cores", lambda: 8)
    gpu, own = World(torch.device("cuda", 0)), type("Own", (NeighborSampler,), {"__module__": "__main__"})()
    setups = [setup_of(NODES), setup_of(NODES), setup_of(NODES | {"loader.workers": 2})]
    for setup in setups[1:]:
        vars(setup)["sampler"] = own
    assert [setup.loader_workers(gpu) for setup in setups] == [4, 0, 2]


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_sample_for_validation_and_change_no_embedding(workers, tmp_path):
    def embeddings(count):
        trainer = trainer_of(NODES | {"sampler": "ego", "eval.memory_gb": 0.01, "loader.workers": count}, tmp_path)
        subgraphs, threads = trainer.inference._subgraphs, set()
        sample = subgraphs.sample
        subgraphs.sample = lambda *given: threads.add(threading.current_thread()) or sample(*given)
        return trainer.inference.embeddings(trainer.state.table.rows).fetch(torch.arange(60)), threads

    (expected, _), (found, threads) = embeddings(0), embeddings(workers)
    assert torch.equal(found, expected) and threads and threading.main_thread() not in threads
