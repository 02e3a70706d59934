"""Parts of the path that CUDA takes, on the CPU; and, with `make test-gpu`, whole runs on GPUs."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import distgnn
from distgnn.loader.features import HostFeatures
from distgnn.loader.prefetch import SideStream
from distgnn.ops.backends import choice
from distgnn.training import pipeline
from tests.cases import CPU, trainer_of
from tests.training.device_cases import CASES, assert_same_run, options_of


@pytest.mark.parametrize("case", ["sage", "ngcf", "lightgcn", "gat-saint"])
def test_the_torch_backend_trains_and_exports_the_same_model(case, tmp_path, monkeypatch):
    options = options_of(case) | {"train.max_steps": 12}
    reference = distgnn.train(options | {"run.dir": tmp_path / "kernels"})
    monkeypatch.setattr(choice, "_CPU", None)  # so that any use of it fails
    run = distgnn.train(options | {"run.dir": tmp_path / "torch", "launch.backend": "torch"})
    assert_same_run(run.dir, reference.dir)


def test_features_on_the_host_come_out_the_same_through_the_cache_of_hot_rows():
    features, degrees = np.random.default_rng(0).random((50, 3), np.float32), np.arange(50.0)
    store, rows = HostFeatures(features, degrees, 10, CPU), torch.tensor([49, 0, 41, 7, 49, 39])
    assert np.array_equal(store.view(rows), features[rows])
    features[:] = 0
    assert (store.view(rows).sum(1) > 0).tolist() == [True, False, True, False, True, False]


def test_batches_are_staged_on_the_side_stream_and_a_step_waits_for_its_own(monkeypatch, tmp_path):
    def stream(name, device):
        assert device == torch.device("cuda", 1)  # the loader's, whichever GPU is the current one
        return SimpleNamespace(name=name, wait_stream=lambda other: events.append(f"{name} waits for {other.name}"))

    @contextmanager
    def switch(to):
        current.append(to.name)
        yield
        current.pop()

    def noted(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: events.append(f"{name} on {current[-1]}") or real(*given))

    events, current, trainer = [], ["main"], trainer_of(options_of("sage"), tmp_path)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: stream("side", device))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream("main", device))
    monkeypatch.setattr(torch.cuda, "stream", switch)
    monkeypatch.setattr(pipeline, "SideStream", lambda device: SideStream(torch.device("cuda", 1)))
    noted(trainer.store, "gather"), noted(trainer.state, "update")
    list(trainer.steps(range(2)))
    assert events == ["side waits for main", *["gather on side", "main waits for side", "update on main"] * 2]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")
@pytest.mark.parametrize(
    "placement", [{}, {"loader.graph": "host", "loader.features": "host"}, {"loader.features": "sharded"}]
)
@pytest.mark.parametrize("case", CASES)
def test_gpus_under_nccl_train_and_export_the_cpus_model(case, placement, tmp_path, capfd):
    options = options_of(case) | {"train.max_steps": 12}
    # Allowing a restart makes even a single rank start through the launcher, and so join a process group.
    launch = {"launch.device": "cuda", "launch.nproc": min(torch.cuda.device_count(), 2), "launch.max_restarts": 1}
    run = distgnn.train(options | launch | placement | {"run.dir": tmp_path / "gpu"})
    assert "nccl" in capfd.readouterr().err
    assert_same_run(run.dir, distgnn.train(options | {"run.dir": tmp_path / "cpu"}).dir)
