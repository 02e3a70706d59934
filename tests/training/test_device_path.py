"""The code that CUDA runs: on the CPU, on meta tensors and, with `make test-gpu`, on GPUs."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import distgnn
from distgnn.distributed.world import World
from distgnn.loader.features import HostFeatures
from distgnn.loader.prefetch import on_side_stream
from distgnn.ops import Gathered, use_backend
from distgnn.sampling.batch import SampledBatch
from distgnn.training.clock import Clock
from distgnn.training.step import TrainStep
from tests.cases import CPU, LOG, NODES, QUICK, exported, scalars, trainer_of

SHORT = {"train.max_steps": 12, "train.clip": 0.5, "model.hidden": 16, "model.layers": 2, "model.dropout": 0.2}
CASES = {
    "sage": NODES | {"sampler.fanouts": 4, "eval.every": 6},
    "ngcf": LOG | {"model": "ngcf", "task.loss": "bpr", "task.l2": 0.01, "sampler.fanouts": 4},
    "lightgcn": LOG | {"sampler.fanouts": 4},
    "gat": NODES | {"model": "gat", "task": "link", "sampler": "saint"},
}


def assert_same_run(run, reference):
    assert scalars(run.dir) == pytest.approx(scalars(reference.dir), abs=2e-4)
    assert run.metrics["test"] == pytest.approx(reference.metrics["test"], abs=0.01)
    for file in (reference.dir / "embeddings").iterdir():
        found, expected = (exported(one.dir / "embeddings", file.stem)[1] for one in (run, reference))
        np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("case", CASES)
def test_the_tensor_path_trains_and_exports_the_same_model(case, tmp_path):
    options = QUICK | SHORT | CASES[case]
    with use_backend("torch"):
        run = distgnn.train(options | {"run.dir": tmp_path / "tensors"})
    assert_same_run(run, distgnn.train(options | {"run.dir": tmp_path / "kernels"}))


class Waits(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    NAMES = frozenset(
        ["item", "tolist", "cpu", "nonzero", "unique", "masked_select", "__int__", "__float__", "__bool__"]
    )

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        masked = name in ("__getitem__", "__setitem__") and getattr(args[1], "dtype", None) == torch.bool
        if name in self.NAMES or masked or (name == "repeat_interleave" and "output_size" not in kwargs):
            self.calls[name] += 1
        return function(*args, **kwargs)


@pytest.mark.parametrize(("case", "tables"), [("sage", 0), ("ngcf", 1), ("lightgcn", 1)])
def test_a_step_waits_for_the_device_only_to_learn_sizes(case, tables, tmp_path):
    trainer = trainer_of(SHORT | CASES[case], tmp_path)
    batches = trainer.batches(range(2))
    next(batches)
    with use_backend("torch"), Waits() as waits:
        trainer.train_step.step(next(batches), 1, 1.0)
    # The seeds' count, each layer's edges and nodes, and the table's distinct rows.
    assert waits.calls.total() == 1 + 2 * 2 + tables, waits.calls


@pytest.mark.parametrize("case", CASES)
def test_no_tensor_of_the_forward_or_backward_pass_is_left_on_the_host(case, tmp_path):
    trainer, meta = trainer_of(SHORT | CASES[case], tmp_path), torch.device("meta")
    batch = next(trainer.batches(range(1)))
    input_batch = batch.inputs
    features = [Gathered(x.table.to(meta), x.index.to(meta)) for x in input_batch.features]
    positions = None if input_batch.row_positions is None else input_batch.row_positions.to(meta)
    input_batch = replace(input_batch, features=features, rows=input_batch.rows.to(meta), row_positions=positions)
    train_step = TrainStep(trainer.setup, World(CPU), Clock(trainer.world.traffic))
    train_step.network.to(meta)
    embeddings = torch.empty(len(input_batch.rows), trainer.setup.layout.width, device=meta, requires_grad=True)
    moved = SampledBatch(batch.blocks, batch.examples).apply(lambda x: x.to(meta))
    train_step.loss(
        replace(batch, blocks=moved.blocks, examples=moved.examples, inputs=input_batch), embeddings
    ).backward()
    learned = [*train_step.network.parameters(), *([embeddings] if len(embeddings) else [])]
    assert learned and all(x.grad.is_meta for x in learned)


def test_features_on_the_host_come_out_the_same_through_the_cache_of_hot_rows():
    features, degrees = np.random.default_rng(0).random((50, 3), np.float32), np.arange(50.0)
    store, rows = HostFeatures(features, degrees, 10, CPU), torch.tensor([49, 0, 41, 7, 49, 39])
    assert np.array_equal(store.view(rows), features[rows])
    features[:] = 0
    assert (store.view(rows).sum(1) > 0).tolist() == [True, False, True, False, True, False]


def test_staging_on_a_side_stream_hands_over_every_batch_in_order(tmp_path):
    trainer = trainer_of(CASES["sage"], tmp_path)
    staged = list(trainer.batches(range(3)))
    assert [id(fed) for fed in on_side_stream(iter(staged), CPU)] == [id(fed) for fed in staged]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")
@pytest.mark.parametrize(
    "placement", [{}, {"loader.graph": "host", "loader.features": "host"}, {"loader.features": "sharded"}]
)
@pytest.mark.parametrize("case", CASES)
def test_gpus_under_nccl_train_and_export_the_cpus_model(case, placement, tmp_path, capfd):
    options = QUICK | SHORT | CASES[case]
    # Allowing a restart makes even a single rank start through the launcher, and so join a process group.
    launch = {"launch.device": "cuda", "launch.nproc": min(torch.cuda.device_count(), 2), "launch.max_restarts": 1}
    run = distgnn.train(options | launch | placement | {"run.dir": tmp_path / "gpu"})
    assert "nccl" in capfd.readouterr().err
    assert_same_run(run, distgnn.train(options | {"run.dir": tmp_path / "cpu"}))
